"""The report's figures, drawn as SVG. No pyplot, so a caller's own plots are left alone."""

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from ihtox_eval.messages import printable
from ihtox_eval.render.columns import Column
from ihtox_eval.render.display import excerpt
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.plotting import COLOURS, GREY, STYLE, colour_at
from ihtox_eval.render.ranking import Row
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.repetition import REPETITION_GROUPS, tasks_by_count
from ihtox_eval.results.stats.measures import Change, Measure

_MARKERS = "osDvP"
_MOST_DOTS = 120


@dataclass(frozen=True)
class Panel:
    description: str
    svg: str


@dataclass(frozen=True)
class Figures:
    counts: list[Panel]
    vocabularies: list[Panel]
    trade_offs: list[Panel]
    legend: list[tuple[str, str]]
    """The colour and name of each numbered point in `trade_offs`."""


def draw_figures(board: Leaderboard) -> Figures:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with whatever fonts a model's name needs.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        gain = board.columns[0]
        moved = [row for row in board.rows if _change(row, gain)]
        costs = [c for c in board.columns[1:] if c.is_cost and any(_change(r, c) for r in moved)]
        groups = [
            (row, name)
            for row in board.rows
            for name in REPETITION_GROUPS
            if tasks_by_count(row.run, name)
        ]
        first_groups = dict(reversed(groups))
        twins = [
            r for r in board.rows if all((r, name) in groups for name in REPETITION_GROUPS[1:])
        ]
        return Figures(
            [_counts(row, first_groups[row]) for row in board.rows if row in first_groups],
            [_vocabularies(row) for row in twins],
            [_trade_off(moved, gain, cost) for cost in costs],
            [(colour_at(place), row.name) for place, row in enumerate(moved)],
        )


def _counts(row: Row, group: str) -> Panel:
    tasks = tasks_by_count(row.run, group)
    axes = _count_axes(row, list(tasks), "" if group == "repetition" else f" ({group})")
    points = np.array([point for n, task in tasks.items() for point in _points(n, task)])
    if len(points):
        # A little seeded sideways noise keeps equal counts from hiding each other.
        x = points[:, 0] * 2 ** np.random.default_rng(0).uniform(-0.22, 0.22, len(points))
        y, ran = points[:, 1], points[:, 2] > 0
        axes.plot(x[~ran], y[~ran], "o", c=COLOURS[0], ms=4, mew=0, alpha=0.45, label="one answer")
        axes.plot(x[ran], y[ran], "^", c=COLOURS[1], ms=5.5, mew=0, alpha=0.7, label="runaway")
    means = [count.value if (count := t.metric("count")) else math.nan for t in tasks.values()]
    axes.plot(list(tasks), means, "_-", color="#111827", lw=1.1, label="mean")
    axes.legend(loc="lower right")
    return _panel(axes, f"Produced against requested count: {row.name}")


def _points(requested: int, task: Entry) -> list[tuple[int, Any, Any]]:
    count, runaway = task.metric("count"), task.metric("runaway")
    if not (count and runaway):
        return []
    # Documents are in the order of their hashes, so the first ones are a fair sample.
    values = [(d.values.get(count.key), d.values.get(runaway.key)) for d in task.documents or []]
    return [
        (requested, produced, ran)
        for produced, ran in values[:_MOST_DOTS]
        if all(isinstance(value, int | float) and 0 <= value < 2**53 for value in (produced, ran))
    ]


def _vocabularies(row: Row) -> Panel:
    groups = {name: tasks_by_count(row.run, f"repetition_{name}") for name in ("common", "rare")}
    axes = _count_axes(row, sorted({n for tasks in groups.values() for n in tasks}))
    for (name, tasks), colour, marker in zip(groups.items(), COLOURS[2:], _MARKERS, strict=False):
        means = {n: Measure.of(t, m) for n, t in tasks.items() if (m := t.metric("count"))}
        x, y = list(means), [mean.value for mean in means.values()]
        axes.plot(x, y, f"{marker}-", color=colour, ms=4, lw=1.3, label=f"{name} words")
        ends = [mean.interval or (math.nan, math.nan) for mean in means.values()]
        axes.vlines(x, [max(low, 0) for low, _ in ends], [high for _, high in ends], colour, lw=1)
    axes.set_ylabel("Mean produced count")
    axes.legend(loc="lower right")
    return _panel(axes, f"Common against rare words: {row.name}")


def _count_axes(row: Row, requested: Sequence[int], suffix: str = "") -> Axes:
    model = excerpt(row.run.model.rstrip("/").rpartition("/")[2], 42)
    axes = _axes(f"{model}\n{excerpt(row.variant + suffix, 42)}")
    low, high = min(requested) / 1.5, max(requested) * 1.5
    top = 2 * max(2 * max(requested), max(requested) + 64)
    axes.plot([low, high], [low, high], "--", color=GREY, lw=0.9, label="as requested")
    axes.set_xscale("log", base=2)
    axes.set_yscale("symlog", base=2, linthresh=1, linscale=0.5)  # a count can be 0
    ticks = [0, *(4**power for power in range(int(math.log(top, 4)) + 1))]
    axes.set_xticks(requested, map(str, requested))
    axes.set_yticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set(xlim=(low, high), ylim=(-0.3, top), xlabel="Requested count", ylabel="Produced count")
    return axes


def _trade_off(rows: Sequence[Row], gain: Column, cost: Column) -> Panel:
    axes = _axes(excerpt(cost.title, 42))
    axes.axhline(0, color=GREY, lw=0.8)
    axes.axvline(0, color=GREY, lw=0.8)
    for place, row in enumerate(rows):
        if not ((paid := _change(row, cost)) and (gained := _change(row, gain))):
            continue
        x, y, colour = paid.loss, -gained.loss, colour_at(place)
        axes.plot(paid.losses(), [y, y], color=colour, lw=1)
        axes.plot([x, x], np.negative(gained.losses()), color=colour, lw=1)
        axes.plot(x, y, "o", color=colour, ms=12, mec="white", zorder=3)
        axes.text(x, y, str(place + 1), color="white", size=7.5, ha="center", va="center_baseline")
        for axis, change in ((axes.xaxis, paid), (axes.yaxis, gained)):
            if change.relative or change.baseline.metric.is_share:
                unit = "%" if change.relative else " pts"
                axis.set_major_formatter(PercentFormatter(xmax=1, symbol=unit))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.margins(0.1)
    axes.set_xlabel(_axis_label("Cost", cost, "fall" if cost.higher_is_better else "rise"))
    axes.set_ylabel(_axis_label("Gain", gain, "rise" if gain.higher_is_better else "fall"))
    return _panel(axes, f"Gain in {gain.title} against cost in {cost.title}")


def _axis_label(role: str, column: Column, move: str) -> str:
    return printable(excerpt(f"{role}: {move} in {column.quantity}", 42))


def _change(row: Row, column: Column) -> Change | None:
    return row.cells[column].change if column in row.cells else None


def _axes(title: str) -> Axes:
    # Fixed margins line the panels up, and draw twice as fast as a layout engine.
    axes = Figure(figsize=(3.9, 3.2)).add_axes((0.185, 0.145, 0.785, 0.725))
    axes.set_title(printable(title))
    return axes


def _panel(axes: Axes, description: str) -> Panel:
    svg = io.StringIO()
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    if isinstance(axes.figure, Figure):
        axes.figure.savefig(svg, format="svg", metadata=blank)
    return Panel(description, svg.getvalue())
