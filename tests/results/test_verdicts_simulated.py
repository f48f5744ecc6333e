"""The gate's promises on graded metrics: benchmarks/gate_simulation.py in brief, and order."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ihtox_eval.results.gate import BY_SEVERITY

SCRIPT = Path(__file__).parents[2] / "benchmarks/gate_simulation.py"
simulation = SimpleNamespace(**runpy.run_path(SCRIPT))
Pair = simulation.Pair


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
