include: loops_hard.yaml
task: loops_hard_tune
test_split: tune
