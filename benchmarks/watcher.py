"""Measure the watcher on a corpus of real model outputs."""

import hashlib


def half(model: str) -> str:
    """Which half a model's outputs belong to. Only the tuning half may shape the rules."""
    return "held-out" if hashlib.sha256(model.encode()).digest()[0] % 2 else "tuning"
