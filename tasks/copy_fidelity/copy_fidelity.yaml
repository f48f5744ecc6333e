group: copy_fidelity
task: [copy_fidelity_plain, copy_fidelity_repeating]
aggregate_metric_list:
  - { metric: exact_match, aggregation: mean, weight_by_size: true }
metadata:
  version: 2.0
