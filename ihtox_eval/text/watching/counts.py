"""How many of something a request may be asking for, from the numbers in it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ihtox_eval.text.watching.number_words import numbers_in_words

MAX_COUNT = 10_000
"""A larger number is taken for an id or an amount, unless it is a round one."""

_DIGITS = re.compile(r"\d{1,3}(?:[,.'\xa0\u202f ]\d{3})+(?![\d.,]\d|\d)|\d+")
_LIST_NUMBER = re.compile(r"^[ \t]*\d+[.)](?=\s)", re.M)
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t?ember|ober)?"
)
# What marks a number as a part of a name, a date, a price or a measure.
_BEFORE_OTHER = re.compile(rf"(?:[a-wyz_$€£#]|[a-z]x|\d[.,:/]|\b{_MONTH} )$")
_AFTER_OTHER = re.compile(
    rf"[.,:/]\d|[a-wyz_%°]|[ -](?:{_MONTH}|words?|characters?|tokens?|years?[ -]old|per ?cent)\b"
)
_TIMES = re.compile(
    r"[ -]?(?:times(?! (?:as|more|less|the|\w+er|\d))|copies|identical|mal|fois|veces|vezes|volte"
    r"|keer|razy|krát|gånger|kez|kere|kali|lần|раз|φορές|مر[ةا]|פעמים|बार|ครั้ง|[回次遍번])"
)
_NEIGHBOURS = re.compile(r"[^.!?\n。]{1,32}")
_EACH = re.compile(r"\b(?:each|every|per|all(?: the)?) (minute|hour|day|week|month)s?\b")
_PERIOD = re.compile(rf"\b(?:(year|20\d\d)|(month|{_MONTH})|(week)|(day)|(hour))\b")
# How many of each unit there are in a year, a month, a week, a day and an hour.
_IN_PERIOD = {
    "minute": (0, 0, 0, 1440, 60),
    "hour": (0, 744, 168, 24, 0),
    "day": (365, 31, 7, 0, 0),
    "week": (52, 5, 0, 0, 0),
    "month": (12, 0, 0, 0, 0),
}


class Counts(NamedTuple):
    stated: int = 0
    """The largest number that reads as a count, as in "40 accounts"."""
    possible: int = 0
    """The largest that could be meant: any number, or a product or range of two neighbours."""
    times: int = 0
    """The largest that asks for copies, as in "100 times"."""


def counts_in(text: str) -> Counts:
    text = _LIST_NUMBER.sub("", text.casefold())
    numbers = sorted([*_in_digits(text), *numbers_in_words(text)], key=lambda number: number[1])
    stated, possible, times = [0, *_calendar(text)], [0], [0]
    for value, start, end in numbers:
        if value > MAX_COUNT and (value % 1000 or value > 100 * MAX_COUNT):
            continue
        possible.append(value)
        if _TIMES.match(text, end):
            times.append(value)
        is_other = _BEFORE_OTHER.search(text, max(start - 12, 0), start)
        is_year = 1900 <= value < 2100 and value % 1000
        if not (is_other or is_year or _AFTER_OTHER.match(text, end)):
            stated.append(value)
    counts = set(stated)
    for (first, _, end), (second, start, _) in itertools.pairwise(numbers):
        if _NEIGHBOURS.fullmatch(text, end, start):
            cells = first * second if {first, second} <= counts else 0
            possible += [n for n in (cells, second - first + 1) if n <= 10 * MAX_COUNT]
    return Counts(max(stated + times), max(stated + possible), max(times))


def _in_digits(text: str) -> Iterator[tuple[int, int, int]]:
    for number in _DIGITS.finditer(text):
        # "40 200" may be one number or two.
        for spelling in {re.sub(r"\D", "", number[0]), *number[0].split(" ")}:
            if spelling.isdecimal() and len(spelling) < 16:
                yield int(spelling), number.start(), number.end()


def _calendar(text: str) -> Iterator[int]:
    """For a phrase such as "each day of January"."""
    for each in _EACH.finditer(text):
        if period := _PERIOD.search(text, each.end(), each.end() + 24):
            yield _IN_PERIOD[each[1]][(period.lastindex or 1) - 1]
