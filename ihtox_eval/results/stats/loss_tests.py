"""The gate's two questions about a change: is a loss shown, and is one ruled out?

A plain t-test can give a greater harm a milder verdict: one document that gets
much worse raises the standard error by more than it raises the mean. So a loss counts as shown if
the test shows it for any run that is nowhere worse than this one, and as ruled out if it is ruled
out for any run that is nowhere better.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ihtox_eval.estimates.intervals import ROUNDING, boundary
from ihtox_eval.estimates.means import Sample, StudentEstimate
from ihtox_eval.results.stats.measures import Change

MOST_COINCIDENCE = 1 / 32
"""The accepted chance, over all metrics, that every document gets worse by luck alone."""
LEAST_DEVIATION = 0.1
"""In smaller samples, the least standard deviation assumed, as a share of the metric's scale."""


def loss_p_value(change: Change, tolerance: float, family: Sequence[Change]) -> float:
    """The p-value of a change, one of `family`, whose estimate is a loss beyond `tolerance`."""
    spread = change.evidence
    if not isinstance(spread, StudentEstimate) or spread.sample is None:
        return change.p_value
    losses = Sample(change.sign * spread.sample.values, spread.sample.shares)
    least = 0.0
    if _coincidence(spread.size, family) > MOST_COINCIDENCE:
        scale = 1.0 if change.relative else spread.worst_deviation
        least = LEAST_DEVIATION * scale / math.sqrt(spread.size)

    def noise(loss: float) -> float:
        return max(_least_stderr(losses, loss), least) / loss

    limit = max(_on_scale(change, tolerance), ROUNDING)
    least_noise = _minimum(noise, limit, change.sign * spread.estimate)
    # With winsorized documents of uneven weight, n - 1 degrees of freedom give false alarms.
    return StudentEstimate(1.0, least_noise, spread.effective_size).p_value()


def rules_out(change: Change, tolerance: float, growth: float = 1.0) -> bool:
    """Whether a loss beyond `tolerance` is ruled out, given `growth` times the documents.

    A standard error knows only the documents at hand, while a rare one may fail utterly. So this
    bound, unlike the published interval, adds `rare_failure_margin` to the margin, in quadrature.
    """
    if not isinstance(change.evidence, StudentEstimate):
        return max(change.losses(growth)) <= tolerance
    spread, limit = change.evidence.scaled(growth), _on_scale(change, tolerance)
    estimate, rare = change.sign * spread.estimate, spread.rare_failure_margin
    if estimate + math.hypot(spread.critical * spread.stderr, rare) <= limit:
        return True
    if spread.sample is None or growth != 1 or estimate + rare > limit:
        return False
    gains = Sample(-change.sign * spread.sample.values, spread.sample.shares)

    def bound(loss: float) -> float:
        return loss + math.hypot(spread.critical * _least_stderr(gains, -loss), rare)

    return _minimum(bound, estimate, limit) <= limit


def _on_scale(change: Change, loss: float) -> float:
    """A loss on the scale of the evidence, which for a perplexity is logarithmic."""
    return change.sign * math.log1p(change.sign * loss) if change.relative else loss


def _coincidence(size: float, family: Sequence[Change]) -> float:
    """The chance that, in some metric of `size` documents or more, all get worse by accident.

    That would count as a regression, since winsorizing could remove all their variance.
    """
    sizes = (
        c.evidence.size
        for c in family
        if isinstance(c.evidence, StudentEstimate) and c.evidence.sample
    )
    return sum(0.5**other for other in sizes if other >= size)


def _least_stderr(sample: Sample, mean: float) -> float:
    """The smallest standard error among samples with this mean and no value above `sample`'s.

    The best one cuts the highest values down, each to the mean plus `level` times its `room`.
    With equal weights, that is to winsorize them.
    """
    room = sample.shares / sample.leverages
    heights = (sample.values - mean) / room
    order = np.argsort(heights)
    steps, masses = heights[order], (sample.shares * room)[order]
    # How far the mean would lie from `mean` with the cut at each of the steps.
    offsets = np.cumsum(masses * steps) + steps * (masses.sum() - np.cumsum(masses))
    if steps[0] >= 0:
        return 0.0
    level = np.interp(0.0, offsets, steps)
    return sample.stderr(np.minimum(heights, level) * room)


def _minimum(function: Callable[[float], float], low: float, high: float) -> float:
    """The minimum of a unimodal function between `low` and `high`, ends included."""
    if high <= low:
        return function(high)
    step = 1e-7 * (high - low)
    bottom = boundary(lambda x: function(x + step) < function(x), low, high)
    return min(map(function, (low, bottom, high)))
