"""Print the tables of README.md, from runs.zip and pilot.jsonl."""

import gzip
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ihtox_eval.estimates.shares import PairedShares, wilson_interval
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.tasks.loops.hard.families import FAMILIES, SIZES
from ihtox_eval.tasks.loops.scoring import score_reply
from ihtox_eval.text.replies import Ending, Reply

HERE = Path(__file__).resolve().parent
MODELS = {
    "SmolLM3-3B": "SmolLM3-3B",
    "OLMo-2-1B": "OLMo-2-0425-1B-Instruct",
    "Granite-350M": "granite-4.0-350m",
    "SmolLM2-135M": "SmolLM2-135M-Instruct",
}
Rows = list[dict[str, Any]]
Runs = dict[tuple[str, ...], Rows]  # by group, model, variant and task
Cell = Callable[[Rows], str]


class Column(NamedTuple):
    title: str
    cell: Cell
    task: str = "loops_hard"
    variant: str = "baseline"
    group: str = "seed-0"


def stored_runs() -> Runs:
    short = {long: name for name, long in MODELS.items()} | {f"{n}-Q8_0": n for n in MODELS}
    runs: Runs = defaultdict(list)
    with zipfile.ZipFile(HERE / "runs.zip") as archive:
        for name in (name for name in archive.namelist() if "/samples_" in name):
            _, group, model, variant, task, _ = name.split("/")
            data = gzip.decompress(archive.read(name)) if name[-3:] == ".gz" else archive.read(name)
            runs[group, short.get(model, model), variant, task] += map(
                json.loads, data.splitlines()
            )
    return runs


def count(rows: Rows, metric: str) -> int:
    return round(sum(row[metric] for row in rows))


def _loops(rows: Rows) -> str:
    low, high = wilson_interval(loops := count(rows, "degenerate_rate"), len(rows))
    return f"{loops / len(rows):.0%} ({low:.0%} to {high:.0%})"


def _counts(*metrics: str) -> Cell:
    return lambda rows: " / ".join(str(count(rows, metric)) for metric in metrics)


def _loops_where(field: str, value: object) -> Cell:
    return lambda rows: str(count([r for r in rows if r["doc"][field] == value], "degenerate_rate"))


def _table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _by_model(runs: Runs, columns: Sequence[Column]) -> str:
    """Without the models and columns that have no run."""

    def cell(model: str, column: Column) -> str:
        rows = runs[column.group, model, column.variant, column.task]
        return column.cell(rows) if rows else "–"

    columns = [c for c in columns if any(cell(model, c) != "–" for model in MODELS)]
    if len(columns) < 2:  # nothing to compare
        return ""
    lines = [[model, *(cell(model, column) for column in columns)] for model in MODELS]
    header = ["Model", *(column.title for column in columns)]
    return _table(header, (line for line in lines if set(line[1:]) != {"–"}))


def _change(before: Rows, after: Rows, metric: str) -> str:
    before, after = (sorted(rows, key=lambda row: row["doc_id"]) for rows in (before, after))
    moves = PairedShares.of([b[metric] - a[metric] for a, b in zip(before, after, strict=True)])
    points = "{:+.0f} ({:+.0f} to {:+.0f})".format(
        *(100 * share for share in (moves.estimate, *moves.bounds()))
    )
    return f"{count(before, metric)} → {count(after, metric)}: {points.replace('-', '−')}"


def _bits(runs: Runs) -> str:
    """From Q8_0 to Q4_K_M, on the same prompts."""
    lines = []
    for title, group, task in (
        ("`loops_hard`", "bits", "loops_hard"),
        ("`loops_hard`, seed 1", "bits-seed-1", "loops_hard"),
        ("`loops_open`", "bits-open", "loops_open"),
    ):
        eight, four = (
            runs[group, model, "baseline", task]
            for model in ("Granite-350M", "Granite-350M-Q4_K_M")
        )
        if not (eight and four):
            return ""
        changes = (_change(eight, four, metric) for metric in ("stuck_rate", "degenerate_rate"))
        lines.append([title, len(eight), f"{count(eight + four, 'tokens'):,}", *changes])
    return _table(["Task", "Prompts", "Tokens of both runs", "Stuck", "Loops"], lines)


def _method(runs: Runs) -> str:
    """The paper's method and its control, each against the untouched model in float32."""
    lines = []
    for model in MODELS:
        untouched, method, control = (
            runs["loaded", model, name, "loops_hard"] for name in ("baseline", "log", "random")
        )
        if untouched and method and control:
            metrics = ("degenerate_rate", "stuck_rate", "usable")
            changes = [_change(untouched, method, metric) for metric in metrics]
            lines.append([model, *changes, _change(untouched, control, "degenerate_rate")])
    return _table(["Model", "Loops", "Stuck", "Usable", "Loops, with random heads instead"], lines)


def _pilot() -> str:
    loops = defaultdict(list)
    for row in map(json.loads, (HERE / "pilot.jsonl").read_bytes().splitlines()):
        reply = Reply(row["response"], ending=Ending(row["finish_reason"]))
        loops[row["family"]].append(
            score_reply(Prompt(prompt=row["prompt"]), reply)["degenerate_rate"]
        )
    groups = defaultdict(list)
    for family, found in sorted(loops.items(), key=lambda item: -sum(item[1]) / len(item[1])):
        group = "Kept" if family in FAMILIES else "Left out" if any(found) else "No loop"
        groups[group].append(f"`{family}` {sum(found):.0f}/{len(found)}" if any(found) else family)
    lines = [
        (group, ", ".join(names).replace("_", " ") if group == "No loop" else ", ".join(names))
        for group, names in groups.items()
    ]
    return _table(["", "Families, with their loops and replies"], lines)


def tables(runs: Runs) -> dict[str, str]:
    kinds = {"Stuck": "stuck_rate", "Padded": "padded_rate", "Derailed": "derailed"}
    kinds |= {"Usable": "usable", "Of those, declined": "declined"}
    names = {"baseline": "Untouched", "penalty": "Penalty", "guard": "Guard"}
    names["log"] = "The paper's method"
    ends = _counts("degenerate_rate", "stuck_rate", "usable")
    usable = _counts("usable", "stuck_rate")
    columns = {
        task: [
            Column("Loops", _loops, task),
            *(Column(title, _counts(metric), task) for title, metric in kinds.items()),
            Column("Loops with seed 1", _loops, task, group="seed-1"),
        ]
        for task in ("loops_hard", "loops_harder")
    }
    columns["families"] = [Column(f"`{name}`", _loops_where("kind", name)) for name in FAMILIES]
    columns["levels"] = [
        Column(f"N = {size}", _loops_where("level", level), "loops_hard" + "er" * (level > 4))
        for level, size in enumerate(SIZES[:8], start=1)
    ]
    columns["fixes"] = [Column(title, ends, variant=name) for name, title in names.items()]
    columns["asked"] = [Column(title, usable, "loops_asked", name) for name, title in names.items()]
    columns["ordinary"] = [
        Column(f"{title}, {decoding}", usable, "loops_custom", name, f"ordinary-{decoding}")
        for decoding in ("greedy", "sampled")
        for name, title in names.items()
    ]
    found = {name: _by_model(runs, own) for name, own in columns.items()}
    found |= {"bits": _bits(runs), "method": _method(runs), "pilot": _pilot()}
    return {name: text for name, text in found.items() if text}


if __name__ == "__main__":
    print(*tables(stored_runs()).values(), sep="\n\n")
