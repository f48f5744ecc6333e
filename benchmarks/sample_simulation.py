"""Coverage of intervals with several samples a prompt: python -m benchmarks.sample_simulation

It prints the figures of reports/statistics. Every draw is seeded, and no model runs.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.gate_simulation import Pair, gate_rate, measure, standard_rates
from ihtox_eval.render.tables import markdown_table
from ihtox_eval.results.stats.measures import compare

SAMPLES = 4


class Coverage(NamedTuple):
    """Shares of the simulated runs."""

    rate: float  # whose interval holds the true rate
    unclustered: float  # the same for Wilson's interval over all replies
    change: float  # whose interval holds the true change, of a remedy that cures half the prompts
    false_alarms: float  # that the gate fails, though only the seed changed
    power: float  # that the gate fails, where a loss is there
    t_power: float  # the same for scipy's t-test on the prompts' means


def simulate(prompts: int, rate: float, runs: int) -> Coverage:
    """Each prompt has its own chance to get stuck. Two of its replies correlate by 0.5."""
    random = np.random.default_rng([prompts, round(100 * rate)])
    chances = random.beta(rate, 1 - rate, (runs, prompts, 1))
    first, second = (random.random((2, runs, prompts, SAMPLES)) < chances).astype(float)
    cured = first * (random.random((runs, prompts, 1)) < 0.5)
    higher = chances + (1 - chances) * 0.7 / prompts**0.5
    worse = (random.random(first.shape) < higher).astype(float)
    harmed = [Pair(*pair, None, "cluster") for pair in zip(first, worse, strict=True)]
    befores = [measure(scores, None, "cluster") for scores in first]
    afters = (measure(scores, None, "cluster") for scores in cured)
    changes = [change.interval() for change in map(compare, befores, afters)]
    naive = [stats.binomtest(int(s.sum()), s.size).proportion_ci(method="wilson") for s in first]

    def share(intervals: list, truth: float) -> float:
        return float(np.mean([low <= truth <= high for low, high in intervals]))

    return Coverage(
        share([before.interval for before in befores], rate),
        share(naive, rate),
        share(changes, -rate / 2),
        gate_rate([Pair(*pair, None, "cluster") for pair in zip(first, second, strict=True)]),
        gate_rate(harmed),
        standard_rates(harmed)[0],
    )


if __name__ == "__main__":
    header = ["Prompts", "Stuck", "Rate covered", "Without clusters", "Change covered"]
    rows = [
        [str(prompts), f"{rate:.0%}", *(f"{x:.1%}" for x in simulate(prompts, rate, 2000))]
        for prompts in (12, 32, 128)
        for rate in (0.05, 0.3)
    ]
    print("\n".join(markdown_table([*header, "False alarms", "Power", "t-test"], rows)))
