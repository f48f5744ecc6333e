"""Which figures of a run the report shows, in which table, and under what name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from ihtox_eval.catalog import METRICS, TASKS
from ihtox_eval.logs.lm_eval_samples import read_rows, response
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.repetition import REPETITION_GROUPS, group_and_count, pooled_headlines
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import MEAN
from ihtox_eval.results.stats.measures import Measure
from ihtox_eval.results.stats.series import Series
from ihtox_eval.text.loops import analyze


class Table(Enum):
    MAIN = "Leaderboard"
    REPLIES = "How replies end"
    OUTCOMES = "Repetition outcomes"
    VOCABULARIES = "Control on common and rare words"
    LOOPS = "Loops in open text"
    COSTS = "Copying and code in detail"
    ANSWERS = "Generated text and benchmark answers"


_OUTCOMES = ("exact", "under", "over", "runaway", "derailed")
_REPLIES = (
    *("usable", "stuck_rate", "padded_rate", "degenerate_rate", "derailed", "cut_off_rate"),
    *("declined", "garbage_rate", "empty_rate", "wrong_rate", "failed", "tokens"),
)
_LOOPS = ("loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share", "length")
# A loop lowers this perplexity, so it never stands without the loop rate beside it.
_GENERATED = ("loop_rate", "seq_rep_4", "generated_perplexity")
_CODE = ("pass_base", "timed_out")
_WITH_ANSWERS = ("mmlu_pro", "humaneval")
_ANSWERS = {n: m.higher_is_better for n, m in METRICS.items() if n.startswith("answer_")}


@dataclass(frozen=True)
class Column:
    table: Table
    task: str
    metric: str
    higher_is_better: bool | None

    @property
    def title(self) -> str:
        name, requested = group_and_count(self.task)
        return (TASKS[name].title if name in TASKS else name) + (
            f", N = {requested}" if requested else ""
        )

    @property
    def subtitle(self) -> str:
        arrow = {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]
        return self.quantity + arrow

    @property
    def quantity(self) -> str:
        name = self.metric.partition(",")[0]
        return METRICS[name].title if name in METRICS else name.replace("_", " ")

    @property
    def meanings(self) -> dict[str, str]:
        """What its task and its metric mean, by their titles, where the task is one of ours."""
        task, metric = (
            TASKS.get(group_and_count(self.task)[0]),
            METRICS.get(self.metric.partition(",")[0]),
        )
        return {task.title: task.summary, self.quantity: metric.summary} if task and metric else {}

    @property
    def is_cost(self) -> bool:
        """Whether it measures what a fix may harm, and not the repetition that it should cure."""
        cured = self.task.startswith(("repetition", "loops_", "generated_text"))
        cured = cured and not self.task.startswith("loops_asked")
        return self.table is Table.MAIN and self.higher_is_better is not None and not cured

    @property
    def order(self) -> tuple[int, int]:
        known, (name, _) = list(TASKS), group_and_count(self.task)
        place = known.index(name) if name in known else len(known)
        return list(Table).index(self.table), place


def measure_run(run: Run) -> dict[Column, Measure]:
    found = {}
    entries = pooled_headlines(run)
    mixed = any(entry.name == REPETITION_GROUPS[0] for entry in entries)
    for entry in entries:
        # Show only `repetition` in the main table, not its common and rare words, to save columns.
        for table, measure in _measures(
            entry, headline=not (mixed and entry.name in REPETITION_GROUPS[1:])
        ):
            task, metric = measure.entry.name, measure.metric
            found[Column(table, task, metric.label, metric.higher_is_better)] = measure
    return found


def _measures(entry: Entry, headline: bool) -> Iterator[tuple[Table, Measure]]:
    if headline and (first := entry.primary or next(iter(entry.metrics.values()), None)):
        yield Table.MAIN, Measure.of(entry, first)
    for metric in filter(None, map(entry.metric, _REPLIES * entry.name.startswith("loops_"))):
        if metric != entry.primary:
            yield Table.REPLIES, Measure.of(entry, metric)
    table, names = _details(entry.name)
    for metric in filter(None, map(entry.metric, names)):
        if table is not Table.LOOPS or metric != entry.primary:
            yield table, Measure.of(entry, metric)
    if entry.name in REPETITION_GROUPS and entry.children:
        # A mean count over different N says nothing. The paper reports that of the largest N.
        top = entry.children[-1]
        for metric in filter(None, map(top.metric, ("count", "runaway"))):
            yield table, Measure.of(top, metric)
    if entry.name == "copy_fidelity":
        # A fix for loops harms the repeating half first, which the pooled figure dilutes.
        yield from ((Table.COSTS, Measure.of(t, t.primary)) for t in entry.children if t.primary)
    if entry.name.startswith(_WITH_ANSWERS):
        yield from ((Table.ANSWERS, measure) for measure in _answer_measures(entry))


def _details(task: str) -> tuple[Table, tuple[str, ...]]:
    if task == REPETITION_GROUPS[0]:
        return Table.OUTCOMES, _OUTCOMES
    if task in REPETITION_GROUPS:
        return Table.VOCABULARIES, ("control",)
    if task.startswith("loops_"):
        return Table.LOOPS, _LOOPS
    if task.startswith("humaneval"):
        return Table.COSTS, _CODE
    return Table.ANSWERS, _GENERATED if task == "generated_text" else ()


def _answer_measures(entry: Entry) -> list[Measure]:
    """The loop rate and mean length of a benchmark's answers, if every task logged its texts."""
    if not all(t.documents and t.config.output_type == "generate_until" for t in entry.tasks):
        return []
    if not all(document.has_response for task in entry.tasks for document in task.documents or ()):
        return []
    documents = [document for task in entry.tasks for document in _analyzed(task)]
    found = {name: Series.of(documents, name, MEAN) for name in _ANSWERS}
    return [
        Measure(entry, Metric(name, series.estimate, None, _ANSWERS[name], "mean"), series)
        for name, series in found.items()
        if series
    ]


def _analyzed(task: Entry) -> list[Document]:
    if not (task.documents and task.samples_path):
        return []
    first_rows = {document.row for document in task.documents}
    values = {}
    for position, (_, row) in enumerate(read_rows(task.samples_path)):
        if position in first_rows:
            text = response(row)
            loops = analyze(text).kind == "exact"
            values[position] = {"answer_loop_rate": loops, "answer_length": len(text)}
    return [replace(document, values=values[document.row]) for document in task.documents]
