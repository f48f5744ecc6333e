"""The decay rate of Table 1 in arXiv:2505.13514, which the paper names and does not define."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FASTEST = 5.0  # at this rate under 1% is left after a step, and faster ones look the same
_FEWEST_STEPS = 4
_SLOWEST = 1e-5


class Decay(NamedTuple):
    rate: float  # per step; below 0 the entropy grows
    r2: float  # the share of the variance that the curve explains


def fit_decay(entropy: Sequence[float]) -> Decay | None:
    """The least-squares fit of A·exp(−rate·t). None for too few steps, or a constant entropy.

    A line through the logarithms would be ruled by the many steps whose entropy is next to nothing.
    """
    values = np.array(entropy, dtype=np.float64)
    if len(values) < _FEWEST_STEPS or values.min() == values.max():
        return None
    # The error can have several minima, so the search starts on a grid over all rates.
    sizes = np.geomspace(_SLOWEST, FASTEST, 128)
    rates = np.concatenate([-sizes[::-1], sizes])
    for _ in range(6):
        best = int(_errors(values, rates).argmin())
        rate = rates[best : best + 1]
        rates = np.linspace(rates[max(best - 1, 0)], rates[min(best + 1, len(rates) - 1)], 17)
    return Decay(float(rate[0]), float(1 - _errors(values, rate)[0] / values.var()))


def _errors(values: NDArray[np.float64], rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean squared error at each rate, with the best A for it."""
    exponents = -rates[:, None] * np.arange(len(values))
    curves = np.exp(exponents - exponents.max(1, keepdims=True))  # growth would overflow
    heights = curves @ values / (curves**2).sum(1)
    return np.asarray(((heights[:, None] * curves - values) ** 2).mean(1))
