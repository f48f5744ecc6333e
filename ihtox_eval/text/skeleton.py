"""The skeleton of a text: its words in lower case, one space apart, with list numbers masked.

Near-repeats are searched in it, so that case, punctuation and numbering make no difference. Many
texts are handled at once, since on a short one numpy's calls would take longer than their work.
"""

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ihtox_eval.text.periods import code_points

# CJK, Hangul and emoji: one of these says about as much as two letters, and needs no spaces.
WIDE = "\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f\U0001f000-\U0003ffff"

Indices = NDArray[np.int64]

_IS_WIDE = re.compile(f"[{WIDE}]")
_COUNTER_MEMORY = 4  # a counter is one more than one of so many numbers before it
_COUNTER_DIGITS = 9
# A folded character is a code point, and above its 21 bits one of these kinds.
_KIND_SHIFT = 21
_SPACE, _DIGIT, _LETTER, _WIDE = 1, 2, 3, 4
_FOLDED = np.zeros(sys.maxunicode + 1, dtype=np.uint32)  # filled in as characters are met


@dataclass(frozen=True)
class Skeletons:
    """The skeletons of several texts, end to end. A space follows every word."""

    characters: NDArray[np.uint32]
    offsets: Indices
    """Where each word starts in `characters`, and then the length of that."""
    starts: Indices
    """Where each word starts in the texts, were they joined with one character between them."""
    ends: Indices
    text_starts: Indices
    """The same for each text, and for one more after the last."""
    text_offsets: Indices
    """Where each of those starts in `characters`."""


def skeletons(texts: Sequence[str]) -> Skeletons:
    text_starts = np.cumsum([0, *(len(text) + 1 for text in texts)])
    folded = _fold(code_points(" ".join([*texts, ""])))
    starts, ends, kinds = _words(folded)
    numbers = ((kinds == _DIGIT) & (ends - starts <= _COUNTER_DIGITS)).nonzero()[0]
    counters = numbers[_are_counters(folded, starts[numbers], ends[numbers], text_starts)]
    widths = ends - starts + 1
    widths[counters] = 2
    offsets = np.concatenate(([0], widths.cumsum()))
    characters = folded.take(spread(starts, widths))
    characters[offsets[1:] - 1] = ord(" ")
    characters[offsets[counters]] = ord("#")
    text_offsets = offsets[starts.searchsorted(text_starts)]
    return Skeletons(characters, offsets, starts, ends, text_starts, text_offsets)


def spread(starts: Indices, lengths: Indices) -> Indices:
    """The ranges with these starts and lengths, end to end."""
    indices = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    indices += np.arange(len(indices))
    return indices


def _fold(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Lower case, with a space for all but letters, marks, digits and emoji."""
    if (folded := _FOLDED.take(codes)).all():
        return folded
    for code in set(codes[folded == 0].tolist()):
        is_kept = unicodedata.category(chr(code))[0] in "LMN" or 0x1F000 <= code <= 0x1FAFF
        # Always one character, so that positions still point into the original.
        character = chr(code).casefold()[0] if is_kept else " "
        _FOLDED[code] = _kind(character) << _KIND_SHIFT | ord(character)
    return _FOLDED.take(codes)


def _kind(character: str) -> int:
    if character == " ":
        return _SPACE
    if "0" <= character <= "9":
        return _DIGIT
    return _WIDE if _IS_WIDE.match(character) else _LETTER


def _words(folded: NDArray[np.uint32]) -> tuple[Indices, Indices, NDArray[np.uint8]]:
    """The starts, ends and kinds of the runs of digits and of letters, and each wide character."""
    kinds = (folded >> _KIND_SHIFT).astype(np.uint8)
    is_edge = kinds == _WIDE
    is_edge[1:] |= kinds[1:] != kinds[:-1]
    is_edge[:1] = True
    edges = is_edge.nonzero()[0]
    kinds = kinds.take(edges)
    words = (kinds != _SPACE).nonzero()[0]
    return edges.take(words), edges.take(words + 1), kinds.take(words)


def _are_counters(
    folded: NDArray[np.uint32], starts: Indices, ends: Indices, text_starts: Indices
) -> NDArray[np.bool_]:
    """Which of these numbers count up: a list's numbering is not new content, but its data is."""
    # Numbers of different texts are set far apart.
    values = text_starts.searchsorted(starts, "right") * 10 ** (_COUNTER_DIGITS + 1)
    unread = np.arange(len(starts))
    for place in range(_COUNTER_DIGITS):
        unread = unread[ends[unread] - place > starts[unread]]
        if not len(unread):
            break
        digits = folded[ends[unread] - place - 1].astype(np.uint8) - ord("0")
        values[unread] += digits.astype(np.int64) * 10**place
    are_counters = np.zeros(len(values), dtype=np.bool_)
    for back in range(1, _COUNTER_MEMORY + 1):
        are_counters[back:] |= values[back:] == values[:-back] + 1
    return are_counters
