"""Scanning logs for stuck replies: counting, grouping, comparing and reporting. No torch."""
