"""The tables of README.md: python reports/reasoning/summary.py results.jsonl"""

import json
import re
import statistics
import sys
from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from typing import Any

from problems import problem

from ihtox_eval.estimates.shares import PairedShares, wilson_interval

WAYS = {
    "think on, penalized": "**The guard**: it thinks on, under the penalty",
    "think on, sampled": "It thinks on, sampled at 0.7 without a penalty",
    "bridge": "It ends the reasoning, with a sentence",
    "bare": "It ends the reasoning, without one",
    "retry": "A retry",
    "budget": "The server's thinking budget",
}
Row = dict[str, Any]


def is_right(row: Row) -> bool:
    """By the last number of an answer that was finished."""
    numbers = re.findall(r"\d+", row["text"].replace(",", ""))
    is_finished = row.get("ending", "stop") == "stop"
    return is_finished and numbers[-1:] == [str(problem(row["problem"])[1])]


def _against(rows: list[Row], others: list[Row]) -> str:
    changes = [is_right(row) - is_right(other) for row, other in zip(rows, others, strict=True)]
    paired = PairedShares.of(changes)
    return f"+{paired.gained:.0f} −{paired.lost:.0f} (p = {paired.p_value():.2g})"


def table(path: Path) -> str:
    by_way: defaultdict[str, list[Row]] = defaultdict(list)
    every_row = map(json.loads, path.read_text("utf-8").splitlines())
    for row in sorted(every_row, key=itemgetter("problem")):
        by_way[row["way"]].append(row)
    guards = by_way["think on, penalized"]
    lines = [
        f"| Way | Right, of {len(guards)} | 95% interval | Extra tokens "
        "| Problems won and lost, against the guard |",
        "| --- " * 5 + "|",
    ]
    for way, title in WAYS.items():
        if rows := by_way[way]:
            right = sum(map(is_right, rows))
            low, high = wilson_interval(right, len(rows))
            extra = statistics.fmean(row["extra"] for row in rows)
            against = "" if rows is guards else _against(rows, guards)
            lines.append(
                f"| {title} | {right} | {low:.0%} to {high:.0%} | {extra:,.0f} | {against} |"
            )
    stays = [row["stays"] for row in by_way["no guard"]]
    spent = statistics.fmean(row["spent"] for row in guards)
    return "\n".join(lines) + (
        f"\n\nWithout a guard {sum(stays)} of {len(stays)} stayed in the loop. "
        f"The guard acted after {spent:,.0f} tokens, on average."
    )


if __name__ == "__main__":
    print(table(Path(sys.argv[1])))
