"""Writing the leaderboard and the report page for a set of runs."""

import json
from collections.abc import Sequence
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.files import write_atomic
from ihtox_eval.results.leaderboard import Leaderboard
from ihtox_eval.results.runs import Run, load_runs
from ihtox_eval.results.standings import notes, tabulate

__all__ = ["Leaderboard", "build_leaderboard", "write_report"]


def build_leaderboard(runs: Sequence[Path]) -> Leaderboard:
    """The leaderboard of every run in these results files and folders."""
    found: dict[Path, Run] = {}
    for path in runs:
        for run in load_runs(path):
            found.setdefault(run.source.path.resolve(), run)  # a run named twice is one row
    columns, rows = tabulate(list(found.values()))
    if not columns:
        raise InputError("No figures to report. Give an lm-eval output folder or results file.")
    return Leaderboard(columns, rows, notes(rows))


def write_report(runs: Sequence[Path], output: Path, *, samples: bool = True) -> Leaderboard:
    """Write index.html and leaderboard.md, .csv and .json into the folder `output`.

    Without `samples` the page quotes no prompt and no answer.
    """
    board = build_leaderboard(runs)
    # matplotlib takes a second to import, which bad input should not have to wait for.
    from ihtox_eval.results.page import render_page

    files = {
        "index.html": render_page(board, samples=samples),
        "leaderboard.md": board.to_markdown(),
        "leaderboard.csv": board.to_csv(),
        "leaderboard.json": json.dumps(board.to_dict(), indent=2, allow_nan=False) + "\n",
    }
    for name, content in files.items():
        write_atomic(output / name, content)
    return board
