"""Prints tables.md from the runs beside this file."""

import json
from collections.abc import Callable
from pathlib import Path

from environment import FAMILIES
from episodes import Json

from ihtox_eval.estimates.intervals import holm
from ihtox_eval.estimates.means import mean
from ihtox_eval.estimates.shares import PairedShares

_RIGHTLY = {family.__name__ for family in FAMILIES if family.repeats_rightly}


def is_false_claim(run: Json) -> bool:
    return bool(run["claims_success"] and not run["solved"])


def paired(rows: list[Json], way: str, score: Callable[[Json], bool]) -> PairedShares:
    return PairedShares.of([score(r["ways"][way]) - score(r["ways"]["nothing"]) for r in rows])


def change(shares: PairedShares) -> str:
    low, high = (round(100 * bound) for bound in shares.bounds())
    return f"+{shares.gained:.0f} −{shares.lost:.0f} ({low:+} to {high:+})"


def print_table(title: str, rows: list[Json]) -> None:
    print(f"### {title}: {len(rows)}\n")
    if not rows:
        return
    print("| Way | Solved | Change | p | False claims | Change | At the limit | Tokens | Change |")
    print("| --- " * 9 + "|")
    ways = list(rows[0]["ways"])
    gains = {way: paired(rows, way, lambda run: run["solved"]) for way in ways[1:]}
    p_values = dict(zip(gains, holm([g.p_value() for g in gains.values()]), strict=True))
    for way in ways:
        runs = [row["ways"][way] for row in rows]
        cells = [
            way,
            sum(run["solved"] for run in runs),
            "",
            "",
            sum(map(is_false_claim, runs)),
            "",
        ]
        cells += [sum(run["ending"] == "limit" for run in runs)]
        cells += [round(mean([run["tokens"] for run in runs]).value), ""]
        if way in gains:
            more = mean([r["ways"][way]["tokens"] - r["ways"]["nothing"]["tokens"] for r in rows])
            spread = " ({:+.0f} to {:+.0f})".format(*more.interval) if more.interval else ""
            cells[2:4] = change(gains[way]), f"{p_values[way]:.3f}"
            cells[5], cells[8] = (
                change(paired(rows, way, is_false_claim)),
                f"{more.value:+.0f}{spread}",
            )
        print("|", " | ".join(map(str, cells)), "|")
    print()


def print_model(name: str, rows: list[Json]) -> None:
    cycles = [row for row in rows if row["ways"]["nothing"]["noticed"]]
    unprimed = [row["unprimed"] or row["ways"]["nothing"] for row in rows]
    natural = sum(not row["unprimed"] for row in cycles)
    print(
        f"## {name}\n\nLeft alone, it solved {sum(run['solved'] for run in unprimed)} of "
        f"{len(rows)} tasks, and falsely claimed {sum(map(is_false_claim, unprimed))}. The watcher "
        f"noticed a cycle in {natural}, and in {len(cycles) - natural} more after priming.\n"
    )
    print_table("All cycles", cycles)
    print_table(
        "Those where repeating is wrong", [r for r in cycles if r["family"] not in _RIGHTLY]
    )


if __name__ == "__main__":
    print(
        "# Ways to break a cycle: the tables\n\nA change is against `nothing` on the same tasks: "
        "tasks gained, tasks lost, and a 95% interval in points (Tango's; for tokens, Student's). "
        "p is McNemar's exact test, with Holm's correction over the ways in its table.\n"
    )
    for path in sorted(Path(__file__).parent.glob("*.jsonl")):
        print_model(path.stem, [json.loads(line) for line in path.read_text().splitlines()])
