"""One metric of a task or group, document by document, checked against lm-eval's own figure.

Standard errors come from the jackknife over documents, or clusters of them. For a plain mean that
is the usual standard error, so the test is the paired t-test. For a ratio such as a corpus
perplexity it is the CR3 estimator (Bell and McCaffrey, 2002), since the linearised one is too small
where a few long documents carry most of the weight.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.means import Floats, Sample, StudentEstimate
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import BY_NAME, MEAN, Aggregation, candidates, safe_exp
from ihtox_eval.text.counting import count_limit

_WORST_PERPLEXITY_RISE = 0.1
"""In nats. A perplexity has no worst value, so this much is assumed: a rise of about 10%."""


@dataclass(frozen=True, eq=False)
class Series:
    documents: Sequence[Document]
    """Those that have a value."""
    parts: Floats
    """One row a document."""
    aggregation: Aggregation
    cap: int | None = None
    """For a repetition task's count: the limit at which counting stopped."""

    @classmethod
    def of(cls, documents: Sequence[Document], key: str, aggregation: Aggregation) -> Self | None:
        """None if the logged values do not have the shape that `aggregation` takes."""
        scored = [document for document in documents if document.has(key)]
        if not scored:
            return None
        try:
            parts = np.array([aggregation.parts(document.values[key]) for document in scored])
        except (TypeError, ValueError, OverflowError):
            return None
        finite = np.isfinite(parts).all(axis=1)
        scored, parts = list(itertools.compress(scored, finite)), parts[finite]
        return cls(scored, parts, aggregation) if parts[:, -1].any() else None

    @property
    def estimate(self) -> float:
        """The metric, or its logarithm if the aggregation is logarithmic."""
        return float(self.aggregation.statistic(self.parts.sum(axis=0)))

    @cached_property
    def scores(self) -> Floats:
        """Each document's own score, on the scale of `estimate`; NaN where it has none."""
        if self.aggregation.bounds:  # the nearest thing to a score: whether the label is right
            return np.where(self.parts[:, -1] > 0, self.parts[:, 1] == self.parts[:, 2], np.nan)
        return np.where(self.parts[:, -1] > 0, self.aggregation.statistic(self.parts), np.nan)

    def score(self, index: int) -> float:
        """One document's score as people know it: a perplexity, not its logarithm."""
        score = float(self.scores[index])
        return safe_exp(score) if self.aggregation.logarithmic else score

    @cached_property
    def clusters(self) -> NDArray[np.intp]:
        """Numbers from 0; documents that share an item or a prompt share one."""
        numbers: dict[str | int, int] = {}
        labels = (doc.cluster or doc.item or i for i, doc in enumerate(self.documents))
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels])

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The metric's range, where it has one. Values in [0, 1] are assumed to be shares."""
        if self.cap:
            return 0.0, max(float(self.cap), float(np.nanmax(self.scores)))
        if self.aggregation.bounds or self.aggregation.logarithmic:
            return self.aggregation.bounds
        shares = np.nanmin(self.scores) >= 0 and np.nanmax(self.scores) <= 1
        return (0.0, 1.0) if shares and not self.aggregation.is_log_likelihood else None

    @property
    def is_yes_or_no(self) -> bool:
        return bool(
            self.aggregation is MEAN
            and not self.cap
            and (self.parts[:, 1] == 1).all()
            and np.isin(self.parts[:, 0], (0, 1)).all()
        )

    @property
    def is_pass_fail(self) -> bool:
        """Whether these are independent yes-or-no trials, as the exact methods assume."""
        return self.is_yes_or_no and self.clusters.max() + 1 == len(self.documents)

    def matches(self, reported: float) -> bool:
        if self.aggregation.logarithmic:
            return reported > 0 and math.isclose(self.estimate, math.log(reported), abs_tol=1e-3)
        return math.isclose(self.estimate, reported, rel_tol=1e-4, abs_tol=1e-4)


def rebuild(entry: Entry, metric: Metric) -> Series | None:
    """The documents behind a reported figure. None if they are not logged, or do not add up to it
    by an aggregation that we know."""
    if not entry.children:
        return _task_series(entry, metric)
    found = [_task_series(task, task.metrics[metric.key]) for task in entry.members(metric.key)]
    parts = [series for series in found if series]
    if len(parts) < len(found) or len({series.aggregation for series in parts}) != 1:
        return None
    # The file does not say whether a group weights its tasks by size, but its figure does.
    equal = [replace(s, parts=s.parts / s.parts[:, -1].sum()) for s in parts]
    return next((s for s in (join(parts), join(equal)) if s.matches(metric.value)), None)


def join(parts: Sequence[Series]) -> Series:
    documents = [document for series in parts for document in series.documents]
    return Series(documents, np.concatenate([s.parts for s in parts]), parts[0].aggregation)


def _task_series(task: Entry, metric: Metric) -> Series | None:
    if task.documents is None or not math.isfinite(metric.value):
        return None
    for aggregation in candidates(metric.aggregation):
        series = Series.of(task.documents, metric.key, aggregation)
        if series and series.matches(metric.value):
            counts = metric.name == "count"
            most = max(document.requested or 0 for document in task.documents) if counts else 0
            return replace(series, cap=count_limit(most)) if most else series
        if series and metric.aggregation in BY_NAME:
            raise InputError(
                f"{task.samples_path} does not add up to the {metric.label} of {metric.value:.6g} "
                f"in {task.source.path.name}: one of them is cut off, edited or from another run. "
                "Restore both, or repeat the run."
            )
    return None


def jackknife(series: Series) -> StudentEstimate | None:
    """The metric of one run. None for a single document of a metric that has no range."""
    left_out, weights = _leave_one_out(series)
    return _student(series.estimate, left_out, weights, series)


def jackknife_difference(baseline: Series, candidate: Series) -> StudentEstimate | None:
    """The candidate's change on the same documents."""
    (before, old_weights), (after, new_weights) = map(_leave_one_out, (baseline, candidate))
    estimate = candidate.estimate - baseline.estimate
    return _student(estimate, after - before, old_weights + new_weights, baseline)


def _leave_one_out(series: Series) -> tuple[Floats, Floats]:
    """The metric without each cluster, and each cluster's weight."""
    sums = np.stack([np.bincount(series.clusters, column) for column in series.parts.T], axis=1)
    return series.aggregation.statistic(sums.sum(axis=0) - sums), sums[:, -1].astype(np.float64)


def _student(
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
