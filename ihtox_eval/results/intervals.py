"""Estimates with their uncertainty: intervals, p-values and Holm's correction.

Each class answers the same questions, and `grown` says what it would answer with more documents.
Only scipy.special is imported, since scipy.stats alone takes a second to load.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from scipy import special

from ihtox_eval.shares import wilson_interval

ALPHA = 0.05
Z95 = float(special.ndtri(1 - ALPHA / 2))
_LARGEST_Z = 12.0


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


@dataclass(frozen=True)
class Spread:
    """Any other estimate: Student's t around a standard error, widened for what was not seen.

    A standard error knows only the documents at hand, and is zero when they all agree. Yet a share
    z²/(n + z²) of documents (Wilson's bound for none in n) may be unlike any of them. Each margin
    adds, in quadrature, how far that share would move the estimate from `reach` away.
    """

    estimate: float
    stderr: float
    units: float
    """The number of independent documents or clusters."""
    reach_below: float
    reach_above: float

    def bounds(self) -> tuple[float, float]:
        return (
            self.estimate - self._margin(Z95, self.reach_below),
            self.estimate + self._margin(Z95, self.reach_above),
        )

    def p_value(self) -> float:
        """The level at which the interval just reaches zero."""
        reach = self.reach_below if self.estimate > 0 else self.reach_above
        z = boundary(lambda z: self._margin(z, reach) < abs(self.estimate), 0.0, _LARGEST_Z)
        return 2 * float(special.ndtr(-z))

    def grown(self, factor: float) -> Self:
        return replace(self, stderr=self.stderr / math.sqrt(factor), units=self.units * factor)

    def _margin(self, z: float, reach: float) -> float:
        t = -float(special.stdtrit(max(self.units - 1, 1), special.ndtr(-z)))
        return math.hypot(t * self.stderr, reach * z**2 / (self.units + z**2))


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
