class: !function ihtox_eval.tasks.adapter.LmEvalTask
ihtox_task: ihtox_eval.tasks.loops.task.LoopTask
output_type: generate_until
doc_to_target: ""
num_fewshot: 0
generation_kwargs:
  # Left out, `until` would be a blank line, and most loops start after the first paragraph.
  until: []
  max_gen_toks: 256
  do_sample: false
  temperature: 0.0
metric_list:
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
  - {metric: usable, aggregation: mean, higher_is_better: true}
  - {metric: cut_off_rate, aggregation: mean, higher_is_better: false}
  - {metric: wrong_rate, aggregation: mean, higher_is_better: false}
  - {metric: unchecked, aggregation: mean, higher_is_better: null}
  - {metric: tokens, aggregation: mean, higher_is_better: null}
metadata:
  version: 4.0
