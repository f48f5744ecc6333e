include: _usable.yaml
task: loops_checked
custom_dataset: !function ihtox_eval.tasks.loops.documents.checked_prompts
