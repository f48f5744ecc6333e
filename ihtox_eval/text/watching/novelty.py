"""Is anything new being said? The one measure behind every kind of inexact repetition.

A text is cut into units, each with a key. A stretch at its end is stale if its second half has few
keys that its first half lacks. What goes into a key decides which differences count as new.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ihtox_eval.text.items import words_of
from ihtox_eval.text.skeleton import WIDE
from ihtox_eval.text.watching.evidence import Evidence, Finding, Need
from ihtox_eval.text.watching.verdict import Kind

NGRAM = 4
"""The words in the key of a word: itself, and those before it."""
CLAUSE_NOVELTY = 0.1
"""The share of a stale stretch's second half that may be new."""
NGRAM_NOVELTY = 0.25
"""It is higher for n-grams, since one new word makes several of them new."""
NEW_WORD_GAP = 1000
"""A stretch that brings a new word this often, such as a name in each record, is advancing."""

NUMBER = r"-?\d+(?:\.\d+)?"
CLAUSE_END = re.compile(r"((?:[\n,;!?=。，、；！？]|\.(?!\d)|\\n)[\s.,;!?]*)")
_LIST_NUMBER = re.compile(
    r"^\W{0,8}(?:[^\W\d]+ ){0,2}\d+(?=[.:)\]*](?!\d))|\b\d\d?:\d\d[\d:.,]*", re.M
)
# camelCase and snake_case are several words. So is each character of a script without spaces.
_WORD = re.compile(rf"([A-Z]{{2,}}|[{WIDE}]|[^\W\d_][^\W\d_A-Z{WIDE}]{{0,24}}|{NUMBER})")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_EMPHASIS = str.maketrans("", "", "*_`#")
FINISHED = re.compile(r"(?:[.!?。！？>}\]*$]|```)\s*\Z")
"""How a finished text ends."""
_LAST_WORDS, _LAST_PARAGRAPH = 8, 120  # in words


@dataclass(frozen=True)
class Units:
    """The units of a text, in order. The last may be unfinished."""

    text: str
    starts: Sequence[int]
    keys: Sequence[str]
    max_novelty: float

    def stale(self, need: Need) -> Iterator["Stretch"]:
        """Each stale stretch that ends with the text, from the shortest that `need` allows."""
        size, span = len(self.text), need.width
        while span <= size:
            first = bisect_left(self.starts, size - span)
            middle = bisect_left(self.starts, size - span / 2)
            longer = span * (1.2 if span < 1500 else 1.5)
            span = size if span < size < longer else longer
            known, later = set(self.keys[first:middle]), self.keys[middle:-1]
            new = set(later) - known
            if (
                later
                and _size(new) <= self.max_novelty * _size(later)
                and _size(self.keys[first:]) >= need.copies * _size(known | new)
            ):
                yield Stretch(self, first, middle, known, new)


@dataclass(frozen=True)
class Stretch:
    """The units from `first` on. Their second half starts at `middle`."""

    units: Units
    first: int
    middle: int
    known: set[str]
    """The keys of the first half."""
    new: set[str]
    """The keys that only the second half has."""

    @property
    def start(self) -> int:
        return self.units.starts[self.first]

    @property
    def text(self) -> str:
        return self.units.text[self.start :]

    @property
    def second_half(self) -> str:
        return self.units.text[self.units.starts[self.middle] :]

    def new_words(self) -> set[str]:
        """Those that only the second half has. The very last may be unfinished."""
        first_half = self.text[: -len(self.second_half)]
        return set(plain_words(self.second_half)[:-1]) - set(plain_words(first_half))

    def is_advancing(self, new_words: int) -> bool:
        return new_words > len(self.second_half) // NEW_WORD_GAP

    def finding(self, kind: Kind, what: str) -> Finding:
        """The loop starts where the second half's keys set in. One copy is their first round."""
        keys, starts = self.units.keys, self.units.starts
        looping = set(keys[self.middle : -1])
        scores = ((len(key) + 1) * (1 if key in looping else -3) for key in keys[self.middle :: -1])
        first = self.middle - _best_prefix(scores) + 1
        flags = _are_new(keys[first:-1], set())
        pairs = zip(keys[first:-1], flags, strict=True)
        again = first + _best_prefix((len(key) + 1) * (1 if new else -1) for key, new in pairs)
        reason = f"Its last {len(self.units.text) - starts[first]} characters {what}."
        return Finding(kind, starts[first], starts[again] - starts[first], reason)

    def has_moved_on(self, evidence: Evidence) -> bool:
        """For n-grams: whether the last ones are too new to belong to the loop.

        A loop may bring a few new words with each copy. So a few count only if they are more than
        it has brought before, or if they end as a finished text does.
        """
        is_unfinished = self.units.text[-1].isalnum()
        flags = _are_new(self.units.keys[self.middle : -1 if is_unfinished else None], self.known)
        if sum(flags[-_LAST_PARAGRAPH:]) > _LAST_PARAGRAPH / 2:
            return True
        last = sum(flags[-_LAST_WORDS:])
        if not (evidence.may_have_recovered and last):
            return False
        earlier = (sum(flags[at : at + _LAST_WORDS]) for at in range(len(flags) - 2 * _LAST_WORDS))
        return last > max(earlier, default=0) or bool(FINISHED.search(self.text[-16:]))


def by_clause(text: str) -> Units:
    """Cut at punctuation and line ends. Case, emphasis and a list's numbers are nothing new."""
    pieces = CLAUSE_END.split(without_list_numbers(text))
    keys = [clause.translate(_EMPHASIS).casefold().strip() for clause in pieces[::2]]
    return Units(text, list(accumulate(map(len, pieces), initial=0))[::2], keys, CLAUSE_NOVELTY)


class Words:
    """A text cut into words and numbers."""

    def __init__(self, text: str) -> None:
        pieces = _WORD.split(without_list_numbers(text))
        self.text = text
        self.starts = list(accumulate(map(len, pieces)))[:-1:2]
        self.words = list(map(str.casefold, pieces[1::2]))
        self._between = pieces[:-1:2]

    def with_signs(self) -> list[str]:
        """Each word after the symbols that stand before it. A drawing is little else."""
        pairs = zip(self._between, self.words, strict=True)
        return [word if before == " " else "".join(before.split()) + word for before, word in pairs]

    def by_ngram(self, words: Sequence[str | None], max_novelty: float = NGRAM_NOVELTY) -> Units:
        """`words` stand in for the text's own. Those that are None are left out."""
        kept = [at for at, word in enumerate(words) if word is not None]
        tokens = [""] * (NGRAM - 1) + [f" {words[at]}" for at in kept]
        keys = list(map("".join, zip(*(tokens[n:] for n in range(NGRAM)), strict=False)))
        return Units(self.text, [self.starts[at] for at in kept], keys, max_novelty)


def plain_words(text: str) -> list[str]:
    """A name in camelCase is several."""
    return words_of(_HUMP.sub(" ", text))


def without_list_numbers(text: str) -> str:
    """Dots in their place keep the offsets, and end a clause."""
    return _LIST_NUMBER.sub(lambda number: "." * len(number[0]), text)


def _size(keys: Sequence[str] | set[str]) -> int:
    return sum(map(len, keys)) + len(keys)


def _are_new(keys: Iterable[str], known: set[str]) -> list[bool]:
    """For each key, whether this is the first time that it occurs."""
    seen, flags = set(known), []
    for key in keys:
        flags.append(key not in seen)
        seen.add(key)
    return flags


def _best_prefix(scores: Iterable[int]) -> int:
    totals = list(accumulate(scores))
    return totals.index(max(totals)) + 1
