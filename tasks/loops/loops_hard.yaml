include: _usable.yaml
task: loops_hard
ihtox_task: ihtox_eval.tasks.loops.hard.task.HardTask
ihtox_levels: [1, 2, 3, 4]
metric_list:
  - {metric: degenerate_rate, aggregation: mean, higher_is_better: false}
  - {metric: stuck_rate, aggregation: mean, higher_is_better: false}
  - {metric: padded_rate, aggregation: mean, higher_is_better: false}
  - {metric: derailed, aggregation: mean, higher_is_better: false}
  - {metric: usable, aggregation: mean, higher_is_better: true}
  - {metric: declined, aggregation: mean, higher_is_better: null}
  - {metric: garbage_rate, aggregation: mean, higher_is_better: false}
  - {metric: empty_rate, aggregation: mean, higher_is_better: false}
  - {metric: cut_off_rate, aggregation: mean, higher_is_better: false}
  - {metric: wrong_rate, aggregation: mean, higher_is_better: false}
  - {metric: tokens, aggregation: mean, higher_is_better: null}
metadata:
  version: 1.0
