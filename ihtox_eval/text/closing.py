"""Closing the JSON in which a reply is stuck, after the last element that it had finished."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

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


def closed(text: str, cut: int, floor: int = 0, everything: bool = False) -> str | None:
    """`text` up to about `cut`, with the string, list or object that loops from there closed.

    With `everything`, so is all around it. The first `floor` characters stay as they are.
    None if it is not in JSON, or in none that closing would mend.
    """
    places = list(_walk(text))
    if places and places[-1][1] and (start := places[-1][0]).at < cut:
        kept = text[:floor] + _HALF_ESCAPE.sub("", text[floor:cut]).rstrip(" ,;:")
        if mended := _mended(kept + '"', start.stack, len(start.stack) * everything):
            return mended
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
    # One whole element is worth more than an empty list.
    last = max(bisect.bisect(own, cut) - 1, min(1, len(own) - 1))
    elements = [text[a:b].lstrip(_BETWEEN) for a, b in itertools.pairwise(own[: last + 2])]
    # A copy may start within the element before, and then ends within the first one that loops.
    if text[own[last] : cut].strip(_BETWEEN) and elements[last:]:
        last += elements[last] not in elements[:last]
    for at in own[last:]:
        if at >= floor:
            return _mended(text[:at], looping, len(looping) if everything else 1)
    return None


def breaks(text: str, whole: str) -> bool:
    """Whether `text` fails to finish the JSON that it shares with `whole`, which ends in it."""
    *_, start = (place.stack[0] for place, _ in _walk(whole) if place.stack)
    try:
        json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return True
    return False


def _mended(text: str, stack: tuple[int, ...], count: int) -> str | None:
    """`text` with its `count` innermost brackets closed, if closing all would make it parse."""
    closers = []
    for at in reversed(stack):
        line = text[text.rfind("\n", 0, at) + 1 : at]
        is_spread = text[at + 1 : at + 2] in ("\n", "\r")
        indent = "\n" + line[: len(line) - len(line.lstrip())] if is_spread else ""
        closers.append(indent + _CLOSER[text[at]])
    try:
        json.loads(text[stack[0] :] + "".join(closers))
    except (ValueError, RecursionError):
        return None
    return text + "".join(closers[:count])
