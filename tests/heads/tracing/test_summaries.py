"""The decay fit, the intervals and the plots' bins."""

import numpy as np
import pytest
from scipy import optimize, stats

from ihtox_eval.estimates.means import mean, mean_change, median
from ihtox_eval.heads.plots import binned
from ihtox_eval.heads.tracing.tracefile import FASTEST, fit_decay
from ihtox_eval.heads.tracing.tracer import sample_steps

STEPS = np.arange(512)


@pytest.mark.parametrize("rate", [1.7, 0.3, 0.002, -0.01])
def test_the_fit_recovers_a_known_curve(rate):
    fit = fit_decay(4.8 * np.exp(-rate * STEPS))
    assert fit == pytest.approx((rate, 1), rel=1e-4)


def test_the_fit_is_least_squares_on_a_noisy_curve_with_a_floor():
    values = 3 * np.exp(-0.2 * STEPS) + np.random.default_rng(0).uniform(0, 0.1, 512)
    (height, rate), _ = optimize.curve_fit(
        lambda t, a, k: a * np.exp(-k * t), STEPS, values, (3, 0.2)
    )
    error = ((height * np.exp(-rate * STEPS) - values) ** 2).sum()
    r2 = 1 - error / ((values - values.mean()) ** 2).sum()
    assert fit_decay(values) == pytest.approx((rate, r2), rel=1e-3)


def test_curves_without_a_rate():
    assert fit_decay([3, 2, 1]) is None
    assert fit_decay([0.0] * 9) is None
    assert fit_decay([1, 0, 0, 0]).rate == FASTEST


@pytest.mark.parametrize("n", [6, 9, 16, 25])
def test_the_interval_of_a_median_is_the_sign_tests(n):
    values = np.random.default_rng(n).exponential(size=n)
    assert median(values).interval == tuple(stats.quantile_test(values).confidence_interval())


def test_the_interval_of_a_mean_is_students_and_stays_within_its_range():
    values = np.random.default_rng(0).normal(size=200)
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean(values).interval == pytest.approx(student)
    assert mean_change([1.0, 1.0, 0.0], 1).interval == (pytest.approx(-0.7676, abs=1e-4), 1)
    wilson = stats.binomtest(0, 24).proportion_ci(method="wilson")
    assert mean([0.0] * 24, (0, 1)).interval == pytest.approx(wilson)
    assert (mean([1.0]).interval, median([1.0] * 5).interval) == (None, None)


def test_a_line_ends_when_most_documents_have_and_weighs_them_alike():
    steps, means = binned([[1.0] * 2, [3.0, 3.0, 5.0, 7.0], [5.0] * 100])
    assert (steps, means) == ([1, 2, 3.5], [3, 3, 5.5])
    assert binned([[], [], [1.0]]) == ([], [])


def test_sampled_steps_cover_the_text_and_both_phases_of_a_loop():
    steps = sample_steps(512, 16, "seed")
    assert [(step - 1) // 32 for step in steps] == list(range(16))
    assert {step % 2 for step in steps} == {0, 1}
    assert (sample_steps(3, 8, "seed"), sample_steps(3, 0, "seed")) == ([1, 2, 3], [])
