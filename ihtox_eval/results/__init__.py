"""Reading lm-eval runs, statistics, the gate and report pages. No torch."""
