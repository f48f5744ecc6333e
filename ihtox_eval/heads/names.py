"""Heads and their names, such as L5H1. Layers and heads count from 0."""

import re
from typing import NamedTuple

_NAME = re.compile(r"L(\d+)H(\d+)", re.IGNORECASE)


class Head(NamedTuple):
    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def parse_heads(text: str) -> list[Head] | None:
    """The distinct heads of a list such as L5H5+L6H9, or None if `text` is no such list."""
    matches = [_NAME.fullmatch(name.strip()) for name in text.split("+")]
    heads = [Head(int(match[1]), int(match[2])) for match in matches if match]
    return list(dict.fromkeys(heads)) if len(heads) == len(matches) else None
