"""lm-eval's aggregations, as functions of sums over documents, so that some can be left out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ihtox_eval.estimates.means import Floats


@dataclass(frozen=True)
class Aggregation:
    parts: Callable[[Any], tuple[float, ...]]
    """A logged value as numbers to sum. The last is the document's weight."""
    statistic: Callable[[Floats], Floats]
    """The metric from those sums, which lie along the last axis."""
    logarithmic: bool = False
    """Whether `statistic` gives the metric's logarithm, as for perplexity."""
    bounds: tuple[float, float] | None = None
    """Set for scores of a whole corpus, which a single document does not have."""
    is_log_likelihood: bool = False
    """Whether the metric itself is the logarithm of a perplexity, as bits per byte is."""


def safe_exp(value: float) -> float:
    return math.exp(min(value, 700))  # JSON has no infinity


def _single(value: Any) -> tuple[float, ...]:
    return float(value), 1.0


def _pair(value: Any) -> tuple[float, ...]:
    total, weight = value
    return float(total), float(weight)


def _pooled(values: Any) -> tuple[float, ...]:
    return float(sum(values)), float(len(values))


def _confusion(value: Any) -> tuple[float, ...]:
    gold, predicted = value
    if not {gold, predicted} <= {0, 1}:
        raise ValueError("not a binary label")
    return float(gold * predicted), float(gold), float(predicted), 1.0


def _divide(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros_like(above), where=below != 0)


def _ratio(sums: Floats) -> Floats:
    return _divide(sums[..., 0], sums[..., 1])


def _f1(sums: Floats) -> Floats:
    return _divide(2 * sums[..., 0], sums[..., 1] + sums[..., 2])


def _matthews(sums: Floats) -> Floats:
    hits, gold, predicted, n = np.moveaxis(sums, -1, 0)
    variances = gold * (n - gold) * predicted * (n - predicted)
    return _divide(np.asarray(n * hits - gold * predicted), np.sqrt(np.maximum(variances, 0)))


MEAN = Aggregation(_single, _ratio)
_WEIGHTED_PERPLEXITY = Aggregation(_pair, lambda sums: -_ratio(sums), logarithmic=True)
BY_NAME = {
    "mean": MEAN,
    "nanmean": MEAN,
    "perplexity": Aggregation(_single, lambda sums: -_ratio(sums), logarithmic=True),
    "weighted_perplexity": _WEIGHTED_PERPLEXITY,
    "bits_per_byte": Aggregation(
        _pair, lambda sums: -_ratio(sums) / math.log(2), is_log_likelihood=True
    ),
}
_GUESSES = [
    *dict.fromkeys(BY_NAME.values()),
    Aggregation(_confusion, _f1, bounds=(0.0, 1.0)),
    Aggregation(_confusion, _matthews, bounds=(-1.0, 1.0)),
    Aggregation(_pooled, _ratio),
    Aggregation(_pair, _ratio),
]
_NOT_SUMS = {"median", "bleu", "chrf", "chrf++", "ter", "brier_score", "bypass"}


def candidates(name: str | None) -> list[Aggregation]:
    """What the aggregation `name` may be. A task's own function is logged only as source code."""
    if name in BY_NAME:
        return [BY_NAME[name]]
    return [] if name in _NOT_SUMS else _GUESSES
