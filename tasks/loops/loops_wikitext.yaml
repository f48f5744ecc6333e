include: _loops.yaml
task: loops_wikitext
ihtox_documents: ihtox_eval.tasks.loops.documents.wikitext_prefixes
test_split: test
doc_to_text: "Continue this passage from an encyclopedia.\n\n{{prefix}}"
