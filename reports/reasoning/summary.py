"""The table of README.md: python reports/reasoning/summary.py [results.jsonl]"""

import json
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from problems import problem

from ihtox_eval.estimates.shares import PairedShares, wilson_interval

WAYS = {
    "retry": "A retry",
    "budget": "The server's thinking budget, with the sentence",
    "bare": "The guard ends the reasoning",
    "bridge": "The guard ends it with the sentence",
    "think on, penalized": "The guard thinks on, under its penalty",
    "think on, sampled": "The guard thinks on, sampled",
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
    by_problem: defaultdict[int, dict[str, Row]] = defaultdict(dict)
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        by_problem[row["problem"]][row["way"]] = row
    whole = [ways for ways in by_problem.values() if WAYS.keys() <= ways.keys()]
    rows = {way: [ways[way] for ways in whole] for way in WAYS}
    lines = [
        f"| Way | Right, of {len(whole)} | 95% interval | Extra tokens | Against the retry | "
        "Against the budget |",
        "| --- " * 6 + "|",
    ]
    for way, title in WAYS.items():
        right = sum(map(is_right, rows[way]))
        low, high = wilson_interval(right, len(whole))
        extra = statistics.fmean(row["extra"] for row in rows[way])
        pairs = ["" if way == to else _against(rows[way], rows[to]) for to in ("retry", "budget")]
        cells = [title, str(right), f"{low:.0%} to {high:.0%}", f"{extra:,.0f}", *pairs]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("results.jsonl")))
