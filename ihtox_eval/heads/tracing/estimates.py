"""Means and medians over documents, with 95% intervals. Steps of one text are not independent."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special

from ihtox_eval.render.display import number, span
from ihtox_eval.results.stats.intervals import ALPHA, Spread


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None with too few documents
    n: int

    def within(self, lowest: float, highest: float = math.inf) -> "Estimate":
        """The same, for a quantity that cannot leave this range."""
        if self.interval is None:
            return self
        low, high = self.interval
        return Estimate(self.value, (max(low, lowest), min(high, highest)), self.n)


def mean(values: Sequence[float], extremes: tuple[float, float] | None = None) -> Estimate:
    """With Student's interval or, for scores that lie between two `extremes`, one within those."""
    if len(values) < 2:
        return Estimate(statistics.fmean(values), None, len(values))
    spread = _spread(values, 0.0)
    interval = spread.bounds_within(*extremes) if extremes else spread.bounds()
    return Estimate(spread.estimate, interval, len(values))


def mean_change(moves: Sequence[float], width: float) -> Estimate:
    """The mean change of scores whose range has this `width`, which no change can exceed."""
    if len(moves) < 2:
        return mean(moves)
    spread = _spread(moves, width)
    return Estimate(spread.estimate, spread.bounds(), len(moves)).within(-width, width)


def _spread(values: Sequence[float], collapse: float) -> Spread:
    stderr = statistics.stdev(values) / math.sqrt(len(values))
    return Spread(statistics.fmean(values), stderr, len(values), collapse)


def median(values: Sequence[float]) -> Estimate:
    """The interval is the sign test's, which assumes no distribution and needs six documents."""
    ordered, n = sorted(values), len(values)
    rank = sum(bool(special.bdtr(k, n, 0.5) <= ALPHA / 2) for k in range(n // 2))
    interval = (ordered[rank - 1], ordered[-rank]) if rank else None
    return Estimate(statistics.median(ordered), interval, n)


def shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return "none"
    value = number(estimate.value)
    return f"{value} ({span(estimate.interval, estimate.value)})" if estimate.interval else value
