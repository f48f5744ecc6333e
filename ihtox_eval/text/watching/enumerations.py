"""Texts that end in one pattern, filled with ever new numbers or words."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import groupby

from ihtox_eval.text.watching.evidence import Evidence, Finding, is_prose, is_table
from ihtox_eval.text.watching.novelty import (
    CLAUSE_END,
    CLAUSE_NOVELTY,
    NUMBER,
    Stretch,
    Words,
    without_list_numbers,
)

MIN_ORDER = 0.8
"""A column counts up or down if this share of its changes go one way."""
# Data goes up and down. An enumeration has more than this share of columns that count, as
# (at the least width, at twice that).
PROSE_COUNTING = (0.5, 0.25)
ROWS_COUNTING = (0.8, 0.5)
ARGUMENT_NGRAMS = 30
"""So long a pattern is a line of reasoning and no row of data, whichever way its numbers go."""

MIN_FRAME_SHARE = 0.6
"""The share of the words in a sentence frame that are the same in each copy."""
MIN_NEW_FILLERS = 0.6
"""The share of its other words that differ from each other."""
LONGEST_SLOT = 4  # words
LIST_NEED = 6
"""A frame needs this many times the width if it is a list, or only a small part of the reply."""
LONGEST_LEVEL = 400  # characters from one level to the next

_BRACES = re.compile(r"(?<!\\)[{}]")
_ARRAYS = re.compile(r'\[(?=\s*["\[{])|\]')  # not an interval, such as [0, 1)
_INDENTED = re.compile(r"^(?P<indent>[ \t]*+)(?=\S)[^\w\n]*+(?P<word>\d*[^\w\n]*[^\W\d])?", re.M)
_NUMBER = re.compile(NUMBER)
# A sum or product of plain numbers is one value, however long it grows.
_SUM = re.compile(rf"{NUMBER}(?: ?(?:[-+*/×]|\\cdot|\\times) ?{NUMBER})*")
_VALUE = re.compile(r"-?\d|[a-z]$")  # a number or a variable
_LATEX = re.compile(r"\\(?:[(\[]|[a-mo-z][a-z]+)|\$[^\d$]")


def enumeration(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it fills one pattern with ever more numbers."""
    if len(text) < evidence.enumeration.width:
        return None
    words = Words(text)
    masked = words.by_ngram(["0" if _VALUE.match(word) else word for word in words.words])
    for stale in masked.stale(evidence.enumeration):
        new_words = [word for word in stale.new_words() if not _VALUE.match(word)]
        if (
            not stale.is_advancing(len(new_words))
            and _is_endless(stale, is_long=len(stale.text) >= 2 * evidence.enumeration.width)
            and not stale.has_moved_on(evidence)
        ):
            return stale.finding("enumeration", "count on through one pattern")
    return None


def _is_endless(stale: Stretch, is_long: bool) -> bool:
    """False for data, which has a pattern too."""
    orders, later = _column_orders(stale.text), stale.second_half
    counting = sum(order >= MIN_ORDER for order in orders)
    if is_table(stale.text):
        return counting == len(orders) == 1
    if not (is_prose(later) or len(_LATEX.findall(later)) * 200 >= len(later)):
        return counting > ROWS_COUNTING[is_long] * len(orders)
    is_argument = len(set(stale.units.keys[stale.middle :])) >= ARGUMENT_NGRAMS
    return is_argument or counting > PROSE_COUNTING[is_long] * len(orders)


def _column_orders(text: str) -> list[float]:
    """For each place in the pattern whose number keeps changing: the share of changes one way."""
    columns: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for clause in CLAUSE_END.split(without_list_numbers(text))[2:-1:2]:
        pattern = _SUM.sub("0", clause).strip()
        for place, number in enumerate(_NUMBER.findall(clause)):
            columns[pattern, place].append(abs(float(number)))
    orders = []
    for column in columns.values():
        # Looking three rows ahead sees a trend through small steps back.
        ahead = column[3 if len(column) >= 12 else 1 :]
        rises = [b > a for a, b in zip(column, ahead, strict=False) if b != a]
        if len(rises) >= 4:
            orders.append(max(sum(rises), len(rises) - sum(rises)) / len(rises))
    return orders


def sentence_frame(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it fills one sentence with ever new words."""
    need = evidence.frame
    recent = Counter(Words(text[-int(need.width) :]).words)
    most = max(recent.values(), default=0)
    frame = {word for word, count in recent.items() if 4 * count >= most}
    if sum(recent[word] for word in frame) < MIN_FRAME_SHARE * recent.total():
        return None
    words = Words(text)
    masked: list[str | None] = []
    for is_frame, group in groupby(words.words, frame.__contains__):
        run = list(group)
        masked += run if is_frame or len(run) > LONGEST_SLOT else ["_", *[None] * (len(run) - 1)]
    for stale in words.by_ngram(masked, CLAUSE_NOVELTY).stale(need):
        # Healthy reasoning goes through the names in its prompt, and a list may be what was asked.
        is_the_reply = stale.text.count("\n") < 3 and 2 * len(stale.text) > len(text)
        own = words.words[bisect_left(words.starts, stale.start) :]
        fillers = [w for w in own if w not in frame and (is_the_reply or not _VALUE.match(w))]
        if (
            len(set(fillers)) >= max(need.copies, MIN_NEW_FILLERS * len(fillers))
            and (is_the_reply or len(stale.text) >= LIST_NEED * need.width)
            and is_prose(stale.text)
            and not stale.has_moved_on(evidence)
        ):
            return stale.finding("enumeration", "fill one sentence with ever new words")
    return None


def endless_nesting(text: str, evidence: Evidence) -> Finding | None:
    """The end of `text`, if it opens level after level, whatever stands between them."""
    for levels, needed, what in (
        (_unclosed(text, _BRACES), evidence.nesting.copies, "braces"),
        (_unclosed(text, _ARRAYS), evidence.nesting.copies, "arrays"),
        (_ever_deeper_lines(text), 2 * evidence.nesting.copies, "levels of indentation"),
    ):
        start, period, depth = len(text), 0, 0
        while levels and start - levels[-1] <= LONGEST_LEVEL:
            period = start - levels.pop()
            start, depth = start - period, depth + 1
        if depth >= needed and len(text) - start >= evidence.nesting.width:
            reason = f"It opens {depth} {what} and closes none."
            return Finding("enumeration", start, period, reason)
    return None


def _unclosed(text: str, brackets: re.Pattern[str]) -> list[int]:
    unclosed: list[int] = []
    for bracket in brackets.finditer(text):
        if bracket[0] in "{[":
            unclosed.append(bracket.start())
        elif unclosed:
            unclosed.pop()
    return unclosed


def _ever_deeper_lines(text: str) -> list[int]:
    """The starts of the last lines, as far back as each is indented more than the one before."""
    starts: list[int] = []
    deeper = len(text)
    for line in reversed(list(_INDENTED.finditer(text))):
        # A drawing, such as a triangle of stars, has no words.
        if len(line["indent"]) >= deeper or not (line["word"] or not starts):
            break
        starts.append(line.start())
        deeper = len(line["indent"])
    return starts[::-1]
