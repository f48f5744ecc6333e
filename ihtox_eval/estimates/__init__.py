"""Estimates with their 95% intervals and p-values, as functions of numbers alone.

scipy takes a while to load, so it is imported only inside the functions that use it.
"""
