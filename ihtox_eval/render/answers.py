"""How long a benchmark's logged answers are, and how many of them loop."""

from dataclasses import replace

from ihtox_eval.catalog import METRICS
from ihtox_eval.logs.lm_eval_samples import read_rows, response
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.aggregations import MEAN
from ihtox_eval.results.stats.measures import Measure
from ihtox_eval.results.stats.series import Series
from ihtox_eval.text.loops import analyze

_DIRECTIONS = {n: m.higher_is_better for n, m in METRICS.items() if n.startswith("answer_")}


def measure_answers(entry: Entry) -> list[Measure]:
    """The loop rate and the mean length in characters; nothing unless every task logged texts."""
    if not all(t.documents and t.config.output_type == "generate_until" for t in entry.tasks):
        return []
    if not all(document.has_response for task in entry.tasks for document in task.documents or ()):
        return []
    documents = [document for task in entry.tasks for document in _analyzed(task)]
    found = {name: Series.of(documents, name, MEAN) for name in _DIRECTIONS}
    return [
        Measure(entry, Metric(name, series.estimate, None, _DIRECTIONS[name], "mean"), series)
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
