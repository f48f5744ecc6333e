"""Counting, loops and vocabularies: functions of text alone. No torch."""
