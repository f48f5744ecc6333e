"""Writing the leaderboard and the report page for a set of runs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.render.columns import Table
from ihtox_eval.render.examples import galleries
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.ranking import notes, tabulate
from ihtox_eval.results.runs import Run, load_runs
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.suite_record import not_applicable
from ihtox_eval.results.stats.series import rebuild

_FILES = {
    "index.html": Output.REPORT_PAGE,
    "leaderboard.md": Output.LEADERBOARD_MARKDOWN,
    "leaderboard.csv": Output.LEADERBOARD_CSV,
    "leaderboard.json": Output.LEADERBOARD_JSON,
}


def build_leaderboard(runs: Sequence[Path]) -> Leaderboard:
    """The leaderboard of every run in these results files and folders, except damaged ones."""
    found: dict[Path, Run] = {}
    unread: list[str] = []
    for path in runs:
        for run in load_runs(path, unread, _check_samples):
            found.setdefault(run.source.path.resolve(), run)  # a run named twice is one row
    columns, rows = tabulate(list(found.values()))
    if not columns:
        usual = "No figures to report. Give an lm-eval output folder or results file."
        raise InputError(unread[0] if unread else usual)
    unread = list(dict.fromkeys(unread))
    left_out = [f"Left out: {problem}" for problem in unread]
    return Leaderboard(columns, rows, [*left_out, *_not_run(found.values()), *notes(rows)], unread)


def _check_samples(root: Entry) -> None:
    for task in root.tasks:
        for metric in task.metrics.values():
            rebuild(task, metric)


def _not_run(runs: Iterable[Run]) -> Iterator[str]:
    """The variants that a suite was asked for, and that its backend cannot run."""
    for folder, model in {run.source.suite_folder: run.model for run in runs}.items():
        for name, reason in not_applicable(folder).items() if folder else ():
            yield f"{model}, {name}: n/a on this backend, since {reason}."


def check_report_files(output: Path) -> None:
    """Raises InputError if a report cannot be written into this folder."""
    for name, kind in _FILES.items():
        check_output(output / name, kind)


def write_report(
    runs: str | Path | Sequence[str | Path], output: str | Path, *, samples: bool = True
) -> Leaderboard:
    """Write index.html and leaderboard.md, .csv and .json into the folder `output`.

    Without `samples` the page quotes no prompt and no answer.
    """
    paths = [runs] if isinstance(runs, str | Path) else runs
    board = build_leaderboard([Path(run) for run in paths])
    check_report_files(Path(output))
    files = {
        "index.html": _page(board, samples),
        "leaderboard.md": board.to_markdown(),
        "leaderboard.csv": board.to_csv(),
        "leaderboard.json": json.dumps(board.to_dict(), indent=2, allow_nan=False) + "\n",
    }
    for name, content in files.items():
        write_output(Path(output, name), content, _FILES[name])
    return board


def _page(board: Leaderboard, samples: bool) -> str:
    # matplotlib takes a second to import, which a suite's first request should not wait for.
    from ihtox_eval.render.page import render_page
    from ihtox_eval.render.report_plots import draw_figures

    quoted = galleries(board) if samples else []
    values = {"board": board, "figures": draw_figures(board), "galleries": quoted, "Table": Table}
    return render_page("report.html.j2", "report.js", **values)
