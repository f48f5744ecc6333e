"""Our tails against scipy's."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ihtox_eval.estimates.distributions import sign_test_tail, student_critical, student_p_value
from ihtox_eval.estimates.means import median

DEGREES = [1, 2, 5, 31, 1000, 12_031, 1_000_000]


@pytest.mark.parametrize("degrees", DEGREES)
def test_students_t(degrees):
    assert student_critical(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-10)
    for t in (1e-6, 0.3, 2, 8, 30, 40, 1e4, 1e100, math.inf):
        expected = 2 * stats.t.sf(t, degrees)
        assert student_p_value(t, degrees) == pytest.approx(expected, rel=1e-8, abs=1e-300)


@given(st.floats(0, 1e6), st.floats(0.01, 3000))
def test_the_sign_tests_tail(fewer, lead):
    expected = special.betainc(fewer + lead, fewer + 1, 0.5)
    assert sign_test_tail(fewer + lead, fewer) == pytest.approx(expected, rel=1e-6, abs=1e-250)


def test_six_heads_in_six_tosses():
    assert sign_test_tail(6, 0) == pytest.approx(1 / 64, rel=1e-14)


@pytest.mark.parametrize("n", [1, 5, 6, 9, 17, 100, 5001])
def test_a_medians_interval_lies_at_the_sign_tests_ranks(n):
    rank = sum(stats.binom.cdf(range(n // 2), n, 0.5) <= 0.025)
    assert median(range(1, n + 1)).interval == ((rank, n + 1 - rank) if rank else None)
