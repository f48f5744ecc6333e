"""Descaling: schedules, hooks, scoring and decoding."""
