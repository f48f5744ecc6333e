include: _usable.yaml
task: loops_checked
ihtox_documents: ihtox_eval.tasks.loops.documents.checked_prompts
