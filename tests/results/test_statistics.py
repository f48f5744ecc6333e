"""The statistics against scipy, scikit-learn and seeded simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn import metrics

from ihtox_eval.estimates.intervals import holm
from ihtox_eval.estimates.means import StudentEstimate, welch
from ihtox_eval.estimates.shares import PairedShares
from ihtox_eval.results.gate import check_changes
from ihtox_eval.results.policy import Limits, Policy, Rule
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import BY_NAME, MEAN, candidates
from ihtox_eval.results.stats.loss_tests import rules_out
from ihtox_eval.results.stats.measures import Measure, compare
from ihtox_eval.results.stats.series import Series, jackknife, jackknife_difference

DOCUMENTS = [Document("task", str(i), i, i, 0, None, None, {}) for i in range(5000)]


def series(values, weights=None, aggregation=MEAN, cluster_size=1):
    documents = DOCUMENTS[: len(values)]
    if cluster_size > 1:
        documents = [replace(d, item=str(d.row // cluster_size)) for d in documents]
    weights = np.ones(len(values)) if weights is None else weights
    return Series(documents, np.stack([values, weights], axis=1).astype(float), aggregation)


def measure(values):
    metric = Metric("acc,none", float(np.mean(values)), None, True, "mean")
    return Measure(Entry("task", None, {metric.key: metric}), metric, series(values))


def verdicts(pairs):
    outcomes = [(measure(before), measure(after)) for before, after in pairs]
    rules = [(Rule(a.entry, a.metric, Limits()), compare(a, b)) for a, b in outcomes]
    return [check.verdict for check in check_changes(rules, Policy())]


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 100))
def test_the_exact_test_is_the_binomial_test_on_changed_documents(gained, lost, same):
    expected = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1.0
    assert PairedShares(gained, lost, gained + lost + same).p_value() == pytest.approx(expected)


@pytest.mark.parametrize("counts", [(3, 9, 38), (20, 5, 175), (0, 4, 28), (0, 0, 200), (1, 0, 43)])
def test_tangos_interval_ends_where_a_numerical_score_test_rejects(counts):
    gained, lost, _ = counts
    n = sum(counts)
    for end in PairedShares(gained, lost, n).bounds():

        def unlikelihood(q, end=end):
            return -stats.multinomial.logpmf(counts, n, [q + end, q, 1 - 2 * q - end])

        limits = (max(0, -end), (1 - end) / 2)
        q = optimize.minimize_scalar(unlikelihood, bounds=limits, options={"xatol": 1e-10}).x
        z = (gained - lost - n * end) / math.sqrt(n * (2 * q + end - end**2))
        assert abs(z) == pytest.approx(1.96, abs=1e-3)


def test_holm_matches_a_worked_example():
    # Sorted: 0.005 x 4, 0.01 x 3, 0.03 x 2, and 0.04 x 1 raised to the one before it.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1.0, 1.0]


@given(st.floats(-1, 1), st.floats(0, 0.5), st.integers(2, 500))
def test_the_p_value_agrees_with_the_interval(estimate, stderr, size):
    spread = StudentEstimate(estimate, stderr, size, worst_deviation=1)
    low, high = spread.bounds()
    assert low <= estimate <= high
    if min(abs(low), abs(high)) > 1e-9:
        assert (spread.p_value() < 0.05) == (low > 0 or high < 0)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=8), st.booleans())
def test_no_interval_of_a_share_or_its_change_leaves_its_range(scores, paired):
    before, after = (measure(np.array(values)) for values in zip(*scores, strict=True))
    if not paired:  # as if the candidate's documents were others
        documents = DOCUMENTS[100 : 100 + len(scores)]
        after = replace(after, series=replace(after.series, documents=documents))
    change = compare(before, after)
    assert (change.method != "unpaired") == paired
    low, high = change.interval()
    assert -1 <= low <= high <= 1
    low, high = before.interval
    assert 0 <= low <= before.value + 1e-9
    assert before.value - 1e-9 <= high <= 1


def test_unpaired_runs_get_welchs_test():
    first, second = np.random.default_rng(0).normal(5, [[1], [3]], (2, 9))
    found = welch(jackknife(series(first)), jackknife(series(second)))
    expected = stats.ttest_ind(second, first, equal_var=False)
    assert found.bounds() == pytest.approx(expected.confidence_interval())


def test_a_rate_of_zero_has_wilsons_interval():
    expected = stats.binomtest(0, 32).proportion_ci(method="wilson")
    assert measure(np.zeros(32)).interval == pytest.approx((0, expected.high))


@pytest.mark.parametrize("n", [2, 6, 32, 5000])
def test_a_change_in_a_mean_gets_the_paired_t_test(n):
    random = np.random.default_rng(0)
    before = random.uniform(0.3, 0.7, n)
    after = before + random.uniform(-0.21, 0.2, n)
    found, expected = (
        jackknife_difference(series(before), series(after)),
        stats.ttest_rel(after, before),
    )
    assert found.bounds() == pytest.approx(expected.confidence_interval())
    assert found.p_value() == pytest.approx(expected.pvalue)


def test_the_error_of_a_ratio_comes_from_leaving_each_document_out():
    random = np.random.default_rng(0)
    totals, words = random.uniform(1, 9, (2, 7))
    without = np.array([np.delete(totals, i).sum() / np.delete(words, i).sum() for i in range(7)])
    expected = math.sqrt(6 / 7 * ((without - totals.sum() / words.sum()) ** 2).sum())
    assert jackknife(series(totals, words)).stderr == pytest.approx(expected)


def test_copies_of_a_word_count_as_one_document():
    random = np.random.default_rng(0)
    before, after = random.random(30), random.random(30)
    alone = jackknife_difference(series(before), series(after))
    copied = [series(np.repeat(values, 9), cluster_size=9) for values in (before, after)]
    assert jackknife_difference(*copied).bounds() == pytest.approx(alone.bounds())


def shrinking(random, n):
    before = random.beta(2, 2, n)
    return series(before), series(before * random.uniform(0.6, 1, n)), -0.1


def rare_collapses(random, n):
    before = random.uniform(0.8, 1, n)
    return series(before), series(before * (random.random(n) > 0.05)), -0.045


def whole_words_collapse(random, n):
    before = random.uniform(0.2, 1, n * 3)
    after = before * np.repeat(random.random(n) > 0.2, 3)
    return series(before, cluster_size=3), series(after, cluster_size=3), -0.12


def perplexity_of_uneven_articles(random, n):
    words, loss = random.lognormal(8, 0.8, n), random.normal(3, 0.3, n)
    losses = loss, loss + random.exponential(0.1, n)
    return *(series(-x * words, words, BY_NAME["weighted_perplexity"]) for x in losses), 0.1


def pass_or_fail(random, n):
    before = random.random(n) < 0.6
    return series(before), series(before & (random.random(n) > 0.05)), -0.03


def changes(draw, n):
    random, metric = np.random.default_rng(0), Metric("m,none", 1.0, None, True, None)
    for _ in range(400):
        before, after, truth = draw(random, n)
        yield compare(Measure(None, metric, before), Measure(None, metric, after)), truth


@pytest.mark.parametrize(
    ("draw", "n"),
    [(draw, n) for draw in (shrinking, pass_or_fail) for n in (4, 32, 200)]
    + [(draw, 200) for draw in (whole_words_collapse, perplexity_of_uneven_articles)],
)
def test_intervals_cover_the_true_change(draw, n):
    ends = [(*change.evidence.bounds(), truth) for change, truth in changes(draw, n)]
    # 95%, less two standard errors of the simulation
    assert np.mean([low <= truth <= high for low, high, truth in ends]) >= 0.93


@pytest.mark.parametrize("n", [4, 32, 200])
@pytest.mark.parametrize("draw", [shrinking, rare_collapses, whole_words_collapse, pass_or_fail])
def test_the_true_loss_is_seldom_ruled_out(draw, n):
    assert np.mean([rules_out(change, -truth) for change, truth in changes(draw, n)]) <= 0.05


@pytest.mark.parametrize("n", [1, 4, 32])
@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_few_unchanged_documents_never_pass(n, value):
    assert verdicts([(np.full(n, value), np.full(n, value))]) == ["inconclusive"]


def noisy_rerun(random):
    """200 documents at a pass rate of 0.6, of which 2% flip each way."""
    draw = random.random(200)
    before = draw < 0.6
    return before, before ^ ((draw < 0.02) | (draw > 0.98))


def test_the_gate_raises_few_false_alarms():
    random = np.random.default_rng(0)
    runs = [verdicts([noisy_rerun(random) for _ in range(10)]) for _ in range(200)]
    assert np.mean(["regression" in run for run in runs]) <= 0.05


def test_the_gate_detects_thirty_further_failures():
    random, detected = np.random.default_rng(1), []
    for _ in range(100):
        pairs = [noisy_rerun(random) for _ in range(10)]
        before, after = pairs[0]
        after[random.choice(np.flatnonzero(before & after), 30, replace=False)] = False
        detected.append(verdicts(pairs)[0] == "regression")
    assert np.mean(detected) >= 0.9


@pytest.mark.parametrize("score", [metrics.f1_score, metrics.matthews_corrcoef])
def test_corpus_scores_are_recomputed_from_labels(score):
    labels = np.random.default_rng(0).integers(0, 2, (80, 2)).tolist()
    documents = [replace(d, values={"m": pair}) for d, pair in zip(DOCUMENTS, labels, strict=False)]
    rebuilt = [Series.of(documents, "m", aggregation) for aggregation in candidates("f1")]
    (found,) = [s for s in rebuilt if s and s.matches(score(*zip(*labels, strict=True)))]
    low, high = jackknife(found).bounds()
    assert low < found.estimate < high < low + 0.5
