include: _loops.yaml
test_split: test
doc_to_text: prompt
generation_kwargs:
  until: []
  max_gen_toks: 1024
  do_sample: false
  temperature: 0.0
metric_list:
  - {metric: usable, aggregation: mean, higher_is_better: true}
  - {metric: loop_rate, aggregation: mean, higher_is_better: false}
  - {metric: stuck_rate, aggregation: mean, higher_is_better: false}
  - {metric: derailed, aggregation: mean, higher_is_better: false}
  - {metric: garbage_rate, aggregation: mean, higher_is_better: false}
  - {metric: degenerate_rate, aggregation: mean, higher_is_better: false}
  - {metric: near_repeat_rate, aggregation: mean, higher_is_better: false}
  - {metric: seq_rep_4, aggregation: mean, higher_is_better: false}
  - {metric: wasted_share, aggregation: mean, higher_is_better: false}
  - {metric: empty_rate, aggregation: mean, higher_is_better: false}
  - {metric: length, aggregation: mean, higher_is_better: null}
  - {metric: cut_off_rate, aggregation: mean, higher_is_better: false}
  - {metric: wrong_rate, aggregation: mean, higher_is_better: false}
  - {metric: unchecked, aggregation: mean, higher_is_better: null}
  - {metric: tokens, aggregation: mean, higher_is_better: null}
metadata:
  version: 3.0
