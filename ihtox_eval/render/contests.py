"""Each baseline against its variants, by usable replies: which is best, and which are as good."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ihtox_eval.estimates.intervals import ALPHA, ROUNDING
from ihtox_eval.render.columns import Column
from ihtox_eval.render.ranking import Cell, Row
from ihtox_eval.results.stats.measures import Change, Measure, compare


class Result(NamedTuple):
    """One variant on one task."""

    row: Row
    cells: dict[str, Cell]  # by metric

    @property
    def usable(self) -> Measure:
        return self.cells["usable"].measure

    @property
    def gain(self) -> Change:
        change = self.cells["usable"].change
        assert change
        return change

    @property
    def prompts(self) -> int:
        if series := self.usable.series:
            return int(series.clusters.max()) + 1
        return max((self.usable.size or 1) // self.usable.entry.samples_each, 1)

    @property
    def costs(self) -> dict[Column, Cell]:
        """Its figures on the other tasks, which a remedy may harm."""
        return {column: cell for column, cell in self.row.cells.items() if column.is_cost}

    def share(self, metric: str) -> float:
        return self.cells[metric].measure.value if metric in self.cells else 0.0


# What decides between variants with as many usable replies, in order. Less is better.
_TIE_BREAKS: dict[str, Callable[[Result], float]] = {
    "has the surest gain": lambda r: not r.cells["usable"].is_clear,
    "loops least": lambda r: round(max(r.share("stuck_rate"), r.share("degenerate_rate")), 9),
    "spends the fewest tokens": lambda r: r.share("tokens"),
}


@dataclass(frozen=True)
class Contest:
    base: Result
    variants: Sequence[Result]
    """Those that could be compared with it."""
    failed: int
    """The failed requests of all its variants."""

    @cached_property
    def tied(self) -> list[Result]:
        """The variants with the most usable replies, the one to prefer first."""
        most = max(result.usable.value for result in self.variants)
        tied = [result for result in self.variants if result.usable.value > most - ROUNDING]
        return sorted(tied, key=lambda result: [key(result) for key in _TIE_BREAKS.values()])

    @property
    def best(self) -> Result:
        return self.tied[0]

    @property
    def tie_break(self) -> str | None:
        """Why `best` is preferred to the next that ties with it; None if nothing parts them."""
        reasons = _TIE_BREAKS.items() if len(self.tied) > 1 else ()
        return next((why for why, key in reasons if key(self.best) != key(self.tied[1])), None)

    @property
    def close(self) -> list[Result]:
        """The variants with fewer usable replies than the best, by what may be chance."""
        behind = (result for result in self.variants if result not in self.tied)
        return [r for r in behind if compare(r.usable, self.best.usable).p_value >= ALPHA]


def contests(columns: Sequence[Column], rows: Sequence[Row]) -> list[Contest]:
    """One for each baseline, on the first task that tells usable replies from others."""
    tasks = sorted((c.order[1], c.task) for c in columns if c.metric == "usable")
    results = [
        Result(row, {c.metric: cell for c, cell in row.cells.items() if c.task == task})
        for row in rows
        for _, task in tasks[:1]
    ]
    needed = {"usable", "stuck_rate"}
    results = [r for r in results if r.cells.keys() >= needed and r.usable.is_number]
    return [_contest(result, results) for result in results if _is_base(result)]


def _is_base(result: Result) -> bool:
    cell = result.cells["usable"]
    return result.row.run.is_baseline and (cell.is_build or not cell.change)


def _contest(base: Result, results: Sequence[Result]) -> Contest:
    own = [r for r in results if r.cells["usable"].baseline is base.row.run and not _is_base(r)]
    variants = [r for r in own if r.cells["usable"].change and not r.row.run.is_baseline]
    return Contest(base, variants, sum(r.usable.entry.failures for r in (base, *own)))
