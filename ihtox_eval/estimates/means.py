"""Means and medians of scores that are not just yes or no."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ihtox_eval.estimates.distributions import sign_test_tail, student_critical, student_p_value
from ihtox_eval.estimates.intervals import ALPHA, ROUNDING, Z95, Estimate, Interval
from ihtox_eval.estimates.shares import wilson_interval

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Sample:
    """Independent documents, or clusters of them, whose weighted mean is an estimate."""

    values: Floats
    shares: Floats
    """Their weights, which add up to 1."""

    @cached_property
    def leverages(self) -> Floats:
        """What each squared deviation adds to the jackknife's variance of the mean."""
        return (self.shares / (1 - self.shares)) ** 2 * (1 - 1 / len(self.shares))

    @cached_property
    def evenness(self) -> float:
        """1 if all weigh the same, and less the more they differ."""
        return 1 / (len(self.shares) * float(self.shares @ self.shares))

    def stderr(self, deviations: Floats) -> float:
        """The standard error, were the values to deviate from their mean by these amounts."""
        return math.sqrt(self.leverages @ deviations**2)


@dataclass(frozen=True)
class StudentEstimate:
    """An estimate and its standard error, with Student's t-test and interval."""

    estimate: float
    stderr: float
    size: float
    """The number of independent documents or clusters: the degrees of freedom, plus one."""
    worst_deviation: float = 0.0
    """How far a rare document, unlike all those in the sample, may lie from them."""
    sample: Sample | None = None

    @property
    def critical(self) -> float:
        """The number of standard errors on each side of the 95% interval."""
        return student_critical(max(self.size - 1, 1))

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size: a few long documents count for less than even ones."""
        return self.size * self.sample.evenness if self.sample else self.size

    @property
    def rare_failure_margin(self) -> float:
        """How far a kind of failure that is too rare to be in the sample could move the estimate.

        Its share is at most z²/(n + z²), Wilson's bound for none in n.
        """
        return self.worst_deviation * Z95**2 / (self.effective_size + Z95**2)

    def bounds(self) -> Interval:
        """Without any variation among documents, the margin is `rare_failure_margin`."""
        margin = self.critical * self.stderr
        if self.size <= 1 or max(abs(self.estimate), self.stderr) < ROUNDING:
            margin = self.rare_failure_margin + (abs(self.estimate) if self.size <= 1 else 0.0)
        return self.estimate - margin, self.estimate + margin

    def bounds_within(self, lowest: float, highest: float) -> Interval:
        """For one run's mean of scores that have this range, which the interval never leaves.

        It is Wilson's interval for as many yes-or-no trials as would have this standard error, in
        the manner of Korn and Graubard (1998). If all documents agree, others may lie
        at either end of the range.
        """
        width = highest - lowest
        share = min(max((self.estimate - lowest) / width, 0.0), 1.0)
        if self.stderr < ROUNDING or share in (0, 1):
            rare = Z95**2 / (self.effective_size + Z95**2)
            low, high = share - rare * share, share + rare * (1 - share)
        else:
            trials = share * (1 - share) * (width * Z95 / (self.critical * self.stderr)) ** 2
            low, high = wilson_interval(share * trials, trials)
        return lowest + width * max(low, 0.0), lowest + width * min(high, 1.0)

    def p_value(self) -> float:
        if self.size <= 1 or abs(self.estimate) < ROUNDING:
            return 1.0
        t = abs(self.estimate) / self.stderr if self.stderr else math.inf
        return student_p_value(t, max(self.size - 1, 1))

    def scaled(self, factor: float) -> Self:
        """The same estimate from `factor` times as many documents."""
        return replace(self, stderr=self.stderr / math.sqrt(factor), size=self.size * factor)


def welch(before: StudentEstimate, after: StudentEstimate) -> StudentEstimate:
    """The change between two independent estimates, with Welch's degrees of freedom."""
    estimate, stderr = after.estimate - before.estimate, math.hypot(before.stderr, after.stderr)
    size = min(before.size, after.size)
    if stderr and size > 1:
        size = 1 + 1 / sum((s.stderr / stderr) ** 4 / (s.size - 1) for s in (before, after))
    # The two sides together have more degrees of freedom, but no more chances of a rare failure.
    scale = (size + Z95**2) / (min(before.size, after.size) + Z95**2)
    return StudentEstimate(estimate, stderr, size, before.worst_deviation * scale)


def mean(values: Sequence[float], extremes: Interval | None = None) -> Estimate:
    """With Student's interval or, for scores that lie between two `extremes`, one within those."""
    if len(values) < 2:
        return Estimate(statistics.fmean(values), None, len(values))
    student = _student(values, 0.0)
    interval = student.bounds_within(*extremes) if extremes else student.bounds()
    return Estimate(student.estimate, interval, len(values))


def mean_change(moves: Sequence[float], width: float) -> Estimate:
    """The mean change of scores whose range has this `width`, which no change can exceed."""
    if len(moves) < 2:
        return mean(moves)
    student = _student(moves, width)
    return Estimate(student.estimate, student.bounds(), len(moves)).within(-width, width)


def _student(values: Sequence[float], worst_deviation: float) -> StudentEstimate:
    stderr = statistics.stdev(values) / math.sqrt(len(values))
    return StudentEstimate(statistics.fmean(values), stderr, len(values), worst_deviation)


def median(values: Sequence[float]) -> Estimate:
    """The interval is the sign test's, which assumes no distribution and needs six documents."""
    ordered, n = sorted(values), len(values)
    rank = bisect.bisect_right(range(n // 2), ALPHA / 2, key=lambda k: sign_test_tail(n - k, k))
    interval = (ordered[rank - 1], ordered[-rank]) if rank else None
    return Estimate(statistics.median(ordered), interval, n)
