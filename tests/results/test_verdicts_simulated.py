"""The gate's promises on graded metrics: benchmarks/gate_simulation.py in brief, and order."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ihtox_eval.render.advice import prompts_needed
from ihtox_eval.results.gate import BY_SEVERITY
from ihtox_eval.results.stats.measures import compare

SCRIPT = Path(__file__).parents[2] / "benchmarks/gate_simulation.py"
simulation = SimpleNamespace(**runpy.run_path(SCRIPT))
Pair = simulation.Pair


@pytest.mark.parametrize(("prompts", "rate"), [(12, 0.3), (64, 0.1)])
def test_intervals_and_the_gate_allow_for_the_samples_of_one_prompt(prompts, rate, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parents[1])
    found = runpy.run_path(SCRIPT.with_name("sample_simulation.py"))["simulate"](prompts, rate, 300)
    assert min(found.rate, found.change) >= 0.92 > 0.85 > found.unclustered
    assert found.false_alarms <= 0.05 and found.power >= found.t_power - 0.05


@pytest.mark.parametrize("each", [1, 4])
def test_as_many_prompts_as_the_verdict_asks_for_show_the_gain_four_times_in_five(each):
    random = np.random.default_rng(each)

    def change(prompts):
        before = random.random((prompts, each)) < random.beta(1, 1, (prompts, 1))
        after = np.where(
            random.random((prompts, 1)) < 0.4, random.random(before.shape) < 0.7, before
        )
        return compare(*(simulation.measure(1.0 * s, None, "cluster") for s in (before, after)))

    # A pilot so large that its gain is the true one, shrunk to the evidence of 20 prompts.
    pilot = change(20_000)
    needed = prompts_needed(replace(pilot, evidence=pilot.evidence.scaled(1e-3)), 20, 0.05)
    assert 0.75 <= np.mean([change(needed).p_value < 0.05 for _ in range(300)]) <= 0.95


def severity(before, after, words=None, tolerance=0.02):
    (check,) = simulation.checks([Pair(before[:, None], after[:, None], words)], tolerance)
    return BY_SEVERITY.index(check.verdict)


@pytest.mark.parametrize("n", [6, 8, 32])
@pytest.mark.parametrize("kind", ["normal", "bounded", "clustered", "rare_losses"])
def test_few_false_alarms_and_the_power_of_the_best_standard_test(kind, n):
    draw = getattr(simulation, kind)
    assert simulation.gate_rate(simulation.draws(draw, n, 0.0, 300)) <= 0.05
    harmed = simulation.draws(draw, n, simulation.noticeable(n), 100)
    assert simulation.gate_rate(harmed) >= max(simulation.standard_rates(harmed)) - 0.05


@pytest.mark.parametrize("n", [2, 3, 4, 8, 32])
def test_few_false_alarms_with_uneven_weights(n):
    assert simulation.gate_rate(simulation.draws(simulation.weighted, n, 0.0, 300)) <= 0.05


@pytest.mark.parametrize("n", [3, 6, 8, 32])
@pytest.mark.parametrize("worst", [0.3, 3, 30, 300])
def test_one_document_that_gets_much_worse_hides_no_regression(n, worst):
    before = np.linspace(0.1, 0.6, n)
    after = before + np.array([0.3] * (n - 1) + [worst])
    assert BY_SEVERITY[severity(before, after)] == "regression"


@pytest.mark.parametrize("weighted", [False, True])
def test_a_greater_harm_never_gets_a_milder_verdict(weighted):
    random, seen = np.random.default_rng(0), set()
    for _ in range(150):
        n, tolerance = random.choice([2, 4, 6, 8, 32]), random.choice([0.0, 0.02, 0.5])
        before = random.uniform(0.1, 0.9, n)
        words = random.lognormal(8, 1, n) if weighted else None
        after = (
            before + random.normal(-0.1, 0.1) + random.choice([0.01, 0.2]) * random.standard_t(2, n)
        )
        path = []
        for _ in range(6):
            path.append(severity(before, after, words, tolerance))
            after = after + random.lognormal(-2, 2, n) * (random.random(n) < 0.3)
        assert path == sorted(path)
        seen.update(path)
    assert seen == {0, 1, 2}
