task: copy_fidelity_plain
class: !function ihtox_eval.tasks.adapter.LmEvalTask
ihtox_task: ihtox_eval.tasks.copy_fidelity.task.CopyFidelity
output_type: generate_until
test_split: test
num_fewshot: 0
doc_to_text: question
gen_prefix: prefill
doc_to_target: answer
target_delimiter: "\n\n"
generation_kwargs:
  until: ["```"]
  max_gen_toks: 192
  do_sample: false
metric_list:
  - { metric: exact_match, aggregation: mean, higher_is_better: true }
metadata:
  version: 2.0
  half: plain
