include: loops_asked.yaml
task: loops_asked_tune
test_split: tune
