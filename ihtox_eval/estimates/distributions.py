"""The tails of Student's t and of the binomial distribution.

They come from mpmath, since scipy would be more than a third of the slim install.
"""

import functools
import math

import mpmath

from ihtox_eval.estimates.intervals import ALPHA, Z95

_FAR_OUT = 38.0  # a normal tail beyond this is below the smallest float


def student_p_value(t: float, degrees: float) -> float:
    """The chance of a t that lies at least this far from 0, on either side."""
    if degrees * math.log1p(t * t / degrees) > _FAR_OUT**2:
        return 0.0
    with mpmath.workdps(30):  # or a small t would be lost beside many degrees
        x = mpmath.mpf(degrees) / (degrees + mpmath.mpf(t) ** 2)
        return float(mpmath.betainc(degrees / 2, 0.5, 0, x, regularized=True))


@functools.lru_cache(maxsize=1024)
def student_critical(degrees: float) -> float:
    """The t whose two-sided p-value is ALPHA."""
    # By Newton's method, since bisection would take 40 of mpmath's slow p-values.
    peak = 1 / (math.sqrt(degrees) * float(mpmath.beta(degrees / 2, 0.5)))
    t, step = Z95, math.inf
    while abs(step) > 1e-7:  # the error is about the square of the last step
        density = peak * math.exp(-(degrees + 1) / 2 * math.log1p(t * t / degrees))
        step = (student_p_value(t, degrees) - ALPHA) / (2 * density)
        t += step
    return t


def sign_test_tail(more: float, fewer: float) -> float:
    """The chance of `more` heads or above in `more + fewer` fair tosses. Fractions are allowed."""
    # The incomplete beta function at 1/2, by DLMF 8.17.8. Its terms are all positive, whereas
    # those that mpmath.betainc sums cancel each other for large counts.
    a, b = more, fewer + 1
    series = mpmath.hyper([a + b, 1], [a + 1], 0.5, maxterms=10**6)
    with mpmath.workdps(30):
        return float(mpmath.mpf(0.5) ** (a + b) / (a * mpmath.beta(a, b)) * series)
