"""The gate's false alarms and power beside scipy's tests: python -m benchmarks.gate_simulation

It prints the figures of reports/statistics. Every draw is seeded, and no model runs.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import stats

from ihtox_eval.estimates.means import Floats
from ihtox_eval.render.tables import markdown_table
from ihtox_eval.results.gate import Check, check_changes
from ihtox_eval.results.policy import Limits, Policy, Rule
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import BY_NAME, MEAN
from ihtox_eval.results.stats.measures import Measure, compare
from ihtox_eval.results.stats.series import Series

TOLERANCE = Policy().tolerance


class Pair(NamedTuple):
    """Two runs' scores, of which lower is better: one row an item, one column a document."""

    before: Floats
    after: Floats
    words: Floats | None = None
    """Set for a perplexity, whose scores are nats a word."""
    label: str = "item"
    """The field of a document that names its row: "cluster" for the samples of a prompt."""


Draw = Callable[[Generator, int, float], Pair]
"""From the number of items, and the true loss in standard deviations of an item's change."""


def normal(random: Generator, n: int, loss: float) -> Pair:
    before = random.normal(3, 0.3, (n, 1))
    return Pair(before, before + 0.25 * random.normal(loss, 1, (n, 1)))


def skewed_scores(random: Generator, n: int, loss: float) -> Pair:
    """Each run's scores are exponential, so the changes have long tails on both sides."""
    before, after = 1 + random.exponential(0.25 / 2**0.5, (2, n, 1))
    return Pair(before, after + 0.25 * loss)


def rare_losses(random: Generator, n: int, loss: float) -> Pair:
    """Skewed changes: many small gains balance a few large losses."""
    before = random.normal(3, 0.3, (n, 1))
    return Pair(before, before + 0.25 * (random.exponential(1, (n, 1)) - 1 + loss))


def rare_gains(random: Generator, n: int, loss: float) -> Pair:
    """The mirror image, in which most documents are worse though the mean has not changed."""
    before, after, *_ = rare_losses(random, n, -loss)
    return Pair(after, before)


def bounded(random: Generator, n: int, loss: float) -> Pair:
    before, after = random.beta(2, 5, (2, n, 1))
    return Pair(before, np.minimum(after + 0.23 * loss, 1))


def clustered(random: Generator, n: int, loss: float) -> Pair:
    """Three yes-or-no documents for each item, which tend to fail together."""
    chances = random.beta(1, 3, (2, n, 1))
    chances[1] += 0.42 * loss
    before, after = (random.random((2, n, 3)) < chances).astype(float)
    return Pair(before, after)


def weighted(random: Generator, n: int, loss: float) -> Pair:
    """A perplexity over articles whose lengths vary as WikiText's do."""
    before, after, *_ = normal(random, n, loss)
    return Pair(before, after, random.lognormal(8, 0.8, n))


def collapses(random: Generator, n: int, loss: float) -> Pair:
    """Scores near the best, of which a few fall to the worst. `loss` is the mean loss itself."""
    before, after = random.uniform(0, 0.02, (2, n, 1))
    return Pair(before, np.where(random.random((n, 1)) < loss / 0.99, 1.0, after))


DRAWS: list[Draw] = [normal, bounded, clustered, weighted, skewed_scores, rare_losses, rare_gains]


@cache
def _documents(items: int, each: int, label: str) -> list[Document]:
    plain = (Document("task", str(i), i, i, 0, None, None, {}) for i in range(items * each))
    return [replace(document, **{label: str(document.row // each)}) for document in plain]


def measure(scores: Floats, words: Floats | None, label: str = "item") -> Measure:
    flat, documents = scores.ravel(), _documents(*scores.shape, label)
    if words is None:
        series = Series(documents, np.stack([flat, np.ones_like(flat)], axis=1), MEAN)
    else:
        parts = np.stack([-flat * words, words], axis=1)
        series = Series(documents, parts, BY_NAME["weighted_perplexity"])
    value = series.estimate if words is None else float(np.exp(series.estimate))
    metric = Metric("score,none", value, None, False, None)
    return Measure(Entry("task", None, {metric.key: metric}), metric, series)


def checks(pairs: Sequence[Pair], tolerance: float = TOLERANCE) -> list[Check]:
    """The gate's verdicts on a run with one metric for each pair."""
    changes = [compare(*(measure(s, p.words, p.label) for s in p[:2])) for p in pairs]
    limits = Limits(tolerance=tolerance)
    rules = [Rule(change.baseline.entry, change.baseline.metric, limits) for change in changes]
    return check_changes(list(zip(rules, changes, strict=True)), Policy())


def draws(draw: Draw, n: int, loss: float, runs: int) -> list[Pair]:
    random = np.random.default_rng([n, *draw.__name__.encode(), round(1000 * loss)])
    return [draw(random, n, loss) for _ in range(runs)]


def gate_rate(pairs: Sequence[Pair], verdict: str = "regression") -> float:
    return float(np.mean([checks([pair])[0].verdict == verdict for pair in pairs]))


def standard_rates(pairs: Sequence[Pair]) -> list[float]:
    """How often the t-test, Wilcoxon's test and the sign-flip test find a loss, two-sided at 5%.

    They see each item's part in the metric's change: for a perplexity, weighted by its length.
    """
    moves = np.array([(pair.after - pair.before).mean(axis=1) for pair in pairs])
    n = moves.shape[1]
    weights = np.array([np.ones(n) if p.words is None else p.words / p.words.mean() for p in pairs])
    totals = (moves * weights).round(12)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n, 1999))
    if n <= 10:  # all of them
        signs = 1.0 - 2 * (np.arange(2**n) >> np.arange(n)[:, None] & 1)

    def sign_flip(values: Floats) -> Floats:
        return (values @ signs >= values.sum(axis=1, keepdims=True) - 1e-9).mean(axis=1)

    # Wilcoxon's test is the sign-flip test on ranks, which is exact with ties too.
    ranks = np.sign(totals) * stats.rankdata(abs(totals), axis=1)
    t = stats.ttest_1samp(totals, 0, axis=1, alternative="greater").pvalue
    return [float(np.mean(p < 0.025)) for p in (t, sign_flip(ranks), sign_flip(totals))]


def noticeable(n: int) -> float:
    """The loss, in standard deviations, that a t-test finds in about two runs of three."""
    return float(stats.t.ppf(0.975, n - 1) + 0.4) / n**0.5


def _row(draw: Draw, n: int, runs: int) -> list[str]:
    cells = [draw.__name__.replace("_", " "), str(n)]
    for loss in (0.0, noticeable(n)):
        pairs = draws(draw, n, loss, runs)
        others = " / ".join(f"{100 * rate:.1f}" for rate in standard_rates(pairs))
        cells += [f"{100 * gate_rate(pairs):.1f}", others]
    return cells


def _family_rate(n: int, runs: int) -> float:
    pairs = draws(bounded, n, 0.0, 10 * runs)
    families = (checks(pairs[i : i + 10]) for i in range(0, len(pairs), 10))
    return float(np.mean([any(c.verdict == "regression" for c in found) for found in families]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="for each figure")
    runs = parser.parse_args().runs
    others = "t / Wilcoxon / sign-flip"
    header = ["Data", "n", "False alarms, %", others, "Power, %", others]
    rows = [_row(draw, n, runs) for draw in DRAWS for n in (6, 8, 32)]
    print("\n".join(markdown_table(header, rows)), flush=True)
    for n in (2, 3, 4, 5, 200):
        print(f"False alarms, bounded, n = {n}: {gate_rate(draws(bounded, n, 0.0, runs)):.1%}")
    for n in (6, 8, 32):
        print(f"False alarms among 10 bounded metrics, n = {n}: {_family_rate(n, runs // 4):.1%}")
    for n in (32, 200, 300, 600):
        wrong = gate_rate(draws(collapses, n, 1.01 * TOLERANCE, runs), "pass")
        print(f"Wrong passes under rare collapses, n = {n}: {wrong:.1%}")


if __name__ == "__main__":
    main()
