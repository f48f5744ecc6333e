"""The loop detector: a function of the text alone, for any language, in linear time.

Every rate that this package reports rests on the thresholds here, in `near_repeats` and in
`skeleton`. A change to them makes old and new results incomparable: raise the version of each task
that uses them.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, NamedTuple

from ihtox_eval.text.near_repeats import NearRepeat, near_repeats
from ihtox_eval.text.periods import Stretch, final_runs, smallest_period, triple_runs
from ihtox_eval.text.skeleton import WIDE

MAX_PERIOD = 10_000
# The least width of a loop, as (inside the text, at its end). One that reaches the end was
# probably cut off by the token budget, so it needs less. Wide characters count twice.
MIN_WORDS_WIDTH = (150, 100)
# Rules, padding and arrays of zeros are ordinary text for much longer than repeated words are.
MIN_LAYOUT_WIDTH = (500, 200)
MIN_NEAR_SCORE = 120
# A near-repeat that was cut off before its third copy must have repeated this many characters.
MIN_SECOND_COPY = 200
# The cut may fall in the part that varies, up to this far after the last repeated phrase.
END_SLACK = 40

_WIDE = re.compile(f"[{WIDE}]")
_LETTER_OR_EMOJI = re.compile("[^\\W\\d_]|[\U0001f000-\U0001faff]")
# Thai, Lao, Burmese and Khmer are written without spaces too.
_UNSPACED = f"{WIDE}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# A budget can end in the middle of a character, which decodes as U+FFFD.
_TRAILING = " \t\r\n\ufffd"


@dataclass(frozen=True)
class LoopAnalysis:
    """A text's worst loop, if it has one, and how repetitive it is as a whole."""

    kind: Literal["none", "exact", "near"]
    onset: int | None
    """Where the first copy starts: text[onset:end] is the loop."""
    end: int | None
    period: int | None
    """The characters in one copy; a typical value for a near-repeat."""
    repeats: float
    """(end - onset) / period; 0 without a loop."""
    wasted_share: float
    """The share of the characters that lie in any loop of either kind, after its first copy."""
    seq_rep_4: float
    """The share of word 4-grams that are duplicates (Welleck et al., arXiv:1908.04319)."""
    compression_ratio: float
    """UTF-8 bytes over zlib-compressed bytes."""


_NO_LOOP = LoopAnalysis("none", None, None, None, 0.0, 0.0, 0.0, 0.0)


class _Loop(NamedTuple):
    kind: Literal["exact", "near"]
    start: int
    again: int
    end: int
    period: int


def analyze(text: str) -> LoopAnalysis:
    """Find the loop that wastes the most; an exact loop goes before any near-repeat."""
    return with_measures(find_loop(text), text)


def with_measures(found: LoopAnalysis, text: str) -> LoopAnalysis:
    """Fill in the two measures of the whole text, which `find_loop` leaves at 0."""
    data = text.encode("utf-8", "surrogatepass")
    ratio = len(data) / len(zlib.compress(data))
    return replace(found, seq_rep_4=_seq_rep_4(text), compression_ratio=ratio)


def find_loop(text: str) -> LoopAnalysis:
    """`analyze` without `seq_rep_4` and `compression_ratio`, which take much of its time."""
    return find_loops([text])[0]


def find_loops(texts: Sequence[str]) -> list[LoopAnalysis]:
    """`find_loop` for each text. On short texts it is many times as fast as a call for each."""
    near = near_repeats(texts, MIN_NEAR_SCORE, MAX_PERIOD)
    return list(map(_worst_loop, texts, _runs_inside(texts), near))


def _worst_loop(text: str, runs: list[Stretch], near: list[NearRepeat]) -> LoopAnalysis:
    stop = len(text.rstrip(_TRAILING))
    loops = [*_verbatim_loops(text, stop, runs), *_near_loops(text, stop, near)]
    if not loops:
        return _NO_LOOP
    kind, start, _, end, period = max(
        loops, key=lambda loop: (loop.kind == "exact", loop.end - loop.again, -loop.start)
    )
    repeats, wasted = (end - start) / period, _wasted(loops) / len(text)
    return LoopAnalysis(kind, start, end, period, repeats, wasted, 0.0, 0.0)


def first_loop(text: str) -> tuple[int, int] | None:
    """The start and end of the first copy of the first exact loop or near-repeat."""
    copy = None
    # The detector reports the worst loop, so an earlier one may be left.
    while (found := analyze(text)).onset is not None and found.period is not None:
        copy = found.onset, min(found.onset + found.period, len(text) - 1)
        text = text[: copy[1]]
    return copy


def cut_at_first_loop(text: str) -> str:
    copy = first_loop(text)
    return text[: copy[1]] if copy else text


def failure(text: str, baseline: str) -> str | None:
    """How an output fails, if it does: "exact", "near", or "early".

    Stopping before the baseline's loop began avoids that loop, but is no cure.
    """
    if (kind := analyze(text).kind) != "none":
        return kind
    copy = first_loop(baseline)
    return "early" if copy and len(text) < copy[0] else None


def _runs_inside(texts: Sequence[str]) -> list[list[Stretch]]:
    """Search all texts as one, and give each its own part of every run."""
    least, offsets = MIN_WORDS_WIDTH[0] // 2, list(accumulate(map(len, texts), initial=0))
    found: list[list[Stretch]] = [[] for _ in texts]
    longest = max(map(len, texts), default=0)
    for run in triple_runs("".join(texts), least, min(longest // 3, MAX_PERIOD)):
        for index in range(bisect_right(offsets, run.start) - 1, bisect_left(offsets, run.end)):
            start = max(run.start - offsets[index], 0)
            end = min(run.end - offsets[index], len(texts[index]))
            if end - start >= max(least, 3 * run.period):
                found[index].append(Stretch(start, end, run.period))
    return found


def _verbatim_loops(text: str, stop: int, inside: list[Stretch]) -> Iterator[_Loop]:
    at_end = final_runs(text, stop, MIN_WORDS_WIDTH[1] // 2, MAX_PERIOD)
    for start, end, period in sorted({*inside, *at_end}):
        if _wide_enough(text[start:end], end >= stop):
            kind: Literal["exact", "near"] = (
                "near" if _varies_in_case(text[start : start + period]) else "exact"
            )
            yield _Loop(kind, start, start + period, end, period)


def _near_loops(text: str, stop: int, repeats: list[NearRepeat]) -> Iterator[_Loop]:
    # A finished answer may end by restating something. One that stops in mid-sentence was cut.
    cut_off = text[stop - 1 : stop].isalnum() or text.endswith(",", 0, stop)
    for start, again, end, period in repeats:
        at_end = stop - end < min(period, END_SLACK)
        copies = (end - start) / period
        enough = (
            copies >= 3
            or (at_end and copies > 2)
            or (at_end and cut_off and copies >= 1.5 and end - again >= MIN_SECOND_COPY)
        )
        if enough and _wide_enough(text[again:end], at_end):
            yield _Loop("near", start, again, end, period)
    # Constrained JSON decoding can run away into white space that has no words and no period.
    if len(text) - stop >= MIN_LAYOUT_WIDTH[1]:
        yield _Loop("near", stop, stop + 1, len(text), 1)


def _wide_enough(stretch: str, at_end: bool) -> bool:
    if len(stretch) >= MIN_LAYOUT_WIDTH[at_end]:
        return True
    least = MIN_WORDS_WIDTH if _LETTER_OR_EMOJI.search(stretch) else MIN_LAYOUT_WIDTH
    return len(stretch) + len(_WIDE.findall(stretch)) >= least[at_end]


def _varies_in_case(unit: str) -> bool:
    """Whether `unit` is one phrase said in several ways, as in: Okay. okay, OKAY!"""
    letters = "".join(filter(str.isalnum, unit))
    folded = letters.casefold()
    return smallest_period(folded) < len(folded) and smallest_period(letters) == len(letters)


def _wasted(loops: list[_Loop]) -> int:
    total = reached = 0
    for loop in sorted(loops, key=lambda loop: loop.again):
        total += max(loop.end - max(loop.again, reached), 0)
        reached = max(reached, loop.end)
    return total


def _seq_rep_4(text: str) -> float:
    words = text.split() if text.isascii() else _WORD.findall(text)
    if len(words) < 4:
        return 0.0
    distinct = set(zip(words, words[1:], words[2:], words[3:], strict=False))
    return 1 - len(distinct) / (len(words) - 3)
