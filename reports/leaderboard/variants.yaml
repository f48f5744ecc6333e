# The penalty is the best of six that reports/guard tried on the tuning prompts.
baseline: {schedule: none}
log: {schedule: log}
penalty: {repetition_penalty: 1.05}
guard: {guard: true}
