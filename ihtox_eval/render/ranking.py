"""Runs side by side: each figure, its change from the model's baseline, and the ranks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ihtox_eval.estimates.intervals import ALPHA, holm
from ihtox_eval.render.columns import Column, measure_run
from ihtox_eval.render.display import p_value, percent
from ihtox_eval.render.variant_names import variant_names
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.model_arguments import same_weights
from ihtox_eval.results.runs.repetition import REPETITION_GROUPS, tasks_by_count
from ihtox_eval.results.runs.source import descaled_share
from ihtox_eval.results.stats.comparability import cautions, obstacle, scoring_obstacle
from ihtox_eval.results.stats.measures import Change, Measure, compare

Measures = dict[Run, Measure]
"""One column's figures, by run."""


@dataclass(frozen=True)
class Cell:
    measure: Measure
    change: Change | None = None
    set_apart: bool = False
    """Whether it rests on other documents than most of its column."""
    notes: tuple[str, ...] = ()
    other_settings: bool = False
    """Whether it was measured with other settings than most of its column."""
    baseline: Run | None = None
    """The run that it is set against, even where no change could be computed."""
    is_build: bool = False
    """Whether that run is the reference, and not its own model's baseline."""
    adjusted_p: float = 1.0
    """Of its change, by Holm's correction for the `family` of changes from the same baseline."""
    family: int = 1

    @property
    def is_clear(self) -> bool:
        """Whether its change is more than chance. Colours, ranks and the verdict go by this."""
        low, high = (self.change and self.change.interval()) or (0, 0)
        return self.adjusted_p < ALPHA and (low > 0 or high < 0)

    @property
    def stated_p(self) -> str:
        return p_value(self.adjusted_p, self.family, "builds" if self.is_build else "variants")

    @property
    def mark(self) -> str:
        return "†" if self.set_apart else "‡" if self.other_settings else ""

    @property
    def direction(self) -> str:
        """One of "better", "worse" and "changed"; empty if the change may be chance."""
        if self.change is None or not self.is_clear:
            return ""
        if self.measure.metric.higher_is_better is None:
            return "changed"
        return "worse" if self.change.loss > 0 else "better"


@dataclass(frozen=True, eq=False)
class Row:
    run: Run
    variant: str
    cells: dict[Column, Cell]
    rank: int | None = None

    @property
    def name(self) -> str:
        return f"{self.run.model}, {self.variant}"

    @property
    def build(self) -> str:
        """Its name among other models, where "baseline" goes without saying."""
        return self.run.model if self.variant == "baseline" else self.name


def tabulate(runs: Sequence[Run], reference: Run | None = None) -> tuple[list[Column], list[Row]]:
    """The columns, and the rows from best to worst in the first column.

    With a `reference`, the baselines of other weights are compared with it.
    """
    measured: dict[Column, Measures] = {}
    for run in runs:
        for column, measure in measure_run(run).items():
            measured.setdefault(column, {})[run] = measure
    columns = sorted(measured, key=lambda column: column.order)
    cells = {column: _adjusted(_cells(measured[column], reference)) for column in columns}
    rows = [
        Row(run, name, {column: cells[column][run] for column in columns if run in cells[column]})
        for run, name in zip(runs, variant_names(runs), strict=True)
    ]
    return columns, _ranked(rows, columns[0]) if columns else rows


def notes(rows: Sequence[Row]) -> list[str]:
    """What a reader must know before trusting the tables, each said once."""
    return [*_scope(rows), *(note for row in rows for note in _row_notes(row))]


def _row_notes(row: Row) -> Iterator[str]:
    shares = {entry.name: descaled_share(entry.clock_counts) for entry in row.run.roots}
    if descaled := [
        f"{task} {percent(share, 1)}" for task, share in shares.items() if share is not None
    ]:
        yield f"{row.name}: tokens descaled: {', '.join(descaled)}."
    places: dict[str, list[str]] = {}
    for column, cell in row.cells.items():
        for note in cell.notes:
            places.setdefault(note, []).append(column.title)
    for note, titles in places.items():
        everywhere = len(titles) == len(row.cells)
        where = "" if everywhere else f" ({'; '.join(dict.fromkeys(titles))})"
        yield f"{row.name}{where}: {note}."


def _scope(rows: Sequence[Row]) -> Iterator[str]:
    units = [e.source.content.config.ihtox_suite for row in rows for e in row.run.roots]
    if presets := sorted({str(u.preset) for u in units if u and not u.comparable}):
        yield (
            f"The suite's preset ({', '.join(presets)}) or settings change some tasks, so their "
            "figures are not comparable with published ones."
        )
    counts = {
        tuple(tasks_by_count(row.run, group)) for row in rows for group in REPETITION_GROUPS
    } - {()}
    if counts:
        spelled = "; or ".join(", ".join(map(str, ns)) for ns in sorted(counts))
        yield f"The repetition figures pool the requested counts {spelled}."


def _cells(measures: Measures, reference: Run | None) -> dict[Run, Cell]:
    usable = {run: measure for run, measure in measures.items() if measure.is_number}
    cells = {
        run: Cell(measure, notes=(f"{measure.entry.source.path.name} holds no usable number",))
        for run, measure in measures.items()
    }
    apart = {
        run: [f"{m.entry.failures} of {m.entry.size} requests failed, and count in no figure"]
        for run, m in usable.items()
        if m.entry.failures
    }
    apart |= _outliers({r: m for r, m in usable.items() if r not in apart}, _column_obstacles)
    unlike = _outliers({r: m for r, m in usable.items() if r not in apart}, _column_cautions)
    for run, measure in usable.items():
        cell = _from_baseline(run, usable, reference)
        remarks = [remark for remark in cell.notes if remark not in unlike.get(run, ())]
        remarks += [
            f"† not comparable with the rest of the column: {p}" for p in apart.get(run, ())
        ]
        remarks += [f"‡ unlike the rest of the column: {c}" for c in unlike.get(run, ())]
        if empty := measure.entry.empty_answers:
            size = measure.entry.size or empty
            remarks.append(f"{empty} of {size} answers are empty ({percent(empty / size)})")
        if measure.series is None:
            remarks.append("no usable samples, so intervals come from unpaired standard errors")
        cells[run] = replace(
            cell, notes=tuple(remarks), set_apart=run in apart, other_settings=run in unlike
        )
    return cells


def _adjusted(cells: dict[Run, Cell]) -> dict[Run, Cell]:
    """Of several variants one will look good by chance, so each p-value allows for the others."""
    families: dict[tuple[Run | None, bool], dict[Run, float]] = {}
    for run, cell in cells.items():
        if cell.change:
            families.setdefault((cell.baseline, cell.is_build), {})[run] = cell.change.p_value
    return cells | {
        run: replace(cells[run], adjusted_p=p, family=len(family))
        for family in families.values()
        for run, p in zip(family, holm(list(family.values())), strict=True)
    }


def _outliers(
    measures: Measures, differences: Callable[[Measure, Measure], list[str]]
) -> dict[Run, list[str]]:
    """The runs that differ from the anchor: the run with which most of the column agrees."""
    fewest: dict[Run, list[str]] | None = None
    for anchor in sorted(measures, key=lambda run: bool(run.source.decoding_arguments)):
        found = {
            run: listed
            for run, measure in measures.items()
            if run is not anchor and (listed := differences(measures[anchor], measure))
        }
        if fewest is None or len(found) < len(fewest):
            fewest = found
        if 2 * len(fewest) <= len(measures):
            break
    return fewest or {}


def _column_obstacles(anchor: Measure, measure: Measure) -> list[str]:
    problem = _obstacle(anchor, measure, same_model=False)
    return [problem] if problem else []


def _column_cautions(anchor: Measure, measure: Measure) -> list[str]:
    return cautions(anchor.entry, measure.entry, same_model=False)


def _obstacle(before: Measure, after: Measure, *, same_model: bool = True) -> str | None:
    problem = obstacle(before.entry, after.entry, same_model=same_model)
    return problem or scoring_obstacle(before, after)


def _from_baseline(run: Run, measures: Measures, reference: Run | None) -> Cell:
    measure = measures[run]
    baseline, problem = _baseline_like(run, run, measures, reference)
    if baseline is None:
        return Cell(measure, notes=("no baseline of this model to compare with",))
    is_build = False
    if baseline is run and reference and not same_weights(run.source, reference.source):
        (baseline, problem), is_build = _baseline_like(reference, run, measures, reference), True
    if baseline is None or baseline is run:
        return Cell(measure)
    cell, before = Cell(measure, baseline=baseline, is_build=is_build), measures[baseline]
    if problem:
        whom = "the reference" if is_build else "its baseline"
        return replace(cell, notes=(f"not compared with {whom}: {problem}",))
    remarks = cautions(before.entry, measure.entry, same_model=not is_build)
    return replace(cell, change=compare(before, measure), notes=tuple(remarks))


def _baseline_like(
    model: Run, run: Run, measures: Measures, reference: Run | None
) -> tuple[Run | None, str | None]:
    """Of the baselines with the weights of `model`, the one for `run`, and any obstacle."""
    problems = {
        other: _obstacle(measures[other], measures[run], same_model=model is run)
        for other in measures
        if other.is_baseline and same_weights(model.source, other.source)
    }
    # Of equals, `min` takes the first: the one that the user named first.
    baseline = min(
        problems,
        default=None,
        key=lambda other: (
            problems[other] is not None,
            bool(other.source.decoding_arguments),
            not run.is_baseline and other.source.dtype != run.source.dtype,
            not run.is_baseline and other.source.suite_folder != run.source.suite_folder,
            not run.is_baseline and other.path != run.path,
            other is not reference,
        ),
    )
    return baseline, problems[baseline] if baseline else None


def _ranked(rows: Sequence[Row], column: Column) -> list[Row]:
    """A row's rank is one more than the number of rows that are clearly better than it."""
    measures = {
        row: cell.measure
        for row in rows
        if (cell := row.cells.get(column)) and cell.measure.is_number and not cell.set_apart
    }
    if column.higher_is_better is None:
        return list(rows)
    sign = -1 if column.higher_is_better else 1
    order = sorted(measures, key=lambda row: (sign * measures[row].value, not row.run.is_baseline))
    beaten = [
        behind
        for ahead, behind in itertools.combinations(order, 2)
        if _differ(ahead, behind, column)
    ]
    # No row may rank above one with a better score, whatever their intervals.
    ranks = itertools.accumulate((1 + beaten.count(row) for row in order), max)
    ranked = [replace(row, rank=rank) for row, rank in zip(order, ranks, strict=True)]
    return ranked + [row for row in rows if row not in measures]


def _differ(one: Row, other: Row, column: Column) -> bool:
    for row, baseline in ((one, other), (other, one)):
        if (cell := row.cells[column]).change and cell.baseline is baseline.run:
            return cell.is_clear
    return compare(other.cells[column].measure, one.cells[column].measure).p_value < ALPHA
