"""Trying the rules on the end of one text, and sparing healthy text the slow ones."""

import re
import string
from collections.abc import Callable, Iterator
from enum import IntEnum
from math import inf
from typing import NamedTuple

from ihtox_eval.text.watching.enumerations import (
    LONGEST_LEVEL,
    endless_nesting,
    enumeration,
    sentence_frame,
)
from ihtox_eval.text.watching.evidence import Evidence, Finding
from ihtox_eval.text.watching.exact import MAX_PERIOD, exact_loop
from ihtox_eval.text.watching.novelty import FINISHED
from ihtox_eval.text.watching.numbered import rising_numbers
from ihtox_eval.text.watching.repeats import growing_loop, near_repeat

# The last characters, in which the rules look for a loop.
WINDOW = 12_000
GROWING_WINDOWS = (192_000, 48_000, 12_000, 3000, 750)
"""The first is too slow for a stream, so only a final verdict tries it."""
LONG_WINDOW = 5 * MAX_PERIOD

_Rule = Callable[[str, Evidence], Finding | None]
_ROUND_END = re.compile(r"\s[1-9]\d?00\.?\s*$")
_FAR_INDENTED = "\n" + " " * 20
_IGNORED = (string.digits + string.whitespace + "-.!?*").encode()
_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


class Depth(IntEnum):
    """How hard `find` looks. Each takes longer than the one before, and includes it."""

    EXACT = 0
    INEXACT = 1
    LONG = 2
    """Also for loops whose copies are long, or grow."""
    WHOLE = 3
    """A loop is followed back to its start, however far that is."""


class _Screen(NamedTuple):
    """A quick estimate of novelty: do samples from the end of a text occur in it often?"""

    size: int
    times: int
    samples: int
    may_miss: int

    def passes(self, letters: bytes, span: int) -> bool:
        """The samples are spread over the last `span` letters."""
        misses, stride = 0, max(span // self.samples, 1)
        for end in range(len(letters), 0, -stride)[: self.samples]:
            misses += letters.count(letters[max(end - self.size, 0) : end]) < self.times
            if misses > self.may_miss:
                return False
        return True


_REPEATED = _Screen(size=12, times=3, samples=8, may_miss=2)
_REPEATED_IF_SHORT = _REPEATED._replace(times=2)  # a short reply has no room for a third copy
_GROWING = _Screen(size=20, times=3, samples=12, may_miss=4)
_PATTERN = _Screen(size=6, times=4, samples=12, may_miss=4)
_FRAME = _Screen(size=4, times=12, samples=8, may_miss=6)


def window_for(evidence: Evidence) -> int:
    """A patient watcher may need more than the usual window."""
    return max(WINDOW, int(2 * evidence.near.width))


def find(text: str, evidence: Evidence, depth: Depth = Depth.WHOLE) -> Finding | None:
    """The loop that `text` ends in."""
    if 2 * len(text) < evidence.words.width:  # no rule needs less, and wide characters count twice
        return None
    found = exact_loop(text, evidence)
    if found and len(text) - found.start < min(len(text), WINDOW) / 2:
        # A few exact copies may be just the end of a much longer near-repeat.
        longer = _follow(near_repeat, text, evidence, window_for(evidence), depth)
        if longer and len(text) - longer.start > 2 * (len(text) - found.start):
            return longer
    if found or depth is Depth.EXACT:
        return found
    for rule, window in _worth_trying(text, evidence, depth):
        if found := _follow(rule, text, evidence, window, depth):
            # A count that ends on a round hundred has most likely reached its goal.
            has_arrived = evidence.may_have_recovered and _ROUND_END.search(text[-12:])
            return None if has_arrived and found.kind == "enumeration" else found
    return None


def _follow(
    rule: _Rule, text: str, evidence: Evidence, window: int, depth: Depth
) -> Finding | None:
    found = None
    while further := rule(text[-window:], evidence):
        found = further._replace(start=further.start + max(len(text) - window, 0))
        if depth < Depth.WHOLE or window >= len(text) or further.start > window // 4:
            break
        window *= 4
    return found


def _worth_trying(text: str, evidence: Evidence, depth: Depth) -> Iterator[tuple[_Rule, int]]:
    """The rules for inexact loops whose screens `text` passes, each with its window."""
    if 2 * len(text) < evidence.rising.width:  # wide characters count twice
        return
    letters, window = _letters(text[-WINDOW:]), window_for(evidence)
    screen = _REPEATED_IF_SHORT if len(text) < 2000 else _REPEATED
    if is_repeated := screen.passes(letters, min(len(letters) // 3, 96)):
        yield from ((rule, window) for rule in (rising_numbers, near_repeat, enumeration))
    may_be_cut = not (evidence.may_have_recovered and FINISHED.search(text[-16:]))
    if depth >= Depth.LONG:
        is_possible = may_be_cut and not is_repeated and len(text) >= evidence.enumeration.width
        if is_possible and _PATTERN.passes(letters[-2000:], 700):
            yield enumeration, window
        if size := _growing_window(text, letters, evidence, depth):
            yield growing_loop, size
    if len(text) >= evidence.frame.width and _FRAME.passes(letters[-1000:], 104):
        yield sentence_frame, window
    if may_be_cut and _is_deep(text, letters, evidence.nesting.copies):
        yield endless_nesting, window


def _is_deep(text: str, letters: bytes, levels: float) -> bool:
    """Whether it has many brackets open, or ends far indented."""
    count = letters.count
    is_open = max(count(b"{") - count(b"}"), count(b"[") - count(b"]")) >= levels
    return is_open or (levels < inf and _FAR_INDENTED in text[-LONGEST_LEVEL:])


def _growing_window(text: str, letters: bytes, evidence: Evidence, depth: Depth) -> int:
    """The largest window that seems stale, or 0. `letters` are those of the usual window."""
    for window in GROWING_WINDOWS[depth < Depth.WHOLE :]:
        if min(window, len(text)) >= evidence.growing.width and 4 * len(text) > window:
            if window < WINDOW:
                own = _letters(text[-window:])
            else:
                own = _letters(text[-window:-WINDOW]) + letters
            if _GROWING.passes(own, len(own) // 4):
                return window
    return 0


def _letters(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass").translate(_LOWER_CASE, _IGNORED)
