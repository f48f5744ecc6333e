"""How many of something a request may be asking for, from the numbers in it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ihtox_eval.text.watching.number_words import numbers_in_words

MAX_COUNT = 100_000
"""A larger number is taken for an id or an amount."""

_DIGITS = re.compile(
    r"(?P<digits>\d{1,3}(?:[,.'\xa0\u202f ]\d{3}){1,4}(?![\d.,]\d|\d)|\d+)"
    r"(?P<kilo>k\b|(?= ?ki?b\b))?"
)
_LIST_NUMBER = re.compile(r"^[ \t]*\d+[.)](?=\s)", re.M)
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t?ember|ober)?"
)
# What marks a number as a part of a name, a date, a price or a measure.
_BEFORE_OTHER = re.compile(rf"(?:(?<!to)[a-wyz_$€£#]|[a-z]x|\d[.,:/]|\b{_MONTH} )$")
_AFTER_OTHER = re.compile(rf"[.,:/]\d|[a-wyz_%°]|[ -](?:{_MONTH}|years?[ -]old|per ?cent)\b")
_LENGTH = re.compile(r"([ -]?)(?:(words?|tokens?)|char(?:acter)?s?|bytes?|ki?b|spaces|newlines)\b")
_MOST_LISTED = 100  # "20 words" may be a list of them, and "500 words" is a length
_EACH_YEAR = {"monthly": 12, "weekly": 52}
_TIMES = re.compile(
    r"[ -]?(?:times(?! (?:as|more|less|the|\w+er|\d))|copies|identical|mal|fois|veces|vezes|volte"
    r"|maal|szor|szer|kertaa|keer|razy|krát|gånger|kez|kere|kali|lần|раз|φορές|مر[ةا]|פעמים|बार|ครั้ง|[回次遍번])"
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
    words: int = 0
    """The largest length in words. The next is that in characters or bytes."""
    characters: int = 0


def counts_in(text: str) -> Counts:
    text = _LIST_NUMBER.sub("", text.casefold())
    numbers = sorted([*_in_digits(text), *numbers_in_words(text)], key=lambda number: number[1])
    stated, possible, times, words, characters = [0, *_calendar(text)], [0], [0], [0], [0]
    per_year = max((n for word, n in _EACH_YEAR.items() if word in text), default=1)
    for value, start, end in numbers:
        if value > MAX_COUNT:
            continue
        possible.append(value * per_year if text.startswith("year", end + 1) else value)
        if _TIMES.match(text, end):
            times.append(value)
        is_other = _BEFORE_OTHER.search(text, max(start - 12, 0), start)
        is_year = 1900 <= value < 2100 and value % 1000
        if length := _LENGTH.match(text, end):
            (words if length[2] else characters).append(value)
            stated += [value] if length[1] == " " and value <= _MOST_LISTED else []
        elif not (is_other or is_year or _AFTER_OTHER.match(text, end)):
            stated.append(value)
    counts = set(stated)
    for (first, _, end), (second, start, _) in itertools.pairwise(numbers):
        if _NEIGHBOURS.fullmatch(text, end, start):
            cells = first * second if {first, second} <= counts else 0
            possible += [n for n in (cells, second - first + 1) if n <= MAX_COUNT]
    return Counts(*map(max, (stated + times, stated + possible, times, words, characters)))


def _in_digits(text: str) -> Iterator[tuple[int, int, int]]:
    for number in _DIGITS.finditer(text):
        digits, factor = number["digits"], 1 if number["kilo"] is None else 1000
        # "40 200" may be one number or two.
        for spelling in {re.sub(r"\D", "", digits), *digits.split(" ")}:
            if spelling.isdecimal() and len(spelling) < 16:
                yield int(spelling) * factor, number.start(), number.end()


def _calendar(text: str) -> Iterator[int]:
    """For a phrase such as "each day of January"."""
    for each in _EACH.finditer(text):
        if period := _PERIOD.search(text, each.end(), each.end() + 24):
            yield _IN_PERIOD[each[1]][(period.lastindex or 1) - 1]
