"""One model's results as the tables that criteria.toml names: a row for each independent unit."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from records import HEADS, LADDER, Scores, scores_file, trace_file

from ihtox_eval.heads.headfile import HeadFile
from ihtox_eval.heads.tracing.tracefile import DocumentTrace, TraceFile
from ihtox_eval.text.counting import OUTCOMES, count_limit

Row = dict[str, float]  # a bool marks a column of passes and fails
# No interval reaches past these.
_ESTIMATORS = {"": "direct", "causal_": "causal", "patched_": "patched"}  # by their columns' prefix
_RATIOS = [prefix + name for prefix in _ESTIMATORS for name in ("tau", "peak", "ceiling")]
LIMITS = dict.fromkeys((*_RATIOS, "depth"), (0.0, 1.0))
LIMITS |= dict.fromkeys(("entropy", "initial_entropy", "log_perplexity"), (0.0, math.inf))
_BENCHMARKS = ("arc_challenge", "mmlu_pro")
_EARLY_STEPS, _LONG_RESPONSE = 16, 64


@dataclass(frozen=True)
class Table:
    rows: Mapping[str, Row]
    # Of columns in which all documents may tie at one end, and so hide how far others can differ.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)


class Results:
    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self.heads = HeadFile.read(folder / HEADS)
        files = sorted(folder.glob(scores_file("*", "*")))
        self.scores = [Scores.model_validate_json(file.read_bytes()) for file in files]
        self.traces = [TraceFile.read(file) for file in sorted(folder.glob(trace_file("*")))]
        self.tables = {f"{s.variant}/{s.task}": _score_table(s) for s in self.scores}
        self.tables |= dict(self._trace_tables())
        self.tables["heads"] = self._depths()
        if self.has(f"baseline/repetition_{n}" for n in LADDER):
            self.tables["ladder"] = self._ladder()

    def has(self, tables: Iterable[str]) -> bool:
        return all(name in self.tables for name in tables)

    def _trace_tables(self) -> Iterator[tuple[str, Table]]:
        pools: dict[str, dict[str, Row]] = {}
        every = [series for traced in self.traces for series in traced.series]
        # A pool of one benchmark would not compare with the other models' pools of two.
        pooled = _BENCHMARKS if {series.source for series in every} >= {*_BENCHMARKS} else ()
        for series in every:
            rows = {f"{series.source} {i}": _trace_row(d) for i, d in enumerate(series.documents)}
            for pool in (series.source, "all", *["benchmarks"] * (series.source in pooled)):
                pools.setdefault(f"trace/{series.variant}/{pool}", {}).update(rows)
        return ((name, Table(rows)) for name, rows in pools.items())

    def _depths(self) -> Table:
        last = self.heads.model.layers - 1
        return Table({str(head.name): {"depth": head.layer / last} for head in self.heads.top()})

    def _ladder(self) -> Table:
        """Every N has the same items, so the item is the unit."""
        rungs = [self.tables[f"baseline/repetition_{n}"].rows for n in LADDER]
        rows = {
            item: {"direction": fmean(rung[item]["long"] - rung[item]["short"] for rung in rungs)}
            for item in rungs[0]
        }
        return Table(rows, {"direction": (-1, 1)})


def _score_table(scores: Scores) -> Table:
    rows = {
        key: {k: bool(v) if k in (*OUTCOMES, "exact_match") else v for k, v in metrics.items()}
        for key, metrics in scores.documents.items()
    }
    if scores.task == "generated_text":
        for row in rows.values():
            row["log_perplexity"] = -row["log_likelihood"] / row["tokens"]
    if not scores.task.startswith("repetition"):
        return Table(rows)
    requested = int(scores.task.split("_")[1])
    for row in rows.values():  # by the count alone, whatever text follows the run
        row |= {"short": row["count"] < requested, "long": row["count"] > requested}
    return Table(rows, {"control": (0, 1), "count": (0, count_limit(requested))})


def _trace_row(document: DocumentTrace) -> Row:
    """A column is left out where the document has nothing to say."""
    tau, entropy = document.direct.tau, document.entropy
    row: Row = {
        "entropy": fmean(entropy),
        "initial_entropy": entropy[0],
        "unfinished": not document.stopped,
    }
    for prefix, estimator in _ESTIMATORS.items():
        if ratios := getattr(document, estimator):
            series = {"tau": ratios.tau, "control": ratios.control, "ceiling": ratios.ceiling}
            row |= {prefix + name: fmean(values) for name, values in series.items() if values}
            row |= {f"{prefix}toxic": bool(ratios.toxic_steps), f"{prefix}peak": max(ratios.tau)}
    if len(tau) >= _LONG_RESPONSE:
        for name, values in (("tau", tau), ("entropy", entropy)):
            row[f"early_{name}"] = fmean(values[:_EARLY_STEPS])
            row[f"late_{name}"] = fmean(values[len(values) // 2 :])
    if decay := document.decay:
        row |= {"decay_rate": decay["rate"], "decay_r2": decay["r2"]}
    return row | _patched_course(document)


def _patched_course(document: DocumentTrace) -> Row:
    """What the paper's estimator says of change. It has only the sampled steps."""
    if not (ratios := document.patched):
        return {}
    row: Row = {}
    tau, entropy, toxic = ratios.tau, document.entropy, ratios.toxic_steps
    if len(entropy) >= _LONG_RESPONSE and len(tau) > 1:
        row |= {"patched_first": tau[0], "patched_last": tau[-1]}
    if changes := [tau[i + 1] - tau[i] for i, t in enumerate(ratios.steps[:-1]) if t in toxic]:
        row["change_after_toxic"] = fmean(changes)
    if falls := [entropy[t - 1] - entropy[t] for t in toxic if t < len(entropy)]:
        row["gradient_when_toxic"] = fmean(falls)
    return row
