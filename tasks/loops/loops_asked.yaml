include: _usable.yaml
task: loops_asked
ihtox_documents: ihtox_eval.tasks.loops.documents.asked_prompts
generation_kwargs:
  until: []
  max_gen_toks: 1536
  do_sample: false
  temperature: 0.0
# Right answers repeat themselves here, so the measures of repetition are left out.
metric_list:
  - {metric: usable, aggregation: mean, higher_is_better: true}
  - {metric: stuck_rate, aggregation: mean, higher_is_better: false}
  - {metric: derailed, aggregation: mean, higher_is_better: false}
  - {metric: garbage_rate, aggregation: mean, higher_is_better: false}
  - {metric: empty_rate, aggregation: mean, higher_is_better: false}
  - {metric: cut_off_rate, aggregation: mean, higher_is_better: false}
  - {metric: wrong_rate, aggregation: mean, higher_is_better: false}
  - {metric: tokens, aggregation: mean, higher_is_better: null}
metadata:
  version: 2.0
