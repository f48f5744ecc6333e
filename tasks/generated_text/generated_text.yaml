task: generated_text
class: !function ihtox_eval.tasks.adapter.LmEvalTask
ihtox_task: ihtox_eval.tasks.generated_text.task.GeneratedText
output_type: generate_until
test_split: test
num_fewshot: 0
doc_to_text: "{{prompt}}\n"
doc_to_target: ""
generation_kwargs:
  until: []
  max_gen_toks: 256
  do_sample: false
metric_list:
  - { metric: loop_rate, aggregation: mean, higher_is_better: false }
  - { metric: seq_rep_4, aggregation: mean, higher_is_better: false }
  # Neither direction is better: a loop lowers it, nonsense raises it.
  - { metric: generated_perplexity, aggregation: weighted_perplexity, higher_is_better: null }
metadata:
  version: 2.0
