"""A run's figure with its interval, and the change between two runs by the best method at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ihtox_eval.catalog import METRICS
from ihtox_eval.estimates.intervals import ROUNDING, Z95, Interval
from ihtox_eval.estimates.means import StudentEstimate, welch
from ihtox_eval.estimates.shares import PairedShares, wilson_interval
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import safe_exp
from ihtox_eval.results.stats.series import Series, jackknife, jackknife_difference, rebuild

Method = Literal["exact", "paired t", "clustered t", "unpaired"]

_UNKNOWN_SIZE = 1e9


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one task or group in one run."""

    entry: Entry
    metric: Metric
    series: Series | None

    @classmethod
    def of(cls, entry: Entry, metric: Metric) -> Self:
        return cls(entry, metric, rebuild(entry, metric))

    @property
    def value(self) -> float:
        return self.metric.value

    @property
    def is_number(self) -> bool:
        return math.isfinite(self.value) and (self.value > 0 or not self.relative)

    @property
    def relative(self) -> bool:
        return self.series.aggregation.logarithmic if self.series else self.metric.relative

    @cached_property
    def scored(self) -> Sequence[Document] | None:
        """The documents that have a value; None where the samples do not tell."""
        if self.series:
            return self.series.documents
        key = self.metric.key
        logs = [task.documents or [] for task in self.entry.members(key)]
        found = [document for log in logs for document in log if document.has(key)]
        return found if found and all(logs) else None

    @property
    def size(self) -> int | None:
        """The number of documents that the figure rests on."""
        if self.scored:
            return len(self.scored)
        sizes = [task.size for task in self.entry.members(self.metric.key) or [self.entry]]
        return None if None in sizes else sum(filter(None, sizes))

    @cached_property
    def interval(self) -> Interval | None:
        """The 95% interval; None where nothing tells the uncertainty."""
        if self.series and self.series.is_pass_fail:
            return wilson_interval(int(self.series.scores.sum()), len(self.series.documents))
        if (spread := self.spread) is None:
            return None
        if self.bounds:
            return spread.bounds_within(*self.bounds)
        low, high = spread.bounds()
        if self.series and np.nanmin(self.series.scores) >= 0:
            low = max(low, 0.0)  # no length is below 0, and no perplexity below 1
        return (safe_exp(low), safe_exp(high)) if self.relative else (low, high)

    @cached_property
    def spread(self) -> StudentEstimate | None:
        """The uncertainty of this run alone, on the log scale if changes are relative."""
        if self.series:
            return jackknife(self.series)
        value, stderr, size = self.value, self.metric.stderr, self.size
        if (samples := self.entry.samples_each) > 1 and size:
            # lm-eval's error takes a prompt's replies as independent. At worst they all agree.
            size, stderr = max(size // samples, 1), stderr and stderr * math.sqrt(samples)
        if self.bounds == (0, 1) and size and (stderr is not None or self._is_mean):
            if stderr is None:  # the most that a mean of values in [0, 1] can have
                stderr = math.sqrt(value * (1 - value) / max(size - 1, 1))
            return StudentEstimate(value, stderr, size, worst_deviation=1.0)
        if not stderr or not self.is_number:
            return None
        if self.relative:
            value, stderr = math.log(value), stderr / value
        return StudentEstimate(value, stderr, size or _UNKNOWN_SIZE)

    @cached_property
    def bounds(self) -> Interval | None:
        """The metric's range, where it has one. A mean between 0 and 1 is taken to be a share."""
        if self.series:
            return self.series.bounds
        if self.metric.aggregation == "matthews_corrcoef":
            return -1.0, 1.0
        is_share = self._is_mean or self.metric.aggregation == "f1"
        return (0.0, 1.0) if is_share and not self.relative and 0 <= self.value <= 1 else None

    @property
    def _is_mean(self) -> bool:
        return self.metric.aggregation in ("mean", "nanmean", None)


@dataclass(frozen=True)
class Moved:
    """A document that scores worse in the candidate."""

    index: int
    """Its place in the series of both runs."""
    baseline: Document
    candidate: Document
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class Change:
    """Candidate minus baseline or, for a relative metric, their ratio minus one."""

    baseline: Measure
    candidate: Measure
    method: Method
    evidence: PairedShares | StudentEstimate | None
    flips: PairedShares | None = None
    """Gives the interval in place of `evidence`, for several yes-or-no replies to a prompt."""

    @property
    def relative(self) -> bool:
        return self.baseline.relative

    @property
    def estimate(self) -> float:
        before, after = self.baseline.value, self.candidate.value
        return after / before - 1 if self.relative else after - before

    @property
    def loss(self) -> float:
        """The estimate, positive where it is for the worse."""
        return self.sign * self.estimate

    @cached_property
    def p_value(self) -> float:
        return self.p_value_with(1.0)

    def p_value_with(self, growth: float) -> float:
        """What the p-value would be with `growth` times the documents."""
        p_value = self.evidence.scaled(growth).p_value() if self.evidence else 1.0
        before, after = self.baseline.series, self.candidate.series
        if not (self.flips and before and after):
            return p_value
        # If two prompts' replies all change alike, the t-test gives p = 0. So the p-value is at
        # least the sign test's, for all changed prompts moving the same way.
        moved = np.count_nonzero(np.bincount(before.clusters, after.scores - before.scores))
        return min(max(p_value, math.pow(2, 1 - int(moved) * growth)), 1.0)

    def interval(self, growth: float = 1.0) -> Interval | None:
        """The 95% interval, or what it would be with `growth` times the documents."""
        if self.evidence is None:
            return None
        low, high = (self.flips or self.evidence).scaled(growth).bounds()
        return self._reported(low), self._reported(high)

    def _reported(self, value: float) -> float:
        """A value on the scale of the evidence as a change like `estimate`, within its range."""
        if self.relative:
            return safe_exp(value) - 1
        before, after = self.baseline.bounds, self.candidate.bounds
        if before and after:
            return min(max(value, after[0] - before[1]), after[1] - before[0])
        return value

    def losses(self, growth: float = 1.0) -> Interval:
        """The interval of `loss`: the least and the most that may have been lost."""
        ends = [self.sign * end for end in self.interval(growth) or (-math.inf, math.inf)]
        return min(ends), max(ends)

    def worse_documents(self) -> list[Moved]:
        """The worst first. Empty where the runs are not paired."""
        before, after = self.baseline.series, self.candidate.series
        if self.method == "unpaired" or not (before and after):
            return []
        losses = np.nan_to_num(self.sign * (after.scores - before.scores))
        order = np.flatnonzero(losses > ROUNDING).tolist()
        order.sort(key=lambda i: (-losses[i], after.documents[i].task, after.documents[i].row))
        return [
            Moved(i, before.documents[i], after.documents[i], before.score(i), after.score(i))
            for i in order
        ]

    @property
    def sign(self) -> int:
        """The factor that turns a change into a loss."""
        return -1 if self.baseline.metric.higher_is_better else 1


def compare(baseline: Measure, candidate: Measure) -> Change:
    """Document by document where both runs logged the same ones, else from their separate errors.

    Both measures must be numbers.
    """
    before, after = baseline.series, candidate.series
    if not (before and after and _are_paired(before, after)):
        return Change(baseline, candidate, "unpaired", _unpaired(baseline, candidate))
    # A graded metric keeps the t-test when all its values are 0 or 1. Otherwise the worst possible
    # loss would get the exact test, which has less power.
    known = METRICS.get(baseline.metric.name)
    if before.is_pass_fail and after.is_pass_fail and not (known and known.is_graded):
        moves = after.scores - before.scores
        return Change(baseline, candidate, "exact", PairedShares.of(moves))
    clustered = before.clusters.max() + 1 < len(before.documents)
    method: Method = "clustered t" if clustered else "paired t"
    are_replies = before.is_yes_or_no and after.is_yes_or_no and before.documents[0].cluster
    flips = _clustered_flips(before, after) if are_replies else None
    return Change(baseline, candidate, method, jackknife_difference(before, after), flips)


def _clustered_flips(before: Series, after: Series) -> PairedShares:
    """The counts, scaled down by the design effect, since a prompt's replies change together.

    For a rare change, the t interval's coverage can be as low as 85%.
    """
    moves = after.scores - before.scores
    flips = PairedShares.of(moves)
    nets, sizes = np.bincount(before.clusters, moves), np.bincount(before.clusters)
    # One more change of a whole prompt is added, so that a few changes cannot set it too low.
    effect = (nets @ nets + sizes @ sizes / len(moves)) / (flips.gained + flips.lost + 1)
    return flips.scaled(1 / max(float(effect), 1.0))


def _are_paired(before: Series, after: Series) -> bool:
    return (
        before.aggregation is after.aggregation
        and len(before.documents) == len(after.documents)
        and all(a.key == b.key for a, b in zip(before.documents, after.documents, strict=True))
    )


def _unpaired(baseline: Measure, candidate: Measure) -> StudentEstimate | None:
    before, after = _alone(baseline), _alone(candidate)
    if not (before and after) or baseline.relative != candidate.relative:
        return None
    return welch(before, after)


def _alone(measure: Measure) -> StudentEstimate | None:
    """A rate of 0 in 32 has no standard error, yet is not certain: its interval supplies one."""
    spread = measure.spread
    if spread and measure.bounds and spread.stderr < ROUNDING:
        margin = max(abs(end - spread.estimate) for end in spread.bounds_within(*measure.bounds))
        return replace(spread, stderr=margin / Z95)
    return spread
