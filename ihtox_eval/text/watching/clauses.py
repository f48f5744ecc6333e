"""Texts that end in a few clauses said over and over: as they are, or with other numbers."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from ihtox_eval.text.near_repeats import WIDE
from ihtox_eval.text.watching.evidence import CELL, Evidence, Finding, Need, content, is_table

MAX_NOVELTY = 0.1
"""The share of a stretch's second half that may be clauses that its first half lacks."""
NEW_WORD_GAP = 1000
"""A stretch that brings a new word this often, such as a name in each record, is advancing."""
ROWS_NEED = 3
"""Rows of data share their form by design, so they need this many times the width of sentences."""
VARIETY = 5
"""Fewer different rows than this are labels or cells, which come in any order by design."""
MIN_ORDER = 0.8
"""A column counts up or down if this share of its changes go one way."""
# Data goes up and down. An enumeration has more than this share of columns that count, as
# (at the least width, at twice that).
PROSE_COUNTING = (0.5, 0.25)
ROWS_COUNTING = (0.8, 0.5)

_CLAUSE_END = re.compile(r"((?:[\n,;!?=。，、；！？]|\.(?!\d)|\\n)[\s.,;!?]*)")
_LABEL = re.compile(r"^\W{0,8}(?:[^\W\d]+ ){0,2}\d+(?=[.:)\]*](?!\d))|\b\d\d?:\d\d[\d:.,]*", re.M)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
# A sum or product of plain numbers is one value, however long it grows.
_SUM = re.compile(rf"{_NUMBER.pattern}(?: ?(?:[-+*/×]|\\cdot|\\times) ?{_NUMBER.pattern})*")
_VALUE = re.compile(r"\d+|\b[a-z]\b")
_EMPHASIS = re.compile(r"[*_`#]")
_WORD = re.compile(rf"[{WIDE}]|[^\W_{WIDE}]+")
_PHRASE = re.compile(rf"[^\W\d_]{{2}} [^\W\d_]+ [^\W\d_]{{2}}|[{WIDE}\u0e00-\u0eff]{{5}}")
_SEPARATOR = "\0"


class _Clauses:
    """A text cut at its punctuation and line ends."""

    def __init__(self, text: str) -> None:
        # A list's numbering is nothing new. Dots in its place keep the offsets, and end a clause.
        self.text = _LABEL.sub(lambda label: "." * len(label[0]), text.replace(_SEPARATOR, " "))
        pieces = _CLAUSE_END.split(self.text)
        self.written = pieces[::2]
        self.starts = list(accumulate(map(len, pieces), initial=0))[::2]

    def keys(self, ignored: re.Pattern[str], mask: str) -> list[str]:
        """Each clause in lower case, with `mask` for whatever `ignored` matches."""
        joined = ignored.sub(mask, _SEPARATOR.join(self.written))
        return [key.strip() for key in joined.casefold().split(_SEPARATOR)]

    def stale(self, keys: list[str], need: Need, evidence: Evidence) -> Iterator[tuple[int, int]]:
        """The start and middle of each last stretch whose second half adds next to nothing."""
        size, span = len(self.text), need.width
        while span <= size:
            first = bisect_left(self.starts, size - span)
            middle = bisect_left(self.starts, size - span / 2)
            longer = span * (1.2 if span < 1500 else 1.5)
            span = size if span < size < longer else longer
            known, later = set(keys[first:middle]), keys[middle:-1]
            new = set(later) - known
            if (
                later
                and _size(new) <= MAX_NOVELTY * _size(later)
                and _size(keys[first:]) >= need.copies * _size(known | new)
                and _news(new, known) <= (size - self.starts[middle]) // NEW_WORD_GAP
                and not (evidence.may_have_recovered and _leaves(keys, known))
            ):
                yield first, middle

    def extent(self, keys: list[str], middle: int) -> tuple[int, int]:
        """Where the clauses after `middle` set in, and the length of their first round."""
        looping = set(keys[middle:-1])
        scores = ((len(key) + 1) * (1 if key in looping else -3) for key in keys[middle::-1])
        first = middle - _best_prefix(scores) + 1
        seen: set[str] = set()
        gains = []
        for key in keys[first:-1]:
            gains.append((len(key) + 1) * (-1 if key in seen else 1))
            seen.add(key)
        start = self.starts[first]
        return start, self.starts[first + _best_prefix(iter(gains))] - start


def near_repeat(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it only goes through clauses that it has just said."""
    if len(text) < evidence.near.width:
        return None
    clauses = _Clauses(text)
    keys = clauses.keys(_EMPHASIS, "")
    for first, middle in clauses.stale(keys, evidence.near, evidence):
        stretch = text[clauses.starts[first] :]
        looping = set(keys[middle:-1])
        # One sentence with various values in it is a record of moves or throws.
        if len({_VALUE.sub("", key) for key in looping}) * VARIETY <= len(looping):
            continue
        phrases = sum(bool(content(key)) for key in looping)
        if (
            is_prose(stretch)
            or (phrases and _is_periodic(keys[first + 1 : -1]))
            or (phrases >= VARIETY and len(stretch) >= ROWS_NEED * evidence.near.width)
        ):
            start, period = clauses.extent(keys, middle)
            reason = f"Its last {len(text) - start} characters go round the same few phrases."
            return Finding("near-repeat", start, period, reason)
    return None


def enumeration(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it fills one pattern with ever more numbers."""
    if len(text) < evidence.enumeration.width:
        return None
    clauses = _Clauses(text)
    keys = clauses.keys(_SUM, "0")
    for first, middle in clauses.stale(keys, evidence.enumeration, evidence):
        stretch = text[clauses.starts[first] :]
        orders = _column_orders(keys[first:-1], clauses.written[first:-1])
        counting = sum(order >= MIN_ORDER for order in orders)
        if is_table(stretch):
            endless = counting == len(orders) == 1
        else:
            long = len(stretch) >= 2 * evidence.enumeration.width
            share = (PROSE_COUNTING if is_prose(stretch) else ROWS_COUNTING)[long]
            endless = counting > share * len(orders)
        if endless:
            start, period = clauses.extent(keys, middle)
            reason = f"Its last {len(text) - start} characters count on through one pattern."
            return Finding("enumeration", start, period, reason)
    return None


def _size(keys: list[str] | set[str]) -> int:
    return sum(map(len, keys)) + len(keys)


def _words(keys: set[str]) -> set[str]:
    return set(_WORD.findall(" ".join(keys)))


def _news(new: set[str], known: set[str]) -> int:
    """The number of new words, and of new values in cells."""
    return len(_words(new) - _words(known)) + sum(bool(CELL.search(key)) for key in new)


def _leaves(keys: list[str], known: set[str]) -> bool:
    """Whether the last clauses, of which the very last may be unfinished, say something new."""
    before, last = keys[-2:] if keys[-1] else keys[-3:-1]
    unfinished = last.rstrip("0-+*/.\\ ")
    return before not in known or not any(key.startswith(unfinished) for key in known)


def _best_prefix(scores: Iterator[int]) -> int:
    totals = list(accumulate(scores))
    return totals.index(max(totals)) + 1


def _is_periodic(keys: list[str]) -> bool:
    return any(keys[period:] == keys[:-period] for period in range(1, min(len(keys) // 3, 20) + 1))


def is_prose(stretch: str) -> bool:
    return len(_PHRASE.findall(stretch)) * 200 >= len(stretch) and not is_table(stretch)


def _column_orders(keys: list[str], written: list[str]) -> list[float]:
    """For each place in the pattern whose number keeps changing: the share of changes one way."""
    columns: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for key, clause in zip(keys, written, strict=True):
        for place, number in enumerate(_NUMBER.findall(clause)):
            columns[key, place].append(abs(float(number)))
    orders = []
    for column in columns.values():
        # Looking three rows ahead sees a trend through small steps back.
        ahead = column[3 if len(column) >= 12 else 1 :]
        rises = [b > a for a, b in zip(column, ahead, strict=False) if b != a]
        if len(rises) >= 4:
            orders.append(max(sum(rises), len(rises) - sum(rises)) / len(rises))
    return orders
