"""The repetition tasks of one vocabulary, taken together, whether or not they ran as a group."""

import math
import re
from dataclasses import replace

from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.loading import Run

LADDERS = ("repetition", "repetition_common", "repetition_rare")
_RUNG = re.compile(r"repetition_([1-9]\d{0,8})(_common|_rare|)")


def rungs(run: Run, ladder: str) -> dict[int, Entry]:
    """The run's tasks of this ladder by their requested count, lowest first."""
    places = [(place_of(name), entry) for name, entry in run.entries.items()]
    return dict(sorted((n, entry) for (name, n), entry in places if n and name == ladder))


def place_of(task: str) -> tuple[str, int | None]:
    """A repetition task's ladder and requested count; for any other, its own name and None."""
    match = _RUNG.fullmatch(task)
    return (f"repetition{match[2]}", int(match[1])) if match else (task, None)


def pooled_headlines(run: Run) -> list[Entry]:
    """The run's headlines, with one group for each ladder in place of its tasks."""
    ladders = [_pool(name, tasks) for name in LADDERS if (tasks := rungs(run, name))]
    pooled = {entry.name for ladder in ladders for entry in ladder.walk()}
    return ladders + [entry for entry in run.headlines if entry.name not in pooled]


def _pool(name: str, by_count: dict[int, Entry]) -> Entry:
    tasks = tuple(by_count.values())
    sizes = [task.size or 1 for task in tasks]
    weights = [size / sum(sizes) for size in sizes]
    metrics = {
        key: _mean([task.metrics[key] for task in tasks], weights)
        for key in tasks[0].metrics
        if all(key in task.metrics for task in tasks)
    }
    return Entry(name, tasks[0].source, metrics, tasks)


def _mean(metrics: list[Metric], weights: list[float]) -> Metric:
    pairs = list(zip(metrics, weights, strict=True))
    errors = [m.stderr * weight for m, weight in pairs if m.stderr is not None]
    return replace(
        metrics[0],
        value=sum(m.value * weight for m, weight in pairs) / sum(weights),
        stderr=math.hypot(*errors) if len(errors) == len(metrics) else None,
    )
