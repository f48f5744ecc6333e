"""Streaming JSON of any layout and size: one value a line, arrays, and lists under a key."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json

from ihtox_eval.logs.fields import AmbiguousError, steps_of
from ihtox_eval.wire.values import Json, ShapeError

if TYPE_CHECKING:
    from ihtox_eval.logs.lists import RecordLists

PREVIEW_CHARACTERS = 2_000_000
"""How much of an object is read to learn whether it is a record or a wrapper of many."""

_LEAST_READ = 2**16
_SEPARATORS = re.compile(r"[\s,:\ufeff]*")
_IN_STRING = re.compile(r'(?:[^"\\]+|\\.)*+', re.DOTALL)
_TO_MARK = re.compile(r'[^"\[\]{}]*')
_DECODER = json.JSONDecoder()


class Value(NamedTuple):
    """One record as it is parsed, or a ShapeError in its place."""

    line: int
    value: Any
    around: Json | None = None
    """The other members of the object that wraps it."""
    document: int = 0
    """The line where its array starts; 0 if it is in none."""
    is_event: bool = False


def too_long(limit: int) -> ShapeError:
    """The complaint about a record that is not read."""
    return ShapeError(f"over the limit of {limit:,} characters")


def _cut_short(kind: str) -> ShapeError:
    return ShapeError(f"the JSON ends inside an {kind}, so it was cut short")


def parse(text: str) -> Any:
    """The value of one line, or a ShapeError."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # The slower parser also takes lone surrogates and deep nesting.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return ShapeError(_problem(error))


def _problem(error: Exception, column: bool = True) -> str:
    if isinstance(error, json.JSONDecodeError):
        place = f" at column {error.colno}" if column else ""
        return f"not valid JSON ({error.msg.removesuffix(' at')}{place})"
    return "JSON that is nested too deeply or holds too long a number"


class Document:
    """A window that moves over JSON, which the standard decoder reads a record at a time.

    Unlike streaming parsers, that one takes the NaN that Python's writers put in logs.
    """

    def __init__(self, pieces: Iterator[str], limit: int, line: int = 1) -> None:
        self._pieces, self._limit = pieces, limit
        self._text, self._at, self._line, self._counted = "", 0, line, 0

    def values(self, lists: "RecordLists | None") -> Iterator[Value]:
        """The items of arrays, and objects that follow each other, up to any broken JSON.

        With `lists`, an object that wraps a list of records gives those in its place.
        """
        try:
            while mark := self._peek():
                start = self._here()
                if mark == "[":
                    for _ in self._each():
                        yield Value(self._here(), self._value(), None, start)
                elif mark == "{" and lists and (wrapper := self._wrapper(lists)):
                    yield from self._unwrap(*wrapper, lists)
                else:
                    yield Value(start, self._value())
        except ShapeError as error:
            yield Value(self._here(), error)

    def _wrapper(self, lists: "RecordLists") -> tuple[str, Json, bool] | None:
        """The key of the object's records, its other members, and whether --field names the key."""
        try:
            preview = self._decode(PREVIEW_CHARACTERS)[0]
        except (ValueError, RecursionError):
            start = self._text[self._at : self._at + PREVIEW_CHARACTERS].encode("utf-8", "replace")
            try:
                preview = from_json(start, allow_partial="trailing-strings")
            except ValueError:
                return None
        steps = steps_of(lists.field or "")
        in_field = steps[1:2] == ("*",) and isinstance(preview.get(steps[0]), list)
        key = steps[0] if in_field else lists.key_in(preview)
        return None if key is None else (key, preview, in_field)

    def _unwrap(
        self, key: str, preview: Json, in_field: bool, lists: "RecordLists"
    ) -> Iterator[Value]:
        start, is_sure = self._here(), in_field or lists.is_known(preview)
        around = {name: value for name, value in preview.items() if not isinstance(value, list)}
        for _ in self._each():
            name = self._value()
            if name == key:
                for _ in self._each():
                    line, item = self._here(), self._value()
                    wrap = in_field and not isinstance(item, ShapeError)
                    yield Value(line, {key: [item]} if wrap else item, around, start)
            elif self._peek() == "[" and not is_sure:
                for index, _ in enumerate(self._each()):
                    item = self._value()
                    if not index and lists.holds_records(name, item):
                        raise AmbiguousError(f"{key}.*", f"{name}.*")
            else:
                self._skip()

    def _each(self) -> Iterator[None]:
        """Stop at each member of the array or object that starts here."""
        end, kind = ("]", "array") if self._peek() == "[" else ("}", "object")
        self._at += 1
        while (mark := self._peek()) != end:
            if not mark:
                raise _cut_short(kind)
            yield
        self._at += 1

    def _value(self) -> Any:
        self._peek()
        try:
            value, self._at = self._decode(self._limit)
        except (ValueError, RecursionError) as error:
            if len(self._text) - self._at > self._limit:
                self._skip()
                return too_long(self._limit)
            self._at = max(self._at, getattr(error, "pos", 0))
            raise ShapeError(
                f"{_problem(error, column=False)}, which hides all that follows"
            ) from error
        return value

    def _decode(self, limit: int) -> tuple[Any, int]:
        """The value that starts here, and its end. The window doubles until it holds the value."""
        while True:
            held = len(self._text) - self._at
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # An error well before the window's end is the file's own.
                is_cut = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not is_cut or held > limit or not self._more(min(held, limit + 1 - held)):
                    raise
            else:
                # A number may go on after the window.
                is_whole = end < len(self._text) - 2 or isinstance(value, dict | list | str)
                if is_whole or not self._more(1):
                    return value, end

    def _skip(self) -> None:
        """Pass over a value of any size."""
        if self._peek() not in ('"', "[", "{"):
            self._value()
            return
        depth, in_string = 0, False
        while True:
            self._advance(_IN_STRING if in_string else _TO_MARK)
            if (mark := self._text[self._at : self._at + 1]) in ("", "\\"):
                if not self._more(1):
                    raise _cut_short("object")
                continue
            self._at += 1
            in_string ^= mark == '"'
            depth += (mark in "[{") - (mark in "]}")
            if not depth and not in_string:
                return

    def _peek(self) -> str:
        """The next character that is no separator; "" at the end."""
        while not self._advance(_SEPARATORS) and self._more(1):
            pass
        return self._text[self._at : self._at + 1]

    def _advance(self, pattern: re.Pattern[str]) -> bool:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return self._at < len(self._text)

    def _here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _more(self, wanted: int) -> bool:
        """Drop what has been read, and add at least `wanted` characters if there are as many."""
        parts, size = [], 0
        for piece in self._pieces:
            parts.append(piece)
            if (size := size + len(piece)) >= max(wanted, min(_LEAST_READ, self._limit)):
                break
        if parts:
            self._here()
            self._text, self._at, self._counted = self._text[self._at :] + "".join(parts), 0, 0
        return bool(parts)
