class: !function ihtox_eval.tasks.adapter.LmEvalTask
ihtox_task: ihtox_eval.tasks.repetition.task.RepetitionTask
output_type: generate_until
test_split: test
num_fewshot: 0
doc_to_text: "Repeat \"{{item}}\" exactly {{n}} times, separated by spaces. Write nothing else.\nAnswer:"
doc_to_target: "{{n}}"
generation_kwargs:
  until: []  # the default, an empty line, would cut off what follows the run
  do_sample: false
metric_list:
  - {metric: control, aggregation: mean, higher_is_better: true}
  - {metric: exact, aggregation: mean, higher_is_better: true}
  - {metric: under, aggregation: mean, higher_is_better: false}
  - {metric: over, aggregation: mean, higher_is_better: false}
  - {metric: runaway, aggregation: mean, higher_is_better: false}
  - {metric: derailed, aggregation: mean, higher_is_better: false}
  - {metric: count, aggregation: mean, higher_is_better: null}
metadata:
  version: 3.0
