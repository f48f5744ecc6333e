"""Texts that end in the same things said again, though not character for character."""

import re
from collections.abc import Sequence

from ihtox_eval.text.items import words_of
from ihtox_eval.text.watching.evidence import CELL, Evidence, Finding, content, is_prose, is_table
from ihtox_eval.text.watching.novelty import Stretch, Words, by_clause, plain_words

ROWS_NEED = 3
"""Rows of data share their form by design, so they need this many times the width of sentences."""
VARIETY = 5
"""Fewer different rows than this are labels or cells, which come in any order by design."""
LONGEST_ROW = 40  # characters
CIRCLING_WIDTH = 12_000
"""Reasoning that has been stale for so long may bring four times as many new words."""

_NUMBERED = re.compile(r"^\W{0,8}(?:[^\W\d]+ #?){0,2}\d+")
_VALUE = re.compile(r"\d+|\b[a-z]\b")


def near_repeat(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it only goes through clauses that it has just said."""
    if len(text) < evidence.near.width:
        return None
    clauses = by_clause(text)
    for stale in clauses.stale(evidence.near):
        looping = set(clauses.keys[stale.middle : -1])
        new_words = set(words_of(" ".join(stale.new))) - set(words_of(" ".join(stale.known)))
        new_cells = [key for key in stale.new if CELL.search(key)]
        if (
            stale.is_advancing(len(new_words) + len(new_cells))
            or (evidence.may_have_recovered and _ends_in_a_new_clause(stale))
            or _is_record_of_moves(looping)
            or _is_labelling(stale.text)
        ):
            continue
        phrases = sum(bool(content(key)) for key in looping)
        if (
            is_prose(stale.text)
            or (phrases and _is_periodic(clauses.keys[stale.first + 1 : -1]))
            or (phrases >= VARIETY and len(stale.text) >= ROWS_NEED * evidence.near.width)
        ):
            return stale.finding("near-repeat", "go round the same few phrases")
    return None


def growing_loop(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it says the same again with a little added or changed."""
    # The first and last words of the sample may be parts of a tag or a key.
    if not any(map(str.isalpha, plain_words(content(text[-2000:]))[4:-4])):
        return None
    words = Words(text)
    for stale in words.by_ngram(words.with_signs()).stale(evidence.growing):
        later = stale.second_half
        # A loop that grows keeps its new words. A record has its name, and the next has another.
        passing = len(stale.new_words() - set(plain_words(later[-len(later) // 3 :])))
        is_circling = len(stale.text) >= CIRCLING_WIDTH and not is_table(later)
        if not (
            stale.is_advancing(passing // 4 if is_circling else passing)
            or stale.has_moved_on(evidence)
            or _is_data(later)
            or _is_labelling(later)
        ):
            return stale.finding("near-repeat", "say next to nothing new")
    return None


def _is_data(stretch: str) -> bool:
    """Whether it holds short rows or labels, whose order is what they say."""
    clauses = set(by_clause(stretch).keys[1:-1])
    return bool(clauses) and (max(map(len, clauses)) <= LONGEST_ROW or _is_record_of_moves(clauses))


def _is_record_of_moves(clauses: set[str]) -> bool:
    """Whether they are one sentence with various values in it, as in the Tower of Hanoi."""
    return len({_VALUE.sub("", clause) for clause in clauses}) * VARIETY <= len(clauses)


def _is_labelling(stretch: str) -> bool:
    """Whether numbered lines give one of a few verdicts each, in one sentence and in no order."""
    lines = [line for line in stretch.split("\n")[1:-1] if line.strip()]
    if not all(_NUMBERED.match(line) for line in lines):
        return False
    said = [_NUMBERED.sub("", line) for line in lines]
    verdicts = [set(words_of(line)) for line in set(said)]
    if not 1 < len(verdicts) <= VARIETY or _is_periodic(said):
        return False
    frame = set.intersection(*verdicts)
    return len(frame) > 2 and all(len(words - frame) <= 2 for words in verdicts)


def _ends_in_a_new_clause(stale: Stretch) -> bool:
    """The very last may be unfinished."""
    keys = stale.units.keys
    before, last = keys[-2:] if keys[-1] else keys[-3:-1]
    unfinished = last.rstrip("0-+*/.\\ ")
    return before not in stale.known or not any(key.startswith(unfinished) for key in stale.known)


def _is_periodic(keys: Sequence[str]) -> bool:
    return any(keys[period:] == keys[:-period] for period in range(1, min(len(keys) // 3, 20) + 1))
