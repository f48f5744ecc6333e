import numpy as np
import pytest

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.estimates.shares import paired_ratio_interval
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.tuning import COPY_TASKS, Budget, Findings, Outcome, Trial
from ihtox_eval.suite.presets import choose_units, tuning_unit
from ihtox_eval.suite.tuning.search import METHODS, next_trial, trial_name
from ihtox_eval.suite.variants import check_names
from ihtox_eval.text.loops import failure

START = "A fox crossed the frozen lake at dawn and thought about its supper for a while. "


def trial(name, failures, copying=0.0, perplexity=0.0):
    values = {"failures": failures, "perplexity_change": perplexity}
    values |= {f"{COPY_TASKS[0]}_change": 0.5, f"{COPY_TASKS[1]}_change": copying}
    figures = {key: Estimate(value, None, 1) for key, value in values.items()}
    return Trial(name, "descaling", Variant(), Outcome(figures))


def test_failures_are_loops_near_repeats_and_stops_before_the_baselines_loop():
    looping = START + "It ran and ran again. " * 12
    assert failure(looping, START) == "exact"
    assert failure("Okay. okay, OKAY! " * 20, START) == "near"
    assert failure(START[:40], looping) == failure("", looping) == "early"
    assert failure(START + "It ran home.", looping) is failure("", START) is None


@pytest.mark.parametrize("method", METHODS)
def test_the_search_reaches_distinct_named_settings(method):
    tried = {}
    while len(tried) < 60 and (variant := next_trial(method, tried)):
        tried[variant] = (0, 0.5)
    assert len(tried) >= 8  # the default number of trials, so that no method gets fewer
    check_names([trial_name(method, variant) for variant in tried])
    assert all(Variant.parse(variant.model_dump()) == variant for variant in tried)


def test_descaling_starts_from_both_clocks_defaults():
    first = next_trial("descaling", {})
    assert (first, next_trial("descaling", {first: (0, 0.5)})) == (Variant(clock="loop"), Variant())


def test_the_search_grows_stronger_within_the_budget_and_weaker_beyond_it():
    start = next_trial("repetition_penalty", {})
    weaker, stronger = (next_trial("repetition_penalty", {start: (x, 0)}) for x in (0.1, 0))
    assert weaker.repetition_penalty < start.repetition_penalty < stronger.repetition_penalty


def test_the_search_finds_the_budgets_edge_even_if_all_stronger_settings_cost_alike():
    tried = {}
    for _ in range(4):
        variant = next_trial("dry", tried)
        tried[variant] = (0.5 * (variant.dry_allowed_length < 20), variant.dry_allowed_length / 99)
    assert [variant.dry_allowed_length for variant in tried] == [2, 8, 32, 16]


def test_the_budget_binds_each_cost_and_outranks_the_objective():
    trials = [
        trial("at the limit", 0.2, copying=0.48 - 0.5, perplexity=0.01),
        trial("cheap", 0.3),
        trial("one half suffers", 0.0, copying=-0.03),
        trial("perplexing", 0.0, perplexity=0.05),
        trial("beaten", 0.35, copying=-0.5),
    ]
    assert sorted(trials[2:] + trials[:2], key=lambda t: t.rank(Budget())) == trials
    findings = Findings("m", "float32", "failures", Budget(), trials, "cheap", [])
    assert {t.name for t in findings.frontier} == {t.name for t in trials} - {"beaten"}


@pytest.mark.parametrize(
    ("name", "confirmed"), [("good", True), ("costly", False), ("useless", False), ("base", False)]
)
def test_a_pick_is_confirmed_only_if_it_helps_within_the_budget(name, confirmed):
    tests = [
        trial("base", 0.3),
        trial("good", 0.1),
        trial("costly", 0, -0.1),
        trial("useless", 0.3),
    ]
    assert Findings("m", "float32", "failures", Budget(), [], name, tests).confirmed is confirmed


def test_tuning_and_test_documents_are_disjoint():
    for unit in choose_units("small", ["repetition", "copy_fidelity", "wikitext"]):
        assert all(unit.holds(i) != tuning_unit(unit).holds(i) for i in range(100))
    # The articles that the loop tasks tune on.
    assert list(filter(tuning_unit(unit).holds, range(10))) == [0, 4, 8]


@pytest.mark.parametrize(
    "cells", [(0.02, 0.01, 0.28), (0.15, 0.05, 0.15), (0.0, 0.01, 0.2), (0.28, 0.005, 0.02)]
)
def test_the_interval_of_a_paired_ratio_covers_the_truth(cells):
    both, top_only, bottom_only = cells
    truth = (both + top_only) / (both + bottom_only)
    draws = np.random.default_rng(0).multinomial(160, [*cells, 1 - sum(cells)], 400).tolist()
    intervals = [paired_ratio_interval(b + t, b + o, b, total=160) for b, t, o, _ in draws]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.995


def test_runs_that_fail_on_the_same_documents_may_still_differ():
    low, high = paired_ratio_interval(48, 48, 48, total=96)
    assert low < 0.97 < 1.03 < high
