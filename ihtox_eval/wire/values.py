"""Looking things up in parsed JSON whose layout varies: fields, texts, counts and errors."""

import json
from contextlib import suppress
from functools import cache
from typing import Any

Json = dict[str, Any]

_ERROR = ("error", "Error", "error_message", "errorMessage", "exception", "err")
_NO_ERROR = ("", "none", "null", "nan", "false", "no", "0", "-", "n/a", "{}", "[]")
_FAILED = ("error", "errored", "failed", "timeout", "expired", "canceled", "cancelled")


class ShapeError(ValueError):
    """A record that does not hold text where its shape says it should."""


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def first_of(record: Json, paths: tuple[str, ...]) -> Any:
    """The value at the first of the dotted `paths` that holds one."""
    for first, rest in _split(paths):
        if first in record:
            value = record[first]
            for step in rest:
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None and value != "":
                return value
    return None


@cache
def _split(paths: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    return [(first, rest) for first, *rest in (path.split(".") for path in paths)]


def as_text(value: object) -> str:
    """A string as it is, and a parsed value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_count(value: object) -> int | None:
    """A whole number, which a table may hold as "12" or "12.0"."""
    if value is None or (type(value) is int and 0 <= value < 10**11):
        return value
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 12 else None


def decoded(value: object) -> Any:
    """JSON that a table or an export keeps in a string, parsed; anything else as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def error_of(record: Json) -> str | None:
    """What a record's `error` says, if it holds one."""
    error = first_of(record, _ERROR)
    while isinstance(error, dict) and (inner := first_of(error, ("message", "error", "code"))):
        error = inner
    if not error or str(error).strip().casefold() in _NO_ERROR:
        return None
    return str(error)[:300]


def failure_of(record: Json) -> str | None:
    """Why a record has no output: its error, or else a status that says that the request failed."""
    if cause := error_of(record):
        return cause
    for status in map(record.get, ("status_code", "status", "type")):
        if 400 <= (code := as_count(status) or 0) < 600:
            return f"HTTP {code}"
        if isinstance(status, str) and status.casefold() in _FAILED:
            return status
    return "the request failed" if record.get("success") is False else None
