"""The lm-eval model class."""
