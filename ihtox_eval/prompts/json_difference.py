"""Comparing an answer's JSON with the expected JSON, field by field."""

import json
import unicodedata
from collections.abc import Iterator
from typing import Any

from ihtox_eval.text.periods import shared_length

_SHOWN = 60  # characters of a value in a message


def first_difference(found: Any, expected: Any) -> str | None:
    """In the order of the expected fields. The order of keys does not count, and 2 equals 2.0."""
    return next(_differences(found, expected, "$"), None)


def _differences(found: Any, expected: Any, path: str) -> Iterator[str]:
    found, expected = _composed(found), _composed(expected)
    if isinstance(found, dict) and isinstance(expected, dict):
        for key, wanted in expected.items():
            if key in found:
                yield from _differences(found[key], wanted, _field(path, key))
            else:
                yield f"{_field(path, key)} is missing"
        yield from (f"{_field(path, key)} is not expected" for key in found if key not in expected)
    elif isinstance(found, list) and isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=False)):
            yield from _differences(*pair, f"{path}[{index}]")
        if len(found) != len(expected):
            yield f"{path} has {len(found)} items, not {len(expected)}"
    # In Python, True equals 1.
    elif found != expected or isinstance(found, bool) != isinstance(expected, bool):
        is_text = isinstance(found, str) and isinstance(expected, str)
        if is_text and (same := shared_length(found, expected)) > _SHOWN // 2:
            found, expected = ("…" + text[same - _SHOWN // 4 :] for text in (found, expected))
        yield f"{path} is {_shown(found)}, not {_shown(expected)}"


def _composed(value: Any) -> Any:
    """A text, or an object's keys, with accents in one of their two forms, which look alike."""
    if isinstance(value, dict):
        return {_composed(key): inner for key, inner in value.items()}
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _field(path: str, key: str) -> str:
    return f"{path}.{key}" if key.isidentifier() and len(key) < _SHOWN else f"{path}[{_shown(key)}]"


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else text[: _SHOWN - 1] + "…"
