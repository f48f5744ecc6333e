"""Estimates with their 95% intervals and p-values, as functions of numbers alone."""
