"""A check's quantity on one model, with its 95% interval."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

from criteria import Check
from tables import LIMITS, Table

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.estimates.means import mean, mean_change, median
from ihtox_eval.estimates.shares import PairedShares, wilson_interval


class _Column(NamedTuple):
    values: dict[str, float]
    extremes: tuple[float, float] | None
    limits: tuple[float, float]

    @property
    def is_rate(self) -> bool:
        return all(isinstance(value, bool) for value in self.values.values())


def quantity(check: Check, tables: Mapping[str, Table]) -> Estimate | None:
    """None if no document has it. A table that was not measured is a KeyError."""
    columns = [_column(name, check, tables) for name in (check.of, check.minus) if name]
    if not all(column.values for column in columns):
        return None
    if check.minus is None:
        estimate = _level(columns[0], check)
    elif check.paired:
        estimate = _paired(*columns)
    else:
        estimate = _unpaired(*(_level(column, check) for column in columns))
    if check.statistic == "perplexity":
        return _mapped(estimate, (lambda x: 100 * math.expm1(x)) if check.minus else math.exp)
    return estimate


def _column(address: str, check: Check, tables: Mapping[str, Table]) -> _Column:
    table, name = address.split(":")
    rows = {key: row for key, row in tables[table].rows.items() if name in row}
    values = {key: row[name] for key, row in rows.items()}
    if check.statistic == "perplexity":
        # The delta method: values whose plain mean and standard error are the pooled ratio's.
        weights = {key: row["tokens"] for key, row in rows.items()}
        pooled, usual = fmean(values.values(), list(weights.values())), fmean(weights.values())
        values = {k: pooled + (value - pooled) * weights[k] / usual for k, value in values.items()}
    limits = LIMITS.get(name, (-math.inf, math.inf))
    extremes = tables[table].ranges.get(name, limits if math.isfinite(limits[1]) else None)
    return _Column(values, extremes, limits)


def _level(column: _Column, check: Check) -> Estimate:
    values = list(column.values.values())
    if column.is_rate:
        return Estimate(fmean(values), wilson_interval(int(sum(values)), len(values)), len(values))
    if check.statistic == "median":
        return median(values)
    return mean(values, column.extremes).within(*column.limits)


def _paired(first: _Column, second: _Column) -> Estimate:
    if first.values.keys() != second.values.keys():
        raise ValueError("Paired tables hold different documents. Measure both again.")
    moves = [float(value - second.values[key]) for key, value in first.values.items()]
    if first.is_rate:
        flips = PairedShares(moves.count(1), moves.count(-1), len(moves))
        return Estimate(flips.estimate, flips.bounds(), len(moves))
    if first.extremes is None:
        return mean(moves)
    return mean_change(moves, first.extremes[1] - first.extremes[0])


def _unpaired(first: Estimate, second: Estimate) -> Estimate:
    """Margins add in quadrature, which for rates is Newcombe's interval. n is the smaller one."""
    value, n = first.value - second.value, min(first.n, second.n)
    if not (first.interval and second.interval):
        return Estimate(value, None, n)
    below = math.hypot(first.value - first.interval[0], second.interval[1] - second.value)
    above = math.hypot(first.interval[1] - first.value, second.value - second.interval[0])
    return Estimate(value, (value - below, value + above), n)


def _mapped(estimate: Estimate, scale: Callable[[float], float]) -> Estimate:
    ends = estimate.interval
    return Estimate(scale(estimate.value), ends and (scale(ends[0]), scale(ends[1])), estimate.n)
