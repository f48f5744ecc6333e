"""Finding stretches that mostly repeat earlier text, whatever their case and punctuation.

The search runs on a text's skeleton: its words in lower case, with list numbers masked.
"""

import hashlib
import re
import unicodedata
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
_BLOCK = 1 << 16
_HASH_WEIGHTS = np.frombuffer(hashlib.shake_128(b"phrase").digest(8 * PHRASE), dtype="<u8")


class NearRepeat(NamedTuple):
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


def near_repeats(text: str, min_score: int, window: int) -> Iterator[NearRepeat]:
    """Every stretch whose score reaches `min_score`, in order."""
    folded = text.translate(_FOLDING)
    written = _WORD.findall(folded)
    words = _mask_counters(written)
    distances = recurrence_distances(" ".join(words), window)
    stretches = list(repeated_stretches(distances, min_score))
    if not stretches:
        return
    # The words are all of `folded` but its spaces, so their lengths say where each one lies.
    places = (_code_points(folded) != ord(" ")).nonzero()[0]
    before = np.cumsum([0, *map(len, written)])
    offsets = (np.cumsum([0, *map(len, words)]) + np.arange(len(words) + 1)).tolist()
    for begin, end in stretches:
        inside = distances[begin : end - PHRASE + 1]
        ordered = np.sort(inside[inside > 0])
        distance = int(ordered[(len(ordered) - 1) // 2])
        first = bisect_left(offsets, begin - distance)
        again = bisect_left(offsets, begin)
        last = bisect_left(offsets, end) - 1
        if again > last:
            continue
        unfinished = max(offsets[last] + len(words[last]) - end, 0)
        start, repeat, final = places[[before[first], before[again], before[last + 1] - 1]].tolist()
        stop = final + 1 - unfinished
        period = round(distance * (stop - start) / (end - offsets[first]))
        yield NearRepeat(start, repeat, stop, max(period, 1))


def recurrence_distances(skeleton: str, window: int) -> NDArray[np.int64]:
    """For each phrase of `skeleton`, how far back it last occurred; 0 if not within `window`.

    Phrases are compared by a fixed 48-bit hash, and sorted in overlapping blocks of bounded size.
    """
    codes = _code_points(skeleton)
    distances = np.zeros(max(len(codes) - PHRASE + 1, 0), dtype=np.int64)
    for block in range(0, len(distances), _BLOCK - window):
        start = max(block - window, 0)
        hashes = np.correlate(
            codes[start : start + _BLOCK + PHRASE - 1].astype(np.uint64), _HASH_WEIGHTS
        )
        # With its position in the low bits, a phrase sorts right after its last occurrence.
        keys = np.sort(hashes // _BLOCK * _BLOCK + np.arange(len(hashes), dtype=np.uint64))
        positions = (keys % _BLOCK).astype(np.int64) + start
        gaps = positions[1:] - positions[:-1]
        again = (keys[1:] ^ keys[:-1] < _BLOCK) & (gaps <= window) & (positions[1:] >= block)
        distances[positions[1:][again]] = gaps[again]
    return distances


def repeated_stretches(distances: NDArray[np.int64], min_score: int) -> Iterator[tuple[int, int]]:
    """Best-scoring stretches of the skeleton, by the drop-off rule of sequence alignment."""
    start = covered = best_end = score = best = 0
    for begin, end in _repeated_spans(distances):
        score -= NOVELTY_COST * (begin - covered)
        if score <= 0 or best - score > MAX_DROP:
            if best >= min_score:
                yield start, best_end
            start, score, best = begin, 0, 0
        score, covered = score + end - begin, end
        if score > best:
            best, best_end = score, end
    if best >= min_score:
        yield start, best_end


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def _repeated_spans(distances: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """The union of the phrases that occurred before."""
    starts = distances.nonzero()[0]
    if starts.size:
        breaks = (starts[1:] - starts[:-1] > PHRASE).nonzero()[0]
        begins = [int(starts[0]), *starts[breaks + 1].tolist()]
        ends = [*(starts[breaks] + PHRASE).tolist(), int(starts[-1]) + PHRASE]
        yield from zip(begins, ends, strict=True)


def _mask_counters(words: list[str]) -> list[str]:
    """Numbers that count up become "#": a list's numbering is not new content, but its data is."""
    recent: deque[int] = deque(maxlen=_COUNTER_MEMORY)
    masked = words.copy()
    for index, word in enumerate(words):
        # Only digits sort before the colon.
        if word < ":" and len(word) < 10:
            number = int(word)
            if number - 1 in recent:
                masked[index] = "#"
            recent.append(number)
    return masked
