"""The repetition tasks of one vocabulary, taken together, whether or not they ran as a group."""

import math
import re
from dataclasses import replace

from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.runs.loading import Run

REPETITION_GROUPS = ("repetition", "repetition_common", "repetition_rare")
_TASK = re.compile(r"repetition_([1-9]\d{0,8})(_common|_rare|)")


def tasks_by_count(run: Run, group: str) -> dict[int, Entry]:
    """The run's tasks of this group by their requested count, lowest first."""
    places = [(group_and_count(name), entry) for name, entry in run.entries.items()]
    return dict(sorted((n, entry) for (name, n), entry in places if n and name == group))


def group_and_count(task: str) -> tuple[str, int | None]:
    """A repetition task's group and requested count; for any other, its own name and None."""
    match = _TASK.fullmatch(task)
    return (f"repetition{match[2]}", int(match[1])) if match else (task, None)


def pooled_headlines(run: Run) -> list[Entry]:
    """The run's headlines, with each vocabulary's repetition tasks pooled into one group."""
    groups = [
        _pool(name, tasks) for name in REPETITION_GROUPS if (tasks := tasks_by_count(run, name))
    ]
    pooled = {entry.name for group in groups for entry in group.walk()}
    return groups + [entry for entry in run.headlines if entry.name not in pooled]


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
