"""Heads and their names, such as L5H1. Layers and heads count from 0."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NAME = re.compile(r"L(\d+)H(\d+)", re.IGNORECASE)


class Head(NamedTuple):
    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def all_heads(counts: Sequence[int]) -> list[Head]:
    """The heads of a model that has `counts` of them in its layers."""
    return [Head(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def parse_heads(text: str) -> list[Head] | None:
    """The distinct heads of a list such as L5H5+L6H9, or None if `text` is no such list."""
    matches = [_NAME.fullmatch(name.strip()) for name in text.split("+")]
    heads = [Head(int(match[1]), int(match[2])) for match in matches if match]
    return list(dict.fromkeys(heads)) if len(heads) == len(matches) else None
