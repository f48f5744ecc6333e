"""Estimates with their uncertainty: intervals, p-values and Holm's correction.

Each class answers the same questions, and `grown` says what it would answer with more documents.
Only scipy.special is imported, since scipy.stats alone takes a second to load.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from scipy import special

from ihtox_eval.results.stats.aggregations import Floats
from ihtox_eval.shares import wilson_interval

ALPHA = 0.05
Z95 = float(special.ndtri(1 - ALPHA / 2))
ROUNDING = 1e-9
"""Differences below this come from floating point, not from the model."""


@dataclass(frozen=True)
class Flips:
    """The change of a pass rate on the same documents.

    The test is McNemar's exact one. The interval is the score interval of Tango (1998), which has
    a width when no document changed.
    """

    gained: float
    lost: float
    total: float

    @property
    def estimate(self) -> float:
        return (self.gained - self.lost) / self.total

    def bounds(self) -> tuple[float, float]:
        return (
            boundary(self._is_plausible, self.estimate, -1.0),
            boundary(self._is_plausible, self.estimate, 1.0),
        )

    def p_value(self) -> float:
        fewer, more = sorted((self.gained, self.lost))
        # The binomial tail as a beta function, which also takes the fractions that `grown` makes.
        return min(2 * float(special.betainc(more, fewer + 1, 0.5)), 1.0) if more else 1.0

    def grown(self, factor: float) -> Self:
        return type(self)(self.gained * factor, self.lost * factor, self.total * factor)

    def _is_plausible(self, change: float) -> bool:
        n, net = self.total, self.gained - self.lost
        linear = (2 * n - net) * change - self.gained - self.lost
        root = math.sqrt(max(linear**2 + 8 * n * self.lost * change * (1 - change), 0.0))
        likeliest_loss_rate = (root - linear) / (4 * n)
        variance = n * (2 * likeliest_loss_rate + change * (1 - change))
        return (net - n * change) ** 2 <= Z95**2 * variance


@dataclass(frozen=True, eq=False)
class Sample:
    """Independent documents, or clusters of them, whose weighted mean is an estimate."""

    values: Floats
    shares: Floats
    """Their weights, which add up to 1."""

    @cached_property
    def leverages(self) -> Floats:
        """What each squared deviation adds to the jackknife's variance of the mean."""
        return (self.shares / (1 - self.shares)) ** 2 * (1 - 1 / len(self.shares))

    @cached_property
    def evenness(self) -> float:
        """1 if all weigh the same, and less the more they differ."""
        return 1 / (len(self.shares) * float(self.shares @ self.shares))

    def stderr(self, deviations: Floats) -> float:
        """The standard error, were the values to deviate from their mean by these amounts."""
        return math.sqrt(self.leverages @ deviations**2)


@dataclass(frozen=True)
class Spread:
    """Any other estimate, with Student's t-test and interval."""

    estimate: float
    stderr: float
    size: float
    """The number of independent documents or clusters: the degrees of freedom, plus one."""
    collapse: float = 0.0
    """How far a document unlike all those seen may lie from them."""
    sample: Sample | None = None

    @property
    def critical(self) -> float:
        """The number of standard errors on each side of the 95% interval."""
        return float(special.stdtrit(max(self.size - 1, 1), 1 - ALPHA / 2))

    @property
    def effective_size(self) -> float:
        """Kish's: a few long documents count for less than as many even ones."""
        return self.size * self.sample.evenness if self.sample else self.size

    @property
    def unseen(self) -> float:
        """How far documents that collapse could move the estimate, though none was drawn.

        Their share is at most z²/(n + z²), Wilson's bound for none in n.
        """
        return self.collapse * Z95**2 / (self.effective_size + Z95**2)

    def bounds(self) -> tuple[float, float]:
        """Where nothing moved, or there is one document, the margin comes from `unseen`."""
        margin = self.critical * self.stderr
        if self.size <= 1 or max(abs(self.estimate), self.stderr) < ROUNDING:
            margin = self.unseen + (abs(self.estimate) if self.size <= 1 else 0.0)
        return self.estimate - margin, self.estimate + margin

    def bounds_within(self, lowest: float, highest: float) -> tuple[float, float]:
        """For one run's mean of scores that have this range, which the interval never leaves.

        It is Wilson's interval for as many yes-or-no trials as would have this standard error, in
        the manner of Korn and Graubard (1998). If all documents agree, those not seen may lie
        at either end of the range.
        """
        width = highest - lowest
        share = min(max((self.estimate - lowest) / width, 0.0), 1.0)
        if self.stderr < ROUNDING or share in (0, 1):
            unseen = Z95**2 / (self.effective_size + Z95**2)
            low, high = share - unseen * share, share + unseen * (1 - share)
        else:
            trials = share * (1 - share) * (width * Z95 / (self.critical * self.stderr)) ** 2
            low, high = wilson_interval(share * trials, trials)
        return lowest + width * max(low, 0.0), lowest + width * min(high, 1.0)

    def p_value(self) -> float:
        if self.size <= 1 or abs(self.estimate) < ROUNDING:
            return 1.0
        t = abs(self.estimate) / self.stderr if self.stderr else math.inf
        return 2 * float(special.stdtr(max(self.size - 1, 1), -t))

    def grown(self, factor: float) -> Self:
        return replace(self, stderr=self.stderr / math.sqrt(factor), size=self.size * factor)


def welch(before: Spread, after: Spread) -> Spread:
    """The change between two independent estimates, with Welch's degrees of freedom."""
    estimate, stderr = after.estimate - before.estimate, math.hypot(before.stderr, after.stderr)
    size = min(before.size, after.size)
    if stderr and size > 1:
        size = 1 + 1 / sum((s.stderr / stderr) ** 4 / (s.size - 1) for s in (before, after))
    # The two sides together have more degrees of freedom, but no more chances to see a collapse.
    scale = (size + Z95**2) / (min(before.size, after.size) + Z95**2)
    return Spread(estimate, stderr, size, before.collapse * scale)


def paired_ratio_interval(top: int, bottom: int, both: int, *, total: int) -> tuple[float, float]:
    """For the ratio of two counts on the same documents, of which `both` are in each.

    It combines their Wilson intervals (MOVER; Donner and Zou, 2012), so it has a width at 0 too.
    """
    p, q = top / total, bottom / total
    spread = math.sqrt(p * (1 - p) * q * (1 - q))
    covariance = both / total - p * q
    # Newcombe's (1998) correction: runs that agree on every document may still differ on others.
    covariance = min(covariance, max(covariance - 0.5 / total, 0.0))
    correlation = covariance / spread if spread else 0.0
    (p_low, p_high), (q_low, q_high) = wilson_interval(top, total), wilson_interval(bottom, total)

    def is_plausible(ratio: float) -> bool:
        gap = p - ratio * q
        a, b = (p - p_low, q_high - q) if gap > 0 else (p_high - p, q - q_low)
        return gap**2 <= a**2 + (ratio * b) ** 2 - 2 * correlation * a * ratio * b

    return boundary(is_plausible, p / q, 0.0), boundary(is_plausible, p / q, 2 * p_high / q_low)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values by Holm's step-down method (1979), in the order given."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(highest, 1.0)
    return adjusted


def boundary(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The last point on the way from `inside` to `outside` at which `holds`, by bisection."""
    for _ in range(40):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
