"""What a variant gained and cost, read from its run and the baseline's."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ihtox_eval.errors import InputError
from ihtox_eval.logs.lm_eval_samples import arguments, read_rows, response
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.ladders import pooled_headlines
from ihtox_eval.results.runs.source import descaled_share
from ihtox_eval.results.stats.intervals import Flips, paired_ratio_interval
from ihtox_eval.results.stats.measures import Measure, compare
from ihtox_eval.shares import wilson_interval
from ihtox_eval.text.cutting import failure
from ihtox_eval.text.loops import analyze

HALVES = ("copy_fidelity_plain", "copy_fidelity_repeating")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Figure:
    value: float
    interval: tuple[float, float] | None = None  # 95%
    documents: int | None = None


class Output(NamedTuple):
    prompt: str
    text: str


@dataclass(frozen=True)
class Budget:
    perplexity: float = 0.01  # the relative rise on WikiText
    copying: float = 0.02  # the fall of each half of copy_fidelity


@dataclass(frozen=True)
class Outcome:
    """Figures by name. One that a variant cannot have, such as a rival's perplexity, is absent."""

    figures: dict[str, Figure]
    failure_kinds: dict[str, int] = field(default_factory=dict)
    gated: dict[str, float] = field(default_factory=dict)  # the share of tokens, by task

    @property
    def loss(self) -> float:
        """What the search minimizes."""
        if "failures" in self.figures:
            return self.figures["failures"].value
        return 1 - self.figures["usable" if "usable" in self.figures else "control"].value

    @property
    def copy_loss(self) -> float:
        """That of the half which lost more."""
        return max(-self.figures.get(f"{half}_change", Figure(0.0)).value for half in HALVES)

    @property
    def perplexity_rise(self) -> float:
        return self.figures.get("perplexity_change", Figure(0.0)).value

    def excess(self, budget: Budget) -> float:
        """How far the costs lie beyond the budget, as point estimates; 0 within it."""
        over = (self.copy_loss - budget.copying, self.perplexity_rise - budget.perplexity)
        return sum(amount for amount in over if amount > _ROUNDING)


def loop_outputs(run: Run) -> dict[tuple[str, str], Output]:
    """The outputs on the loop tasks, by task and document."""
    return {
        (name, row["doc_hash"]): Output(arguments(row)[0][0], response(row))
        for name, entry in sorted(run.entries.items())
        if name.startswith("loops_") and entry.samples_path
        for _, row in read_rows(entry.samples_path)
    }


def _with_change(name: str, baseline: Entry, entry: Entry) -> dict[str, Figure]:
    """The metric of this name, or else the task's primary one."""
    pair = (baseline, entry)
    before, after = (Measure.of(e, m) for e in pair if (m := e.metric(name) or e.primary))
    if not after.is_number:  # a perplexity can overflow
        return {name: Figure(math.inf), f"{name}_change": Figure(math.inf)}
    change = compare(before, after)
    return {
        name: Figure(after.value, after.interval, after.size),
        f"{name}_change": Figure(change.estimate, change.interval(), after.size),
    }


def _loop_figures(baseline: Run, run: Run) -> tuple[dict[str, Figure], dict[str, int]]:
    before, after = loop_outputs(baseline), loop_outputs(run)
    if not after:
        return {}, {}
    pairs = [(before[key].text, output.text) for key, output in after.items()]
    kinds = [failure(new, old) for old, new in pairs]
    old = np.array([failure(old, old) is not None for old, _ in pairs])
    new = np.array([kind is not None for kind in kinds])
    total, flips = len(pairs), Flips(int((new & ~old).sum()), int((old & ~new).sum()), len(pairs))
    figures = {
        "failures": Figure(float(new.mean()), wilson_interval(int(new.sum()), total), total),
        "failures_change": Figure(flips.estimate, flips.bounds(), total),
        "length": Figure(fmean(len(text) for _, text in pairs), None, total),
        "seq_rep_4": Figure(fmean(analyze(text).seq_rep_4 for _, text in pairs), None, total),
    }
    if old.any():
        counts = (int(x.sum()) for x in (new, old, new & old))
        intervals = paired_ratio_interval(*counts, total=total)
        reduction = (1 - intervals[1], 1 - intervals[0])
        figures["reduction"] = Figure(float(1 - new.sum() / old.sum()), reduction, total)
    seen = Counter(kinds)
    return figures, {kind: seen[kind] for kind in ("exact", "near", "early")}


def _reply_figures(baseline: Run, run: Run) -> dict[str, Figure]:
    name, entry = next((n, e) for n, e in run.entries.items() if n.startswith("loops_"))
    if entry.metric("usable") is None:
        raise InputError("The server does not say why a reply ended, so none counts as usable.")
    metrics = filter(entry.metric, ("usable", "stuck_rate", "tokens"))
    changes = (_with_change(metric, baseline.entries[name], entry) for metric in metrics)
    return {key: figure for change in changes for key, figure in change.items()}


def measure_outcome(baseline: Run, run: Run, objective: str = "failures") -> Outcome:
    figures, kinds = (
        (_reply_figures(baseline, run), {})
        if objective == "usable"
        else _loop_figures(baseline, run)
    )
    ladders = [e for r in (baseline, run) for e in pooled_headlines(r) if e.name == "repetition"]
    if not figures:
        figures |= _with_change("control", *ladders)
    for name, task in {**{half: half for half in HALVES}, "perplexity": "wikitext"}.items():
        if task in run.entries:
            figures |= _with_change(name, baseline.entries[task], run.entries[task])
    shares = {
        name: descaled_share(e.clock_counts) for name, e in run.entries.items() if not e.children
    }
    return Outcome(figures, kinds, {k: v for k, v in sorted(shares.items()) if v is not None})
