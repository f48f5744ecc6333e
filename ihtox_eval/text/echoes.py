"""Finding stretches that mostly say again what came before, whatever the case and punctuation."""

import re
import statistics
import unicodedata
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

# CJK, Hangul and emoji: one of these says about as much as two letters, and needs no spaces.
WIDE = "\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f\U0001f000-\U0003ffff"

PHRASE = 20
"""A character is repeated if it lies in this many characters of the skeleton seen before."""
NOVELTY_COST = 3
"""A repeated character scores 1 and a new one costs this, so a stretch is over 75% repeated."""
MAX_DROP = 120
"""A stretch ends at its best score, once the score falls this far below it."""

_WORD = re.compile(rf"[{WIDE}]|[0-9]+|[^ 0-9{WIDE}]+")
_COUNTER_MEMORY = 4


class Echo(NamedTuple):
    """text[again:end] mostly repeats earlier text, typically from `period` characters back."""

    start: int
    again: int
    end: int
    period: int


class _Folding(dict[int, str]):
    """For str.translate: lower case, with a space for all but letters, marks, digits and emoji."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kept = unicodedata.category(character)[0] in "LMN" or 0x1F000 <= code <= 0x1FAFF
        # Always one character, so that offsets still point into the original.
        self[code] = character.casefold()[0] if kept else " "
        return self[code]


_FOLDING = _Folding()


def echoes(text: str, min_score: int, window: int) -> Iterator[Echo]:
    """Every stretch whose score reaches `min_score`, in order."""
    folded = text.translate(_FOLDING)
    words = _mask_counters(_WORD.findall(folded))
    distances = recurrence_distances(" ".join(words), window)
    stretches = list(repeated_stretches(distances, min_score))
    if not stretches:
        return
    spans = [match.span() for match in _WORD.finditer(folded)]
    offsets = list(accumulate((len(word) + 1 for word in words), initial=0))
    for begin, end in stretches:
        distance = statistics.median_low(filter(None, distances[begin : end - PHRASE + 1]))
        first = bisect_left(offsets, begin - distance)
        again = bisect_left(offsets, begin)
        last = bisect_left(offsets, end) - 1
        if again > last:
            continue
        unfinished = max(offsets[last] + len(words[last]) - end, 0)
        start, stop = spans[first][0], spans[last][1] - unfinished
        period = round(distance * (stop - start) / (end - offsets[first]))
        yield Echo(start, spans[again][0], stop, max(period, 1))


def recurrence_distances(skeleton: str, window: int) -> list[int]:
    """For each phrase of `skeleton`, how far back it last occurred; 0 if not within `window`."""
    seen: dict[str, int] = {}
    distances = []
    count = len(skeleton) - PHRASE + 1
    for block in range(0, count, window):
        # Forgetting what is out of reach keeps the table small for a text of any length.
        seen = {phrase: at for phrase, at in seen.items() if block - at <= window}
        for at in range(block, min(block + window, count)):
            phrase = skeleton[at : at + PHRASE]
            distance = at - seen.get(phrase, at)
            distances.append(distance if distance <= window else 0)
            seen[phrase] = at
    return distances


def repeated_stretches(distances: list[int], min_score: int) -> Iterator[tuple[int, int]]:
    """Best-scoring stretches of the skeleton, by the drop-off rule of sequence alignment."""
    start = covered = best_end = score = best = 0
    for at in (at for at, distance in enumerate(distances) if distance):
        if at > covered:
            score -= NOVELTY_COST * (at - covered)
            if score <= 0 or best - score > MAX_DROP:
                if best >= min_score:
                    yield start, best_end
                start, score, best = at, 0, 0
            covered = at
        score += at + PHRASE - covered
        covered = at + PHRASE
        if score > best:
            best, best_end = score, covered
    if best >= min_score:
        yield start, best_end


def _mask_counters(words: list[str]) -> list[str]:
    """Numbers that count up become "#": a list's numbering is nothing new, but its data is."""
    recent: deque[int] = deque(maxlen=_COUNTER_MEMORY)
    for index, word in enumerate(words):
        if "0" <= word[0] <= "9" and len(word) < 10:
            number = int(word)
            if number - 1 in recent:
                words[index] = "#"
            recent.append(number)
    return words
