"""Finding stretches of text that repeat character for character, in linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Stretch(NamedTuple):
    """text[start:end] has this smallest period, and cannot be extended at either side."""

    start: int
    end: int
    period: int


def triple_runs(text: str, min_length: int, max_period: int) -> Iterator[Stretch]:
    """Every run of at least three copies and `min_length` characters, once.

    Periods are searched in bands. A probe as long as the band's longest period that lies in a run
    recurs first exactly one period later, and the probes stand close enough that every run holds
    one with its recurrence. Each band costs one pass, and `max_period` fixes their number.
    """
    low, screened, nearest = 1, 0, 0
    while low <= min(max_period, len(text) // 3):
        high = min(max(low * 3 // 2, min_length // 3), max_period)
        if high > screened:
            screened = 3 * high
            nearest = _nearest_recurrence(text, max(low, min_length // 3), screened)
        stride = max(min_length - 2 * high, 2 * low - high, 1)
        for run in _band(text, low, high, stride) if nearest <= high else ():
            if run.end - run.start >= max(min_length, 3 * run.period):
                yield run
        low = high + 1


def final_runs(text: str, stop: int, min_length: int, max_period: int) -> Iterator[Stretch]:
    """Every run that has begun its third copy and has `min_length` characters by `stop`."""
    size = (min_length + 1) // 2
    probe = text[max(stop - size, 0) : stop]
    first = max(stop - size - max_period, 0)
    period = 0
    while stop >= min_length and (at := text.rfind(probe, first, max(stop - period - 1, 0))) >= 0:
        period = stop - size - at
        if 2 * period >= stop or not text.endswith(text[stop - period : stop], 0, stop - period):
            continue
        run = _extend(text, stop - 2 * period, period)
        if stop - run.start >= max(min_length, 2 * period + 1):
            yield run
        # A longer period that fits twice here is a multiple of this one (Fine and Wilf's theorem).
        period = stop - run.start - period


def smallest_period(unit: str) -> int:
    """The length of the shortest text of which `unit` is a whole number of copies."""
    return (unit + unit).find(unit, 1)


def _nearest_recurrence(text: str, size: int, reach: int) -> int:
    """A lower bound on the period of any run that repeats `2 * size` characters; at most reach + 1.

    Such a run holds a whole block of `size` characters that recurs. Most text has none, so this one
    pass spares it several bands.
    """
    nearest = reach + 1
    for at in range(0, len(text) - size, size):
        again = text.find(text[at : at + size], at + 1, at + nearest - 1 + size)
        if again >= 0:
            nearest = again - at
    return nearest


def _band(text: str, low: int, high: int, stride: int) -> Iterator[Stretch]:
    at, last = 0, len(text) - high - low
    while at <= last:
        period = text.find(text[at : at + high], at + 1, at + 2 * high) - at
        if period >= low:
            run = _extend(text, at, period)
            yield run
            at = max(at, run.end - high - period)
        at += stride


def _extend(text: str, at: int, period: int) -> Stretch:
    before = _agreement(text, at, period, -1, at)
    after = _agreement(text, at, period, 1, len(text) - at - period)
    return Stretch(at - before, at + period + after, period)


def _agreement(text: str, at: int, period: int, direction: int, room: int) -> int:
    """How far from `at` the text equals itself one period on. Galloping keeps the work in C."""
    agreed, step = 0, 64
    while step := min(step, room - agreed):
        start = at + agreed if direction > 0 else at - agreed - step
        if text.startswith(text[start : start + step], start + period):
            agreed, step = agreed + step, step * 2
        else:
            room, step = agreed + step - 1, step // 2
    return agreed


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the common prefix of two sequences."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
