include: loops_checked.yaml
task: loops_checked_tune
test_split: tune
