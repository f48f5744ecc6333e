"""Arithmetic on shares of a whole, light enough for every command to import."""

import math
from fractions import Fraction
from statistics import NormalDist


def count_of(total: int, percent: float) -> int:
    """`percent` of `total`, rounded up. In floats, 7% of 100 would round up to 8."""
    return math.ceil(Fraction(str(percent)) * total / 100)


def wilson_interval(count: float, total: float) -> tuple[float, float]:
    """Wilson's 95% score interval, which stays honest at rates near 0 and 1."""
    # scipy has it too, but takes longer to import than a small log takes to scan.
    z = NormalDist().inv_cdf(0.975)
    centre = (count + z * z / 2) / (total + z * z)
    half = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    return (centre - half if count else 0.0, centre + half if count < total else 1.0)
