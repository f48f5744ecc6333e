# The best of six penalties that reports/guard tried on the tuning prompts.
penalty: {repetition_penalty: 1.05}
