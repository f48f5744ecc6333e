"""Closing the JSON in which a reply is stuck, after the last element that it had finished."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

_OPENING = re.compile(r"[\[{]")
_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<value>"(?:[^"\\\n]|\\.)*+"|true|false|null|-?\d[\d.eE+-]*+(?!\Z))
        |(?P<mark>[\[\]{},:])
        |(?P<string>"(?:[^"\\\n]|\\.?)*+\Z)
        |[\w.+-]{0,4}\Z|-?\d[\d.eE+-]*+\Z  # the text ends, perhaps within a number or a word
    )""",
    re.X,
)
_JSON_START = re.compile(r'\{\s*("|$)|\[\s*([-\d"\[{]|true|false|null|$)')
_CLOSER = {"[": "]", "{": "}"}
_HALF_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{0,3})?$")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_MAX_DEPTH = 200
_BETWEEN = ", \t\r\n"


class _Place(NamedTuple):
    """Where JSON may be closed: after an opening bracket, or after a whole element."""

    at: int
    stack: tuple[int, ...]  # where each open list or object starts; empty once the JSON has ended


def _walk(text: str) -> Iterator[tuple[_Place, bool]]:
    """Each place, and whether it is the start of a string that never ends.

    JSON ends at its last bracket, or at anything that is not JSON, as in code or in "[0, 1)".
    """
    at = 0
    while opening := _OPENING.search(text, at):
        stack: tuple[int, ...] = ()
        at, mark = opening.start(), None
        while token := _TOKEN.match(text, at):
            is_key = bool(stack) and text[stack[-1]] == "{" and mark != ":"
            at, mark = token.end(), token["mark"]
            if token["string"]:
                yield _Place(token.start("string"), stack), True
            if not (mark or token["value"]):
                return
            if mark in ("[", "{"):
                stack = (*stack, at - 1)
            elif mark in ("]", "}"):
                stack = stack[:-1]
            if len(stack) > _MAX_DEPTH:
                yield _Place(at, ()), False
                return
            if not stack:
                break
            if mark not in (",", ":") and (mark or not is_key):
                yield _Place(at, stack), False
        yield _Place(at, ()), False


class OpenJson(NamedTuple):
    """A text that ends inside JSON, after a whole element or within a string."""

    kept: str
    kind: Literal["string", "array", "object"]
    """What it ends in."""
    stack: tuple[int, ...]
    """Where each open array or object starts."""
    elements: int = 0
    """The distinct ones in the innermost of those."""

    def with_innermost_closed(self) -> str:
        return self.kept + self._closers()[0]

    def with_all_closed(self) -> str:
        """And with the code fence around it closed too."""
        text = self.kept + "".join(self._closers())
        return text + "\n```" * (_STRING.sub("", text).count("```") % 2)

    def _closers(self) -> list[str]:
        closers = ['"'] if self.kind == "string" else []
        for at in reversed(self.stack):
            line = self.kept[self.kept.rfind("\n", 0, at) + 1 : at]
            is_spread = self.kept[at + 1 : at + 2] in ("\n", "\r")
            indent = "\n" + line[: len(line) - len(line.lstrip())] if is_spread else ""
            closers.append(indent + _CLOSER[self.kept[at]])
        return closers

    def _if_it_parses(self) -> Self | None:
        return None if value_at(self.with_all_closed(), self.stack[0]) is None else self


def looping_json(text: str, cut: int, floor: int = 0) -> OpenJson | None:
    """The string, array or object that loops from `cut` to the end of `text`, without its copies.

    The first `floor` characters stay as they are. None if that is not in JSON, or in none that
    closing would mend.
    """
    places = list(_walk(text))
    if places and places[-1][1] and (start := places[-1][0]).at < cut:
        kept = text[:floor] + _HALF_ESCAPE.sub("", text[floor:cut]).rstrip(" ,;:")
        if found := OpenJson(kept, "string", start.stack)._if_it_parses():
            return found
    ends = [place for place, is_string in places if not is_string]
    before = [place for place in ends if place.at <= cut]
    if not before:
        return None
    # What loops is the innermost list or object that stays open from the cut to the end.
    depth = min(len(place.stack) for place in ends[len(before) - 1 :])
    looping = before[-1].stack[:depth]
    if not looping or ends[-1].stack[:depth] != looping or not _JSON_START.match(text, looping[-1]):
        return None
    own = [place.at for place in ends if place.stack == looping]
    elements = [text[a:b].lstrip(_BETWEEN) for a, b in itertools.pairwise(own)]
    first_places = {element: n for n, element in reversed(list(enumerate(elements, start=1)))}
    # Up to the cut, and up to the last element that is no copy.
    last = max(bisect.bisect(own, cut) - 1, *first_places.values(), 0)
    if (at := next((at for at in own[last:] if at >= floor), None)) is None:
        return None
    kind: Literal["array", "object"] = "array" if text[looping[-1]] == "[" else "object"
    return OpenJson(text[:at], kind, looping, len(first_places))._if_it_parses()


def value_at(text: str, start: int) -> Any:
    """The array or object that opens at `start`. None if it is broken or unfinished."""
    try:
        return json.JSONDecoder().raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return None
