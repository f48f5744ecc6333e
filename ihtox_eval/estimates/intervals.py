"""What all estimates share: the confidence level, intervals, and Holm's correction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

ALPHA = 0.05
Z95 = NormalDist().inv_cdf(1 - ALPHA / 2)
ROUNDING = 1e-9
"""Differences below this come from floating point, not from the model."""

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None  # None with too few documents
    n: int

    def within(self, lowest: float, highest: float = math.inf) -> "Estimate":
        """The same, for a quantity that cannot leave this range."""
        if self.interval is None:
            return self
        low, high = self.interval
        return Estimate(self.value, (max(low, lowest), min(high, highest)), self.n)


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
