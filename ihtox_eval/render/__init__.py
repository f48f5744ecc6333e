"""Leaderboards, pages and verdicts as people and programs read them."""
