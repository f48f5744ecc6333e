"""Compares the watcher with other loop detectors on labelled traces, and prints the tables."""

import argparse
import json
import re
import subprocess
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median
from typing import Any

from halves import HALVES, Row, read_half
from scipy.stats import binom, binomtest
from tokenizers import Tokenizer

from ihtox_eval import Watcher, watch, watch_conversation
from ihtox_eval.text.replies import Ending, Reply, ToolCall

HERE = Path(__file__).parent
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ZLIB_RATIO = 0.2
"""On the tuning half, the most stuck replies found less healthy ones flagged, as shares."""
EVERY = 16
"""The tokens between two checks of a stream by the one-line rules."""
ENDINGS = {True: Ending.LENGTH, False: Ending.STOP, None: Ending.UNKNOWN}

Alarms = dict[str, Any]
"""`first`: the tokens or turns read at the first alarm, or None. `at_end`: the final verdict."""


def tokenized(text: str, tokenizer: Tokenizer) -> dict[str, list[Any]]:
    encoding = tokenizer.encode(text)
    starts = [0, *(start for start, _ in encoding.offsets[1:]), len(text)]
    return {"ids": encoding.ids, "pieces": [text[a:b] for a, b in pairwise(starts)]}


def onset(pieces: list[str]) -> int:
    """Where a stuck reply began to repeat itself, by hindsight and by no detector's rule.

    From this token on, runs of 8 tokens that occurred before outnumber new ones by the most.
    """
    tokens, seen, balance = [re.sub(r"\d", "0", piece) for piece in pieces], set(), [0]
    for end in range(1, len(tokens) + 1):
        run = tuple(tokens[max(end - 8, 0) : end])
        balance.append(balance[-1] + (1 if run in seen else -1))
        seen.add(run)
    return balance.index(min(balance))


def watcher_alarms(row: Row, is_told: bool) -> Alarms:
    """If it `is_told` the prompt and the logged ending, it judges as the guard and the scan do."""
    request = (row["prompt"] or "") if is_told else None
    ending = ENDINGS[row["hit_limit"]] if is_told else Ending.UNKNOWN
    at_end = bool(watch(Reply(row["text"], ending=ending), request))
    watcher, pieces = Watcher(request), row["pieces"]
    counts = (count for count, piece in enumerate(pieces, start=1) if watcher.feed(piece))
    return {"first": next(counts, len(pieces) if at_end else None), "at_end": at_end}


def compresses_well(text: str) -> bool:
    tail = text[-3000:].encode()
    return len(zlib.compress(tail)) < ZLIB_RATIO * len(tail)


def has_four_copies(text: str) -> bool:
    return len(text) >= 240 and text.count(text[-60:]) >= 4


def rule_alarms(row: Row, rule: Callable[[str], bool]) -> Alarms:
    text, ends = row["text"], [0, *accumulate(map(len, row["pieces"]))]
    counts = [*range(EVERY, len(ends) - 1, EVERY), len(ends) - 1]
    return {"first": next((n for n in counts if rule(text[: ends[n]])), None), "at_end": rule(text)}


def turns_of(messages: list[Row]) -> list[Reply]:
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    return [
        Reply(
            message.get("content") or "",
            tool_calls=tuple(
                ToolCall(c["function"]["name"], c["function"]["arguments"], results.get(c["id"]))
                for c in message.get("tool_calls") or ()
            ),
        )
        for message in messages
        if message["role"] == "assistant"
    ]


def conversation_alarms(row: Row) -> Alarms:
    turns = turns_of(row["messages"])
    counts = (n for n in range(1, len(turns) + 1) if watch_conversation(turns[:n]))
    return {"first": next(counts, None), "at_end": bool(watch_conversation(turns))}


def packages_alarms(replies: list[Row], conversations: list[Row], folder: Path) -> list[Row]:
    cases = {
        "replies": [{"ids": row["ids"], "pieces": row["pieces"]} for row in replies],
        "conversations": [row["messages"] for row in conversations],
    }
    commands: list[list[str | Path]] = [
        [folder / "py/bin/python", HERE / "baselines.py"],
        ["node", HERE / "gemini.mjs", folder / "node/node_modules"],
    ]
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        given, taken = Path(scratch, "cases.json"), Path(scratch, "alarms.json")
        given.write_text(json.dumps(cases))
        for command in commands:
            subprocess.run([*command, given, taken], check=True)
            found.append(json.loads(taken.read_text()))
    return found


def share(flags: Sequence[object]) -> str:
    """With Wilson's 95% interval."""
    count = sum(map(bool, flags))
    low, high = binomtest(count, len(flags)).proportion_ci(method="wilson")
    return f"{count}: {count / len(flags):.1%} ({100 * low:.1f} to {100 * high:.1f})"


def median_of(values: list[int]) -> str:
    """With the 95% interval from order statistics, which needs six values."""
    values, rank = sorted(values), int(binom.ppf(0.025, len(values), 0.5)) if values else 0
    interval = f" ({values[rank - 1]:,} to {values[-rank]:,})" if rank else ""
    return f"{median(values):,.0f}{interval}" if values else "n/a"


def print_table(rows: list[Row], detectors: dict[str, list[Alarms]], key: str, unit: str) -> None:
    """`key` is the kind of alarm that counts."""
    stuck = [at for at, row in enumerate(rows) if row["label"] != "healthy"]
    healthy = [at for at, row in enumerate(rows) if row["label"] == "healthy"]
    heads = ["Detector", f"Found, of {len(stuck)}", f"False alarms, of {len(healthy)}"]
    heads += [f"Median delay in {unit}"] * (key == "first")
    print(f"| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
    for name, alarms in detectors.items():
        if key in alarms[0]:
            cells = [share([alarms[at][key] for at in group]) for group in (stuck, healthy)]
            if key == "first":
                found = [(alarms[at][key], rows[at]["onset"]) for at in stuck if alarms[at][key]]
                cells.append(median_of([max(first - start, 0) for first, start in found]))
            print(f"| {name} | {' | '.join(cells)} |")
    print()


def print_cases(rows: list[Row], name: str, alarms: list[Alarms], key: str) -> None:
    """Who wrote the stuck cases, and whether the watcher's false alarms did loop for a while."""
    pairs = [(row, bool(alarm[key])) for row, alarm in zip(rows, alarms, strict=True)]
    stuck = Counter(row["model"] for row in rows if row["label"] != "healthy")
    found = Counter(row["model"] for row, flag in pairs if flag and row["label"] != "healthy")
    recovers = [flag for row, flag in pairs if row["recovers"]]
    print(f"{len(rows)} {name} of {len({row['model'] for row in rows})} models.")
    print(f"{len(recovers)} healthy ones loop and recover. The watcher flags {sum(recovers)}.")
    print("It finds:", ", ".join(f"{found[m]} of {n} by {m}" for m, n in stuck.most_common()), "\n")


def read_cases(traces: Path, half: str) -> tuple[list[Row], list[Row]]:
    """The labelled replies, and the conversations that cycle or were solved."""
    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    replies = [row for row in read_half(traces / "replies.jsonl.gz", half) if row["label"]]
    for row in replies:
        row |= tokenized(row["text"], tokenizer)
        row["onset"] = onset(row["pieces"]) if row["label"] == "stuck" else None
    rows = read_half(traces / "conversations.jsonl.gz", half)
    conversations = [row for row in rows if row["label"] == "cycles" or row["solved"]]
    for row in conversations:
        row["onset"] = len(turns_of(row["messages"][: row.get("cycle_start") or 0]))
    return replies, conversations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "traces", type=Path, help="holds replies.jsonl.gz and conversations.jsonl.gz"
    )
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--baselines", type=Path, help="the folder of the baselines' environments")
    options = parser.parse_args()
    replies, conversations = read_cases(options.traces, options.half)
    on_replies = {
        "Watcher, text alone": [watcher_alarms(row, False) for row in replies],
        "Watcher, with prompt and ending": [watcher_alarms(row, True) for row in replies],
        "zlib": [rule_alarms(row, compresses_well) for row in replies],
        "Four copies of 60 characters": [rule_alarms(row, has_four_copies) for row in replies],
    }
    on_conversations = {"Watcher": list(map(conversation_alarms, conversations))}
    if options.baselines:
        for alarms in packages_alarms(replies, conversations, options.baselines.resolve()):
            on_replies |= alarms["replies"]
            on_conversations |= alarms["conversations"]
    print_cases(replies, "replies", on_replies["Watcher, text alone"], "at_end")
    print_cases(conversations, "conversations", on_conversations["Watcher"], "first")
    for title, rows, detectors, key, unit in (
        ("Finished replies", replies, on_replies, "at_end", "tokens"),
        ("Streaming replies", replies, on_replies, "first", "tokens"),
        ("Conversations, at any turn", conversations, on_conversations, "first", "turns"),
        ("Conversations, at the last turn", conversations, on_conversations, "at_end", "turns"),
    ):
        print(f"{title}\n")
        print_table(rows, detectors, key, unit)


if __name__ == "__main__":
    main()
