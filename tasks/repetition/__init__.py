"""The repetition tasks."""
