"""Streaming the rows of a samples file, in the layout of any lm-eval 0.4 release."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import read_lines

Row = dict[str, Any]

MAX_LINE_CHARACTERS = 200_000_000
_BETWEEN_ELEMENTS = re.compile(r"[\s,]*")


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of the line on which it ends."""
    lines = enumerate(read_lines(path, MAX_LINE_CHARACTERS), start=1)
    for number, line in lines:
        if line.lstrip().startswith("["):
            # Up to 0.4.2 a ".jsonl" file holds one indented JSON array.
            yield from _array_rows(path, itertools.chain([(number, line.lstrip()[1:])], lines))
        elif not line.isspace():
            try:
                yield number, _checked(json.loads(line), path, number)
            except (json.JSONDecodeError, RecursionError) as error:
                raise _damaged(path, number, error) from None


def arguments(row: Row) -> list[list[Any]]:
    """The arguments of each request: a prompt, then a continuation or decoding settings."""
    return [_values(request) for request in _values(row.get("arguments", []))]


def response(row: Row) -> str:
    """The first text that the model generated, before any filter."""
    value = row.get("resps")
    while isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, str) else ""


def _values(container: object) -> list[Any]:
    if isinstance(container, dict):
        return list(container.values())
    return container if isinstance(container, list) else [container]


def _array_rows(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Row]]:
    decoder, pending, number = json.JSONDecoder(), [], 0
    for number, line in lines:
        pending.append(line)
        if line.rstrip() in ("  }", "  },"):
            text = "".join(pending)
            try:
                row, end = decoder.raw_decode(text, _skip(text, 0))
            except (json.JSONDecodeError, RecursionError):
                continue  # indented another way; real damage is reported below
            pending = [text[end:]]
            yield number, _checked(row, path, number)
    text, end = "".join(pending), 0
    while not text.startswith("]", start := _skip(text, end)):
        try:
            row, end = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            line_number = number - text.count("\n", getattr(error, "pos", start), -1)
            raise _damaged(path, line_number, error) from None
        yield number, _checked(row, path, number)


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_ELEMENTS.match(text, position)
    return gap.end() if gap else position


def _checked(row: object, path: Path, number: int) -> Row:
    if not isinstance(row, dict) or "doc_id" not in row:
        raise InputError(
            f"{path}, line {number}: not an lm-eval sample, which is an object with a doc_id. "
            "Restore the file that lm-eval wrote."
        )
    return row


def _damaged(path: Path, number: int, error: Exception) -> InputError:
    cause = getattr(error, "msg", "nested too deeply").removesuffix(" at")
    return InputError(
        f"{path}, line {number}: cut-off or damaged JSON ({cause}). "
        "Copy the file again, or repeat the run."
    )
