include: loops_hard.yaml
task: loops_harder
ihtox_levels: [5, 6, 7, 8]
