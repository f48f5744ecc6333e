task: humaneval_plus_evalplus
class: !function ihtox_eval.tasks.adapter.LmEvalTask
ihtox_task: ihtox_eval.tasks.humaneval.task.HumanEvalPlus
unsafe_code: true
output_type: generate_until
test_split: test
num_fewshot: 0
doc_to_target: ""
generation_kwargs:
  until: []
  max_gen_toks: 768 # as evalplus
  do_sample: false
metric_list:
  - { metric: pass_plus, aggregation: mean, higher_is_better: true }
  - { metric: pass_base, aggregation: mean, higher_is_better: true }
  - { metric: timed_out, aggregation: mean, higher_is_better: false }
metadata:
  version: 2.0
