include: loops_wikitext.yaml
task: loops_wikitext_tune
test_split: tune
