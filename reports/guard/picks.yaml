penalty_repetition_1_05:
  repetition_penalty: 1.05
retry_0_85:
  retries: 4
  retry_temperature: 0.85
