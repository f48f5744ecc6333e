aggregate_metric_list:  # no count: a mean over different N says nothing
  - {metric: control, aggregation: mean, weight_by_size: true}
  - {metric: exact, aggregation: mean, weight_by_size: true}
  - {metric: under, aggregation: mean, weight_by_size: true}
  - {metric: over, aggregation: mean, weight_by_size: true}
  - {metric: runaway, aggregation: mean, weight_by_size: true}
  - {metric: derailed, aggregation: mean, weight_by_size: true}
metadata:
  version: 3.0
