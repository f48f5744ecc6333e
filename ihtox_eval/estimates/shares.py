"""Shares of a whole, and their changes between two runs or logs."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from ihtox_eval.estimates.distributions import sign_test_tail
from ihtox_eval.estimates.intervals import Z95, Interval, boundary

Share = tuple[int, int]
"""A count, and what it is out of."""


def count_of(total: int, percent: float) -> int:
    """`percent` of `total`, rounded up. In floats, 7% of 100 would round up to 8."""
    return math.ceil(Fraction(str(percent)) * total / 100)


def wilson_interval(count: float, total: float) -> Interval:
    """Wilson's 95% score interval, which keeps its coverage at rates near 0 and 1."""
    centre = (count + Z95**2 / 2) / (total + Z95**2)
    half = Z95 * math.sqrt(count * (total - count) / total + Z95**2 / 4) / (total + Z95**2)
    return (centre - half if count else 0.0, centre + half if count < total else 1.0)


def newcombe_interval(before: Share, after: Share) -> Interval:
    """For the change between independent shares (Statistics in Medicine 17, 1998, method 10)."""
    old, new = before[0] / before[1], after[0] / after[1]
    (old_low, old_high), (new_low, new_high) = wilson_interval(*before), wilson_interval(*after)
    down, up = math.hypot(new - new_low, old_high - old), math.hypot(new_high - new, old - old_low)
    return new - old - down, new - old + up


@dataclass(frozen=True)
class PairedShares:
    """The change of a pass rate on the same documents.

    The test is McNemar's exact one. The interval is the score interval of Tango (1998), which has
    a width when no document changed.
    """

    gained: float
    lost: float
    total: float

    @classmethod
    def of(cls, changes: Collection[float]) -> Self:
        """From each document's score in the second run, less its score in the first."""
        gained, lost = sum(1 for c in changes if c > 0), sum(1 for c in changes if c < 0)
        return cls(gained, lost, len(changes))

    @property
    def estimate(self) -> float:
        return (self.gained - self.lost) / self.total

    def bounds(self) -> Interval:
        return (
            boundary(self._is_plausible, self.estimate, -1.0),
            boundary(self._is_plausible, self.estimate, 1.0),
        )

    def p_value(self) -> float:
        fewer, more = sorted((self.gained, self.lost))
        return min(2 * sign_test_tail(more, fewer), 1.0) if more else 1.0

    def scaled(self, factor: float) -> Self:
        """The same rates on `factor` times as many documents."""
        return type(self)(self.gained * factor, self.lost * factor, self.total * factor)

    def _is_plausible(self, change: float) -> bool:
        n, net = self.total, self.gained - self.lost
        linear = (2 * n - net) * change - self.gained - self.lost
        root = math.sqrt(max(linear**2 + 8 * n * self.lost * change * (1 - change), 0.0))
        likeliest_loss_rate = (root - linear) / (4 * n)
        variance = n * (2 * likeliest_loss_rate + change * (1 - change))
        return (net - n * change) ** 2 <= Z95**2 * variance


def paired_ratio_interval(top: int, bottom: int, both: int, *, total: int) -> Interval:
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
