include: _usable.yaml
task: loops_custom
class: !function ihtox_eval.tasks.loops.task.CustomTask
