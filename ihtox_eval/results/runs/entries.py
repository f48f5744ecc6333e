"""The tasks and groups of a results file, each with its metrics and their meaning."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ihtox_eval.catalog import METRICS, TASKS
from ihtox_eval.errors import InputError
from ihtox_eval.results.runs.samples import Document, read_documents, task_hash
from ihtox_eval.results.runs.source import ClockCount, MetricConfig, Source, TaskConfig

# What lm-eval assumes where a task says nothing. Before 0.4.3 it did not record the outcome.
_STOCK_METRICS = {
    "perplexity": ("perplexity", False),
    "word_perplexity": ("weighted_perplexity", False),
    "byte_perplexity": ("weighted_perplexity", False),
    "bits_per_byte": ("bits_per_byte", False),
    "acc": ("mean", True),
    "acc_norm": ("mean", True),
    "acc_mutual_info": ("mean", True),
    "exact_match": ("mean", True),
    "f1": ("f1", True),
    "mcc": ("matthews_corrcoef", True),
    "brier_score": ("brier_score", False),
    "bleu": ("bleu", True),
    "chrf": ("chrf", True),
}
_ALWAYS_DESCRIPTIVE = {"count"}
_SHARES = re.compile(r"(^|_)acc(_|$)|^pass(@|_at_)")


@dataclass(frozen=True)
class Metric:
    """A figure as lm-eval reported it."""

    key: str
    """Metric and filter, such as "acc,none"."""
    value: float
    """NaN where the file holds no number."""
    stderr: float | None
    higher_is_better: bool | None
    """None for a descriptive metric, which is never gated or ranked."""
    aggregation: str | None

    @property
    def name(self) -> str:
        return self.key.partition(",")[0]

    @property
    def label(self) -> str:
        return self.key.removesuffix(",none")

    @property
    def is_share(self) -> bool:
        """By its name, since a length or a count can lie between 0 and 1 too."""
        known = METRICS.get(self.name)
        is_named = known.is_share if known else bool(_SHARES.search(self.name))
        return is_named and not self.value > 1  # some tasks report per cent themselves

    @property
    def relative(self) -> bool:
        """Whether changes are ratios, as for perplexity, and not differences."""
        exponential = self.aggregation in ("perplexity", "weighted_perplexity")
        return exponential or (self.name.endswith("perplexity") and self.aggregation != "mean")


@dataclass(frozen=True, eq=False)
class Entry:
    """A task, or a group of them."""

    name: str
    source: Source
    metrics: dict[str, Metric]
    """By key, in the order of the task's configuration."""
    children: tuple["Entry", ...] = ()

    @property
    def tasks(self) -> list["Entry"]:
        """The tasks under this entry in name order; a task's list holds just itself."""
        below = {task.name: task for child in self.children for task in child.tasks}
        return [below[name] for name in sorted(below)] or [self]

    @property
    def config(self) -> TaskConfig:
        return self.source.content.configs.get(self.name) or TaskConfig()

    @property
    def primary(self) -> Metric | None:
        directed = [m for m in self.metrics.values() if m.higher_is_better is not None]
        task = TASKS.get(self.name)
        preferred = [m for m in directed if task and m.name == task.metric]
        return next(iter(preferred + directed), None)

    @property
    def size(self) -> int | None:
        """The number of documents, where it is known."""
        if self.children:
            sizes = [task.size for task in self.tasks]
            return None if None in sizes else sum(filter(None, sizes))
        if count := self.source.content.counts.get(self.name):
            return count.effective
        return len(self.documents) if self.documents else None

    @property
    def samples_each(self) -> int:
        """How many replies a loop task drew for each prompt."""
        metadata = self.config.metadata if isinstance(self.config.metadata, dict) else {}
        samples = metadata.get("samples") if self.name.startswith("loops_") else 1
        return samples if isinstance(samples, int) else 1

    @property
    def failures(self) -> int:
        """How many requests failed. Their documents count in no other figure."""
        shares = ((task.metric("failed"), task) for task in self.tasks)
        ours = ((m, t) for m, t in shares if m and m.higher_is_better is None and m.value > 0)
        return sum(round(metric.value * (task.size or 0)) or 1 for metric, task in ours)

    @property
    def empty_answers(self) -> int | None:
        """How many answers hold nothing but white space; None where their texts are not logged."""
        documents = [document for task in self.tasks for document in task.documents or ()]
        if not documents or not all(document.has_response for document in documents):
            return None
        return sum(document.is_empty for document in documents)

    @property
    def clock_counts(self) -> list[ClockCount]:
        """For each task that `clock=loop` saw, its tokens and how many of them it descaled."""
        ours = self.source.content.config.ihtox
        counts = ours.gated if ours else {}
        return [counts[task.name] for task in self.tasks if task.name in counts]

    @cached_property
    def samples_path(self) -> Path | None:
        return None if self.children else self.source.samples_path(self.name)

    @cached_property
    def documents(self) -> list[Document] | None:
        """A task's logged documents; None if it has no samples file."""
        if self.samples_path is None:
            return None
        documents = read_documents(self.samples_path, self.name, self.metrics)
        content = self.source.content
        count = content.counts.get(self.name)
        short = not documents or (count and len(documents) < count.effective)
        # Under --samples, 0.4.9 counts the whole task. The hash then shows that none is lost.
        if short and task_hash(self.samples_path) != content.task_hashes.get(self.name):
            raise InputError(
                f"{self.samples_path} holds {len(documents)} documents, fewer than "
                f"{self.source.path.name} counts: it is cut off. Copy it again, or repeat the run."
            )
        return documents

    def name_of(self, document: Document) -> str:
        """What a person knows one of this task's documents by. Numbers count from 1."""
        if not isinstance(document.doc_id, int):
            return document.place or f"prompt {document.doc_id}"
        number, sample = divmod(document.doc_id, max(self.samples_each, 1))
        name = document.place or f"prompt {number + 1}"
        return f"{name}, reply {sample + 1}" if self.samples_each > 1 else name

    def members(self, key: str) -> list["Entry"]:
        """The tasks that count towards the metric with this key."""
        return [task for task in self.tasks if key in task.metrics]

    def metric(self, name: str) -> Metric | None:
        """The metric with this key, or with this name under the task's first filter."""
        named = (metric for metric in self.metrics.values() if metric.name == name)
        return self.metrics.get(name) or next(named, None)

    def walk(self) -> Iterator["Entry"]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_entries(source: Source) -> list[Entry]:
    """The outermost tasks and groups of a file. The others are their children."""
    content = source.content
    built: dict[str, Entry] = {}

    def build(name: str, parents: tuple[str, ...]) -> Entry:
        if name in parents or (name not in content.results and name not in content.group_subtasks):
            raise InputError(
                f"{source.path}: the group {parents[-1]!r} lists {name!r}, which has no results "
                "of its own. Restore the file that lm-eval wrote."
            )
        if name not in built:
            names = content.group_subtasks.get(name, [])
            children = tuple(build(child, (*parents, name)) for child in names)
            built[name] = Entry(name, source, _metrics(source, name, children), children)
        return built[name]

    # 0.4.0 and 0.4.1 do not say what a group holds, so there its tasks stand for it.
    names = [name for name in content.results if name not in content.groups]
    names += [name for name, children in content.group_subtasks.items() if children]
    entries = [build(name, ()) for name in dict.fromkeys(names)]
    if not any(entry.metrics for entry in entries):
        raise InputError(
            f'{source.path} holds no metric such as "acc,none". Evaluate with lm-eval 0.4 or later.'
        )
    inner = {child.name for entry in entries for child in entry.children}
    return [entry for entry in entries if entry.name not in inner]


def _metrics(source: Source, name: str, children: tuple[Entry, ...]) -> dict[str, Metric]:
    reported = source.content.results.get(name, {})
    inherited = {key: m for child in reversed(children) for key, m in child.metrics.items()}
    config = source.content.configs.get(name) or TaskConfig()
    declared = {m.metric: m for m in config.metric_list or []}
    metrics = []
    for key, value in reported.items():
        metric, comma, filter_name = key.partition(",")
        if not comma or metric.endswith("_stderr"):
            continue
        aggregation, direction = _meaning(metric, declared.get(metric))
        if key in inherited:
            aggregation, direction = inherited[key].aggregation, inherited[key].higher_is_better
        direction = source.content.higher_is_better.get(name, {}).get(metric, direction)
        if metric in _ALWAYS_DESCRIPTIVE:
            direction = None
        stderr = _number(reported.get(f"{metric}_stderr,{filter_name}"))
        known = stderr if 0 <= stderr < 1e100 else None
        metrics.append(Metric(key, _number(value), known, direction, aggregation))
    order = list(declared) or [m.name for m in inherited.values()]
    metrics.sort(key=lambda m: order.index(m.name) if m.name in order else len(order))
    return {metric.key: metric for metric in metrics}


def _meaning(name: str, declared: MetricConfig | None) -> tuple[str | None, bool | None]:
    aggregation: str | None
    direction: bool | None
    aggregation, direction = _STOCK_METRICS.get(name, (None, None))
    if declared and "higher_is_better" in declared.model_fields_set:
        direction = declared.higher_is_better
    return (declared and declared.aggregation) or aggregation, direction


def _number(value: object) -> float:
    try:
        return float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return math.nan
