"""The seeded bootstrap over documents, or over clusters of them, for one run or a pair."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ihtox_eval.results.aggregations import Floats
from ihtox_eval.results.intervals import Spread
from ihtox_eval.results.series import Series

RESAMPLES = 2000
MAX_UNITS = 2000
"""More clusters are dealt at random into this many. Their sums are as independent as they are."""
LEAST_REACH = 0.1
"""An unseen document may always differ by this share of the metric's range, or of its size."""


def level(series: Series) -> Spread | None:
    """The metric of one run. None for a single document of a metric that has no range."""
    estimate, units = series.estimate, _units(series)
    if series.bounds:
        below, above = estimate - series.bounds[0], series.bounds[1] - estimate
    elif units > 1:
        farthest = float(abs(_by_cluster(series, series.scores - estimate)).max())
        below = above = max(farthest, _least_reach(series))
    else:
        return None
    stderr = _stderr(series, series.parts, series.aggregation.statistic)
    return Spread(estimate, stderr, units, below, above)


def difference(baseline: Series, candidate: Series) -> Spread | None:
    """The candidate's change on the same documents, which each resample takes from both runs."""
    statistic, width = baseline.aggregation.statistic, baseline.parts.shape[1]
    estimate, units = candidate.estimate - baseline.estimate, _units(baseline)
    bounds = baseline.bounds and candidate.bounds
    if units <= 1 and not bounds:
        return None
    stderr = _stderr(
        baseline,
        np.hstack([baseline.parts, candidate.parts]),
        lambda sums: statistic(sums[..., width:]) - statistic(sums[..., :width]),
    )
    moves = abs(_by_cluster(baseline, candidate.scores - baseline.scores))
    reach = max(float(moves.max()), abs(estimate), _least_reach(baseline))
    if bounds:
        # The fewer documents moved, the less they say about how far one can.
        still = 1.0 if units <= 1 else float((moves < 1e-9).mean())
        reach = max(reach, still * (bounds[1] - bounds[0]))
    return Spread(estimate, stderr, units, reach + estimate, reach - estimate)


def _by_cluster(series: Series, values: Floats) -> Floats:
    """The mean of the documents' `values` in each cluster, shrunk for a cluster of little weight.

    A very short text can have any perplexity, and still cannot move that of the corpus.
    """
    weights = series.parts[:, -1]
    totals = np.bincount(series.clusters, weights)
    sums = np.bincount(series.clusters, np.nan_to_num(values) * weights)
    return np.asarray((sums / np.maximum(totals, totals.mean()))[totals > 0], dtype=np.float64)


def _least_reach(series: Series) -> float:
    if series.bounds:
        return LEAST_REACH * (series.bounds[1] - series.bounds[0])
    return LEAST_REACH * (1.0 if series.aggregation.logarithmic else abs(series.estimate))


def _units(series: Series) -> float:
    """Kish's effective number of clusters: a few long documents count for less than many even."""
    weights = np.bincount(series.clusters, series.parts[:, -1])
    return round(float(weights.sum() ** 2 / (weights**2).sum()), 6)


def _stderr(series: Series, parts: Floats, statistic: Callable[[Floats], Floats]) -> float:
    clusters = series.clusters
    if (count := int(clusters.max()) + 1) > MAX_UNITS:
        clusters = np.random.default_rng(0).permutation(count)[clusters] % MAX_UNITS
    sums = np.stack([np.bincount(clusters, column) for column in parts.T], axis=1)
    sums = sums[sums.any(axis=1)]
    if (n := len(sums)) < 2:
        return 0.0
    # Resampling n of n shrinks the variance by (n - 1) / n.
    return float(statistic(_draws(n) @ sums).std(ddof=1)) * math.sqrt(n / (n - 1))


@lru_cache(maxsize=4)
def _draws(n: int) -> Floats:
    """How often each resample takes each of n units."""
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), size=RESAMPLES)
    return counts.astype(np.float64)
