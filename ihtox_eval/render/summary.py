"""What a report opens with: a few columns, two sentences a model, and the finding on builds."""

from collections.abc import Sequence
from typing import NamedTuple

from ihtox_eval.estimates.intervals import ROUNDING
from ihtox_eval.render.columns import Column, Table
from ihtox_eval.render.contests import Contest, Result, contests
from ihtox_eval.render.display import counted, listed, percent, value_style
from ihtox_eval.render.ranking import Row
from ihtox_eval.results.runs import Run

_OF_REPLIES = ("usable", "stuck_rate", "cut_off_rate", "tokens")  # a loop that is ended is cut off
_MOST_COLUMNS = 3


class Answer(NamedTuple):
    rows: list[Row]
    """A baseline, then its variants."""
    text: str


class Summary(NamedTuple):
    columns: list[Column]
    answers: list[Answer]
    finding: str
    """On the builds against the reference; empty without one."""


def summarize(columns: Sequence[Column], rows: Sequence[Row], reference: Run | None) -> Summary:
    """By usable replies where a task tells them, and otherwise by the main table."""
    found = {contest.base.row: contest for contest in contests(columns, rows)}
    main = [column for column in columns if column.table is Table.MAIN]
    shown = main[:_MOST_COLUMNS]
    if found:
        task = next(iter(found.values())).base.usable.entry.name
        by_metric = {column.metric: column for column in columns if column.task == task}
        shown = [by_metric[metric] for metric in _OF_REPLIES if metric in by_metric]
    answers = [
        Answer(family, _of_contest(found[family[0]]) if family[0] in found else _of(family, main))
        for family in _families(rows, [*shown, *main])
    ]
    answers.sort(key=lambda answer: answer.rows[0].run is not reference)
    judged = list(dict.fromkeys([*shown[:2], *main]))
    return Summary(shown, answers, _finding(rows, judged, reference) if reference else "")


def _families(rows: Sequence[Row], columns: Sequence[Column]) -> list[list[Row]]:
    """Each baseline with its variants. A variant without one stands alone."""
    families: dict[Run, list[Row]] = {}
    for row in rows:
        cell = next((row.cells[column] for column in columns if column in row.cells), None)
        own = cell and not cell.is_build and (cell.change or not row.run.is_baseline)
        families.setdefault((own and cell and cell.baseline) or row.run, []).append(row)
    order = {row.run: place for place, row in enumerate(rows)}
    return [
        sorted(families[head], key=lambda row: row.run is not head)
        for head in sorted(families, key=order.__getitem__)
    ]


def _of_contest(contest: Contest) -> str:
    base = contest.base
    stuck, usable = (percent(base.share(metric)) for metric in ("stuck_rate", "usable"))
    replies = counted(base.usable.size or 0, "reply", "replies")
    padded = (
        f" pads a list in another {percent(share)}," if (share := base.share("padded_rate")) else ""
    )
    first = f"{base.row.run.model} gets stuck in {stuck} of {replies},{padded}"
    return f"{first} and {usable} are usable. {_best_variant(contest)}"


def _best_variant(contest: Contest) -> str:
    if contest.failed:
        return f"{counted(contest.failed, 'request')} failed, so run it again before you choose."
    if not contest.variants:
        return "No remedy was compared."
    if (best := contest.best).gain.estimate <= ROUNDING:
        if len(contest.variants) > 1:
            return "No variant gives more usable replies."
        return f"The variant {best.row.variant} gives no more usable replies."
    usable, cell = percent(best.usable.value), best.cells["usable"]
    gain = f"The variant {best.row.variant} raises that to {usable}"
    stated = cell.stated_p
    if len(contest.tied) > 1:
        gain = f"The variants {_names(contest.tied)} tie at {usable}"
        gain += f" ({best.row.variant} {contest.tie_break})" if contest.tie_break else ""
        # Equal gains can differ in how sure they are.
        surest = min(contest.tied, key=lambda result: result.cells["usable"].adjusted_p)
        stated = f"for {best.row.variant}, {stated}"
        if not cell.is_clear:
            stated = f"at best {surest.cells['usable'].stated_p}"
    costs = [c.title for c, cost in best.costs.items() if cost.direction == "worse"]
    harm = f"; {best.row.variant} is worse on {listed(costs)}" * bool(costs)
    if not cell.is_clear:
        prompts = counted(best.prompts, "prompt")
        return f"{gain}, which {prompts} cannot tell from chance ({stated}){harm}."
    close = f", though it cannot be told from {_names(contest.close, 'or')}" * bool(contest.close)
    return f"{gain}, which is more than chance ({stated}){close}{harm}."


def _names(results: Sequence[Result], word: str = "and") -> str:
    return listed([result.row.variant for result in results], word)


def _of(family: Sequence[Row], columns: Sequence[Column]) -> str:
    """Where no task tells usable replies: a model's first figure, and its clear changes."""
    head, *variants = family
    name = head.build
    figures = [(c, head.cells[c].measure) for c in columns if c in head.cells]
    if not (figures := [(column, measure) for column, measure in figures if measure.is_number]):
        return f"{name} has no figure."
    column, measure = figures[0]
    value = value_style(measure)(measure.value)
    first = f"{name} scores {value} on {column.title} ({column.quantity})."
    changes = [f"{row.variant} {_changes(row, columns)}" for row in variants]
    return f"{first} Beside it, {'; '.join(changes)}." if changes else first


def _changes(row: Row, columns: Sequence[Column]) -> str:
    cells = {c: row.cells[c] for c in columns if c in row.cells and row.cells[c].change}
    moves = [
        f"{direction} on {listed(titles)}"
        for direction in ("better", "worse")
        if (titles := [c.title for c, cell in cells.items() if cell.direction == direction])
    ]
    if moves:
        return f"is {', but '.join(moves)}"
    return "shows no clear change" if cells else "could not be compared"


def _finding(rows: Sequence[Row], columns: Sequence[Column], reference: Run) -> str:
    losses, harmed = [], set()
    every = [row for row in rows if any(cell.is_build for cell in row.cells.values())]
    builds = [row for row in every if any(c.is_build and c.change for c in row.cells.values())]
    for column in columns:
        cells = {row: row.cells[column] for row in builds if column in row.cells}
        if worse := [row for row, c in cells.items() if c.is_build and c.direction == "worse"]:
            losses.append(f"{_models(worse)} {_loss(column, len(worse) == 1)}")
            harmed.update(worse)
    clauses = ["; ".join(losses)] if losses else []
    if others := [row for row in builds if row not in harmed]:
        clauses.append(
            f"for {_models(others)} no loss is shown{_not_ruled_out(others, columns[0])}"
        )
    if apart := [row for row in every if row not in builds]:
        clauses.append(f"the figures of {_models(apart)} cannot be compared: the notes say why")
    first, *rest = clauses or ["there is no other build to compare"]
    return " ".join(
        [f"Compared with {reference.model}: {first}.", *(f"{c[0].upper()}{c[1:]}." for c in rest)]
    )


def _not_ruled_out(builds: Sequence[Row], column: Column) -> str:
    changes = [c for row in builds if column in row.cells and (c := row.cells[column].change)]
    most = max((c.losses()[1] for c in changes if c.baseline.metric.is_share), default=0.0)
    if not 0.005 < most <= 1:
        return ""
    return f", though “{column.quantity}” may be up to {100 * most:.0f} points worse"


def _models(builds: Sequence[Row]) -> str:
    return listed([row.build for row in builds])


def _loss(column: Column, is_one: bool) -> str:
    if column.metric == "usable":
        return f"give{'s' * is_one} fewer usable replies"
    if column.metric == "stuck_rate":
        return f"get{'s' * is_one} stuck more often"
    return f"{'is' if is_one else 'are'} worse on {column.title}"
