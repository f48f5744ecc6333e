"""Standard errors by the jackknife over documents, or clusters of them, for one run or a pair.

For a plain mean this is the usual standard error, so that the test is the paired t-test. For a
ratio such as a corpus perplexity it is the CR3 estimator (Bell and McCaffrey, 2002). The
linearised one is too small where a few long documents carry most of the weight.
"""

import numpy as np

from ihtox_eval.estimates.means import Floats, Sample, StudentEstimate
from ihtox_eval.results.stats.series import Series

_WORST_PERPLEXITY_RISE = 0.1
"""In nats. A perplexity has no worst value, so this much is assumed: a rise of about 10%."""


def level(series: Series) -> StudentEstimate | None:
    """The metric of one run. None for a single document of a metric that has no range."""
    left_out, weights = _leave_one_out(series)
    return _spread(series.estimate, left_out, weights, series)


def difference(baseline: Series, candidate: Series) -> StudentEstimate | None:
    """The candidate's change on the same documents."""
    (before, old_weights), (after, new_weights) = map(_leave_one_out, (baseline, candidate))
    estimate = candidate.estimate - baseline.estimate
    return _spread(estimate, after - before, old_weights + new_weights, baseline)


def _leave_one_out(series: Series) -> tuple[Floats, Floats]:
    """The metric without each cluster, and each cluster's weight."""
    sums = np.stack([np.bincount(series.clusters, column) for column in series.parts.T], axis=1)
    return series.aggregation.statistic(sums.sum(axis=0) - sums), sums[:, -1].astype(np.float64)


def _spread(
    estimate: float, left_out: Floats, weights: Floats, series: Series
) -> StudentEstimate | None:
    counted = weights > 0
    left_out, shares = left_out[counted], weights[counted] / weights.sum()
    if shares.max() >= 1:
        return (
            StudentEstimate(estimate, 0.0, 1, _worst_deviation(series)) if series.bounds else None
        )
    # For a mean or a ratio, this recovers each cluster's own figure.
    deviations = (estimate - left_out) * (1 - shares) / shares
    sample = Sample(estimate + deviations - shares @ deviations, shares)
    stderr = sample.stderr(sample.values - estimate)
    return StudentEstimate(estimate, stderr, len(shares), _worst_deviation(series), sample)


def _worst_deviation(series: Series) -> float:
    """How far one document may move: across the metric's range or, without one, by its size."""
    if series.bounds:
        return series.bounds[1] - series.bounds[0]
    if series.aggregation.logarithmic or series.aggregation.is_log_likelihood:
        return _WORST_PERPLEXITY_RISE
    return float(np.nanmean(abs(series.scores)))
