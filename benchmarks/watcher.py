"""Measure the watcher on a corpus of real model outputs, beside `analyze`.

The corpus is gzipped JSON lines with `source`, `model`, `text` and `correct`. watcher_labels.csv
says how each cut-off text ends: model-labelled, with no detector's verdict in view.
"""

import argparse
import csv
import gzip
import hashlib
import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest
from transformers import AutoTokenizer

from ihtox_eval.text.loops import analyze
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import Stuck, Watcher, watch

LABELS = Path(__file__).with_name("watcher_labels.csv")
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIECE = 4  # characters, about one token


class Judged(NamedTuple):
    row: dict[str, Any]
    label: str | None
    sure: Stuck | None
    flagged: dict[str, bool]


def half(model: str) -> str:
    """Which half a model's outputs belong to. Only the tuning half may shape the rules."""
    return "held-out" if hashlib.sha256(model.encode()).digest()[0] % 2 else "tuning"


def first_verdict(text: str) -> Stuck | None:
    watcher = Watcher()
    verdicts = (watcher.feed(text[at : at + PIECE]) for at in range(0, len(text), PIECE))
    return next(filter(None, verdicts), None)


def judge(row: dict[str, Any], label: str | None, seconds: dict[str, float]) -> Judged:
    results: dict[str, Any] = {}
    for function in (first_verdict, watch, analyze):
        start = time.process_time()
        results[function.__name__] = function(row["text"])
        seconds[function.__name__] += time.process_time() - start
    sure, kind = results["first_verdict"], results["analyze"].kind
    flagged = {
        "while streaming": sure is not None,
        "at the end": results["watch"] is not None,
        "at either": bool(sure or results["watch"]),
        "at the end, told it was cut off": bool(watch(Reply(row["text"], ending=Ending.LENGTH))),
        "analyze, any loop": kind != "none",
        "analyze, exact": kind == "exact",
    }
    return Judged(row, label, sure, flagged)


def rate(flags: list[bool]) -> str:
    """With Wilson's 95% interval, which treats the texts as independent."""
    low, high = binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    return f"{sum(flags)} of {len(flags)}, {np.mean(flags):.1%} ({low:.1%} to {high:.1%})"


def print_rates(judged: list[Judged]) -> None:
    groups = {
        "right answers": [one for one in judged if one.row["correct"]],
        "loops and enumerations": [one for one in judged if one.label in ("loop", "enumeration")],
        **{
            label: [one for one in judged if one.label == label]
            for label in ("loop", "enumeration", "advancing", "unclear")
        },
        "all on which it became sure": [one for one in judged if one.sure],
    }
    for name, group in groups.items():
        print(name)
        for detector in group[0].flagged if group else ():
            print(f"  {detector}: {rate([one.flagged[detector] for one in group])}")


def print_delays(judged: list[Judged]) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    delays = defaultdict(list)
    for row, label, sure, _ in judged:
        if sure and label in ("loop", "enumeration"):
            tokens = len(tokenizer.tokenize(row["text"][sure.first_copy_end : sure.end]))
            delays["all"].append(tokens)
            delays[sure.kind].append(tokens)
    print("tokens from the end of the first copy to being sure")
    for kind, counts in delays.items():
        median, most = np.percentile(counts, [50, 90])
        print(f"  {kind}: {len(counts)} texts, median {median:.0f}, 90% within {most:.0f}")


def print_errors(judged: list[Judged]) -> None:
    for row, label, sure, flagged in judged:
        if label in ("loop", "enumeration") and not flagged["at the end"]:
            print(f"missed {label}: {row['source']}")
        if (row["correct"] or label == "advancing") and flagged["at either"]:
            where = f"{sure.kind} at {sure.end}" if sure else "at the end"
            print(f"flagged {'right' if row['correct'] else label}, {where}: {row['source']}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watcher", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--half", choices=["tuning", "held-out"], default="tuning")
    options = parser.parse_args()
    with gzip.open(options.corpus, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if half(row["model"]) == options.half]
    with LABELS.open(encoding="utf-8") as table:
        labels = {row["source"]: row["label"] for row in csv.DictReader(table)}
    seconds: dict[str, float] = defaultdict(float)
    judged = [judge(row, labels.get(row["source"]), seconds) for row in rows]
    print(f"{len(rows)} texts from {len({row['model'] for row in rows})} models")
    print_rates(judged)
    print_delays(judged)
    print_errors(judged)
    fed = sum(one.sure.end if one.sure else len(one.row["text"]) for one in judged)
    print(f"feed: {seconds['first_verdict'] / fed * PIECE * 1e6:.0f} microseconds a piece")
    megabytes = sum(len(row["text"].encode()) for row in rows) / 1e6
    for name in ("watch", "analyze"):
        print(f"{name}: {megabytes / seconds[name]:.1f} MB a second")


if __name__ == "__main__":
    main()
