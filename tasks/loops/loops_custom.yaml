include: _usable.yaml
task: loops_custom
ihtox_task: ihtox_eval.tasks.loops.task.CustomTask
