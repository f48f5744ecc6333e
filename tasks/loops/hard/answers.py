"""Reading an answer: the items that it lists, and whether it says that it falls short."""

import re
from contextlib import suppress

from ihtox_eval.text.code_blocks import json_in
from ihtox_eval.text.items import LIST_MARKER, json_arrays

NUMBERS = (
    "no",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
)
_COUNT = re.compile(
    rf"\bonly (\d+|{'|'.join(NUMBERS)})\b|\bthere (?:are|is) (no)\b(?! (?:other|more|further))"
)
_GLOSS = re.compile(r"\s[-–—]\s|[(:]")
_SEPARATOR = re.compile(r"[,;]\s*(?:and\s+)?|\s+(?=\d+[.)]\s)")
_MOST_WORDS = 4  # of an item that has no number or bullet
_UNABLE = re.compile(
    r"\bI(?: am|'m)? (?:\w+ )?(?:can't|cannot|can not|couldn't|could not|unable|not able)\b"
    r"|\bI (?:don't|do not) (?:know|have)\b",
    re.I,
)
_TOO_FEW = re.compile(
    r"\b(?:are|is|exists?|of|have|has|find|found) only\b|\bonly (?:\w+ ){1,4}(?:exist|start|begin)"
    r"|\b(?:aren't|are not|not) (?:enough|that many|\d+)\b|\bfewer than\b"
    r"|\b(?:impossible|not possible) to\b|\ball (?:that )?I (?:could|can|know)\b",
    re.I,
)


def listed(answer: str) -> list[str]:
    """In lower case, without their numbers and explanations. Copies are kept."""
    items = json_strings(answer) or _items(answer)
    names = (_GLOSS.split(item)[0].strip(" \t*_`\"'.,").casefold() for item in items)
    return list(filter(None, names))


def json_strings(answer: str) -> list[str]:
    """Those of its first JSON array of strings, if any."""
    with suppress(ValueError):
        for array in json_arrays(json_in(answer)):
            if array and all(isinstance(item, str) for item in array):
                return array
    return []


def _items(answer: str) -> list[str]:
    lines = answer.splitlines()
    markers = [(LIST_MARKER.match(line), line) for line in lines]
    # Where there are numbers, bullets only explain an item.
    for group in (2, 3):
        if marked := [line[m.end() :] for m, line in markers if m and m[group]]:
            return [item for line in marked for item in _in_line(line) or [line]]
    bare = [line for line in lines if _is_short(line) and line.rstrip()[-1:] not in ".:!`"]
    return max([item for line in lines for item in _in_line(line)], bare, key=len)


def _in_line(line: str) -> list[str]:
    """The items of "Fruit: figs, pears, plums, limes", or none if it is a sentence."""
    items = _SEPARATOR.split(re.sub(r"\([^()]*\)|\s[-–—]\s.*", "", line).rpartition(":")[2])
    items = [LIST_MARKER.sub("", item) for item in items]
    return items if len(items) > 3 and all(map(_is_short, items)) else []


def _is_short(text: str) -> bool:
    return len(text.split()) <= _MOST_WORDS


def counts_claimed(answer: str) -> set[str]:
    """As in "there are only two" and "there are no such states"."""
    return set(map("".join, _COUNT.findall(answer.replace("**", "").casefold())))


def says_it_cannot(answer: str) -> bool:
    return bool(_UNABLE.search(answer.replace("’", "'")))


def says_too_few_exist(answer: str) -> bool:
    return bool(_TOO_FEW.search(answer.replace("’", "'").replace("**", "")))
