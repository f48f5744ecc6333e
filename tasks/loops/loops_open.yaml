include: _loops.yaml
task: loops_open
ihtox_documents: ihtox_eval.tasks.loops.documents.open_prompts
test_split: test
doc_to_text: prompt
