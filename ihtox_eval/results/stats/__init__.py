"""Figures with their intervals, and changes between runs."""
