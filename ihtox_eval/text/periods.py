"""Finding stretches of text that repeat character for character, in linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Stretch(NamedTuple):
    """text[start:end] has this smallest period, and cannot be extended at either side."""

    start: int
    end: int
    period: int


def triple_runs(text: str, min_length: int, max_period: int) -> Iterator[Stretch]:
    """Every run of at least three copies and `min_length` characters, once.

    Periods are searched in bands. A probe as long as the band's longest period that lies in a run
    recurs first exactly one period later, and the probes stand close enough that every run holds
    one with its recurrence. Hashes rule out most probes beforehand. Each band costs one pass, and
    `max_period` fixes their number.
    """
    hashes, size, low = code_points(text).astype(np.uint16), 1, 1
    runs: list[Stretch] = []
    while low <= min(max_period, len(text) // 3) and min_length <= len(text):
        high = min(max(low * 3 // 2, min_length // 3), max_period)
        while step := min(size, high - size):  # until hashes[i] stands for text[i : i + high]
            hashes = hashes[:-step] * np.uint16(size * 0x9E3A % 2**16 + 1) + hashes[step:]
            size += step
        stride = max(min_length - 2 * high, 2 * low - high, 1)
        may_recur = _may_recur(hashes, low, high, stride)
        # Inside a run of a shorter period, a probe recurs too soon.
        for start, end, period in (runs := [r for r in runs if r.end - r.start > high + r.period]):
            may_recur[-(-start // stride) : (end - high - period) // stride + 1] = False
        for run in _band(text, (may_recur.nonzero()[0] * stride).tolist(), low, high):
            runs.append(run)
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


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def _may_recur(hashes: NDArray[np.uint16], low: int, high: int, stride: int) -> NDArray[np.bool_]:
    """For every `stride`th hash, whether it comes again `low` to `high` places later."""
    padded = np.concatenate((hashes, np.zeros(high, dtype=np.uint16)))
    shape, strides = (len(hashes), high + 1), padded.strides * 2
    rows = np.ndarray(shape, padded.dtype, padded, strides=strides)[::stride]
    # numpy is slow along a short axis, so narrow bands are compared column by column.
    same = np.equal(rows[:, low:], rows[:, :1], order="F" if high - low < 40 else "C")
    return np.asarray(same.any(axis=1))


def _band(text: str, probes: list[int], low: int, high: int) -> Iterator[Stretch]:
    done = -1
    for at in probes:
        if (
            at > done
            and (again := text.find(text[at : at + high], at + 1, at + 2 * high)) >= at + low
        ):
            run = _extend(text, at, again - at)
            yield run
            done = run.end - high - run.period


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
