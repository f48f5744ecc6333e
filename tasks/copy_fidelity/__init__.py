"""Answers that must be copied from the prompt."""
