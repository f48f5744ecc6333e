"""Our lm-eval tasks: YAML, thin glue and their data."""
