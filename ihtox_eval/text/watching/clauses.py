"""Texts that end in a few clauses said over and over: as they are, or with other numbers."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from ihtox_eval.text.echoes import WIDE
from ihtox_eval.text.watching.evidence import Evidence, Finding, Need, content

MAX_NOVELTY = 0.1
"""The share of a stretch's second half that may be clauses that its first half lacks."""
ROWS_NEED = 3
"""Rows of data share their form by design, so they need this many times the width of sentences."""
MIN_ORDER = 0.8
"""A column counts up or down if this share of its changes go one way."""

_CLAUSE_END = re.compile(r"((?:[\n,;!?=。，、；！？]|\.(?!\d)|\\n)[\s.,;!?]*)")
_LABEL = re.compile(r"^\W{0,8}(?:[^\W\d]+ ){0,2}\d+(?=[.:)\]*](?!\d))|\d+:\d\d[\d:.,]*", re.M)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_WORD = re.compile(rf"[{WIDE}]|[^\W_{WIDE}]+")
_PHRASE = re.compile(rf"[^\W\d_]{{2}} [^\W\d_]+ [^\W\d_]{{2}}|[{WIDE}\u0e00-\u0eff]{{5}}")
_CELL = re.compile(r"""\||\t|</t[dh]>|["']:""")
_SEPARATOR = "\0"


class _Clauses:
    """A text cut at its punctuation and line ends."""

    def __init__(self, text: str) -> None:
        self.text = text.replace(_SEPARATOR, " ")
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
            span = size if span < size < span * 1.4 else span * 1.4
            known, later = set(keys[first:middle]), keys[middle:-1]
            new = set(later) - known
            if (
                later
                and _size(new) <= MAX_NOVELTY * _size(later)
                and _size(keys[first:]) >= need.copies * _size(known | new)
                and _words(new) <= _words(known)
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
    clauses = _Clauses(_LABEL.sub(lambda label: "." * len(label[0]), text))
    keys = clauses.keys(re.compile(r"[*_`#]"), "")
    for first, middle in clauses.stale(keys, evidence.near, evidence):
        stretch = text[clauses.starts[first] :]
        if _is_prose(stretch) or (
            len(stretch) >= ROWS_NEED * evidence.near.width and _has_phrases(set(keys[middle:]))
        ):
            start, period = clauses.extent(keys, middle)
            reason = f"Its last {len(text) - start} characters go round the same few phrases."
            return Finding("near-repeat", start, period, reason)
    return None


def enumeration(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it fills one pattern with ever more numbers."""
    clauses = _Clauses(text)
    keys = clauses.keys(_NUMBER, "0")
    for first, middle in clauses.stale(keys, evidence.enumeration, evidence):
        stretch = text[clauses.starts[first] :]
        orders = _column_orders(keys[first:-1], clauses.written[first:-1])
        if not orders or max(orders) < MIN_ORDER:
            continue
        if _is_prose(stretch):
            endless = min(orders) >= MIN_ORDER or len(stretch) >= 1.5 * evidence.enumeration.width
        else:
            endless = min(orders) >= MIN_ORDER and (len(orders) == 1 or not _is_table(stretch))
        if endless:
            start, period = clauses.extent(keys, middle)
            reason = f"Its last {len(text) - start} characters count on through one pattern."
            return Finding("enumeration", start, period, reason)
    return None


def _size(keys: list[str] | set[str]) -> int:
    return sum(map(len, keys)) + len(keys)


def _words(keys: set[str]) -> set[str]:
    return set(_WORD.findall(" ".join(keys)))


def _leaves(keys: list[str], known: set[str]) -> bool:
    """Whether the last clauses, of which the very last may be unfinished, say something new."""
    unfinished = keys[-1].rstrip("0-.\\ ")
    return keys[-2] not in known or not any(key.startswith(unfinished) for key in known)


def _best_prefix(scores: Iterator[int]) -> int:
    totals = list(accumulate(scores))
    return totals.index(max(totals)) + 1


def _is_table(stretch: str) -> bool:
    return len(_CELL.findall(stretch)) * 60 >= len(stretch)


def _is_prose(stretch: str) -> bool:
    return len(_PHRASE.findall(stretch)) * 200 >= len(stretch) and not _is_table(stretch)


def _has_phrases(keys: set[str]) -> bool:
    return sum(bool(content(key)) for key in keys) >= 5


def _column_orders(keys: list[str], written: list[str]) -> list[float]:
    """For each place in the pattern whose number keeps changing: the share of changes one way."""
    columns: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for key, clause in zip(keys, written, strict=True):
        for place, number in enumerate(_NUMBER.findall(clause)):
            columns[key, place].append(abs(float(number)))
    orders = []
    for column in columns.values():
        rises = [after > before for before, after in pairwise(column) if after != before]
        if len(rises) >= 4:
            orders.append(max(sum(rises), len(rises) - sum(rises)) / len(rises))
    return orders
