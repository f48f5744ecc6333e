"""Measuring what a variant gained and cost, from its run and the baseline's."""

import math
from collections import Counter
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.estimates.shares import PairedShares, paired_ratio_interval, wilson_interval
from ihtox_eval.logs.lm_eval_samples import arguments, read_rows, response
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.repetition import pooled_headlines
from ihtox_eval.results.runs.source import descaled_share
from ihtox_eval.results.stats.measures import Measure, compare
from ihtox_eval.results.tuning import COPY_TASKS, Outcome
from ihtox_eval.text.loops import analyze, failure


class Output(NamedTuple):
    prompt: str
    text: str


def loop_outputs(run: Run) -> dict[tuple[str, str], Output]:
    """The outputs on the loop tasks, by task and document."""
    return {
        (name, row["doc_hash"]): Output(arguments(row)[0][0], response(row))
        for name, entry in sorted(run.entries.items())
        if name.startswith("loops_") and entry.samples_path
        for _, row in read_rows(entry.samples_path)
    }


def _with_change(name: str, baseline: Entry, entry: Entry) -> dict[str, Estimate]:
    """The metric of this name, or else the task's primary one."""
    pair = (baseline, entry)
    before, after = (Measure.of(e, m) for e in pair if (m := e.metric(name) or e.primary))
    size = after.size or 0
    if not after.is_number:  # a perplexity can overflow
        return dict.fromkeys((name, f"{name}_change"), Estimate(math.inf, None, size))
    change = compare(before, after)
    return {
        name: Estimate(after.value, after.interval, size),
        f"{name}_change": Estimate(change.estimate, change.interval(), size),
    }


def _loop_figures(baseline: Run, run: Run) -> tuple[dict[str, Estimate], dict[str, int]]:
    before, after = loop_outputs(baseline), loop_outputs(run)
    if not after:
        return {}, {}
    pairs = [(before[key].text, output.text) for key, output in after.items()]
    kinds = [failure(new, old) for old, new in pairs]
    old = np.array([failure(old, old) is not None for old, _ in pairs])
    new = np.array([kind is not None for kind in kinds])
    total, flips = len(pairs), PairedShares.of(new.astype(int) - old)
    figures = {
        "failures": Estimate(float(new.mean()), wilson_interval(int(new.sum()), total), total),
        "failures_change": Estimate(flips.estimate, flips.bounds(), total),
        "length": Estimate(fmean(len(text) for _, text in pairs), None, total),
        "seq_rep_4": Estimate(fmean(analyze(text).seq_rep_4 for _, text in pairs), None, total),
    }
    if old.any():
        counts = (int(x.sum()) for x in (new, old, new & old))
        intervals = paired_ratio_interval(*counts, total=total)
        reduction = (1 - intervals[1], 1 - intervals[0])
        figures["reduction"] = Estimate(float(1 - new.sum() / old.sum()), reduction, total)
    seen = Counter(kinds)
    return figures, {kind: seen[kind] for kind in ("exact", "near", "early")}


def _reply_figures(baseline: Run, run: Run) -> dict[str, Estimate]:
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
    repetition = [e for r in (baseline, run) for e in pooled_headlines(r) if e.name == "repetition"]
    if not figures:
        figures |= _with_change("control", *repetition)
    for name, task in {**{task: task for task in COPY_TASKS}, "perplexity": "wikitext"}.items():
        if task in run.entries:
            figures |= _with_change(name, baseline.entries[task], run.entries[task])
    shares = {
        name: descaled_share(e.clock_counts) for name, e in run.entries.items() if not e.children
    }
    return Outcome(figures, kinds, {k: v for k, v in sorted(shares.items()) if v is not None})
