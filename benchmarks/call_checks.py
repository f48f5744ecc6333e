"""What the proxy would do to the tool calls of logged agents' runs, replayed turn by turn.

The corpus is gzipped JSON lines with `messages` in OpenAI's chat form, `solved` and `label`.
"""

import argparse
import gzip
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from ihtox_eval.guard.call_checks import CallChecks
from ihtox_eval.text.replies import Ending
from ihtox_eval.wire.messages import read_turn


def replay(messages: list[dict[str, Any]]) -> tuple[int, set[str]]:
    """The most repeated turns that a run reached, and what was done to its replies."""
    repeats, repairs = 0, set()
    for at, message in enumerate(messages):
        if message.get("tool_calls") and (reply := read_turn(message).reply()):
            checks = CallChecks({"messages": messages[:at]})
            repairs.update(checks.finish(replace(reply, ending=Ending.STOP), sent=0).repairs)
            repeats = max(repeats, checks.record.get("cycle", {}).get("repeats", 0))
    return repeats, repairs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.call_checks", description=__doc__)
    parser.add_argument("corpus", type=Path)
    with gzip.open(parser.parse_args().corpus, "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    for name, key, value in (("solved", "solved", True), ("cycling", "label", "cycles")):
        runs = [replay(row["messages"]) for row in rows if row[key] == value]
        lengths = Counter(repeats for repeats, _ in runs if repeats)
        print(f"{name}: {len(runs)} runs, {lengths.total()} suspected")
        print("  runs by repeated turns:", dict(sorted(lengths.items())))
        print("  runs by repair:", dict(Counter(one for _, repairs in runs for one in repairs)))


if __name__ == "__main__":
    main()
