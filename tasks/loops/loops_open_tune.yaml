include: loops_open.yaml
task: loops_open_tune
test_split: tune
