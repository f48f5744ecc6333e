"""Means and medians over documents, with 95% intervals. Steps of one text are not independent."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special

from ihtox_eval.results.display import number, span
from ihtox_eval.results.intervals import ALPHA, Spread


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
    """Unseen documents may lie at the `extremes`; by default, as far out as the farthest seen."""
    value, n = statistics.fmean(values), len(values)
    if n < 2:
        return Estimate(value, None, n)
    farthest = max(abs(other - value) for other in values)
    low, high = extremes or (value - farthest, value + farthest)
    spread = Spread(value, statistics.stdev(values) / math.sqrt(n), n, value - low, high - value)
    return Estimate(value, spread.bounds(), n)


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
