"""Splitting the labelled traces by model. Only the tuning half may shape the watcher."""

import gzip
import json
from collections import Counter
from pathlib import Path
from typing import Any

HALVES = ("tuning", "held-out")
Row = dict[str, Any]


def read_half(path: Path, half: str) -> list[Row]:
    """Models are dealt to the halves in turn: those with the most stuck cases first, then by name.

    A hash of the name would be simpler, but five models hold nearly all the cycles.
    """
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    stuck = Counter(row["model"] for row in rows if row["label"] in ("stuck", "cycles"))
    models = sorted({row["model"] for row in rows}, key=lambda model: (-stuck[model], model))
    chosen = models[HALVES.index(half) :: 2]
    return [row for row in rows if row["model"] in chosen]
