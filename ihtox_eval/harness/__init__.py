"""Every import and patch of lm-eval, but for its adapters in `tasks` and `model_wrappers`."""
