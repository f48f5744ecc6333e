"""Writing the leaderboard and the report page for a set of runs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.render.columns import Table
from ihtox_eval.render.display import listed
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.ranking import notes, tabulate
from ihtox_eval.results.runs import Run, load_runs
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.model_arguments import same_weights
from ihtox_eval.results.runs.suite_record import not_applicable
from ihtox_eval.results.stats.series import rebuild

_MOST_NAMED = 3
_FILES = {
    "index.html": Output.REPORT_PAGE,
    "leaderboard.md": Output.LEADERBOARD_MARKDOWN,
    "leaderboard.csv": Output.LEADERBOARD_CSV,
    "leaderboard.json": Output.LEADERBOARD_JSON,
}


def build_leaderboard(runs: Sequence[Path], reference: str | Path | None = None) -> Leaderboard:
    """The leaderboard of every run in these results files and folders, except damaged ones."""
    found: dict[Path, Run] = {}
    unread: list[str] = []
    for path in runs:
        for run in load_runs(path, unread, _check_samples):
            found.setdefault(run.source.path.resolve(), run)  # a run named twice is one row
    named = _reference(str(reference), list(found.values())) if reference and found else None
    columns, rows = tabulate(list(found.values()), named)
    if not columns:
        usual = "No figures to report. Give an lm-eval output folder or results file."
        raise InputError(unread[0] if unread else usual)
    unread = list(dict.fromkeys(unread))
    left_out = [f"Left out: {problem}" for problem in unread]
    remarks = [*left_out, *_not_run(found.values()), *notes(rows)]
    return Leaderboard(columns, rows, remarks, unread, named)


def _reference(name: str, runs: Sequence[Run]) -> Run:
    """The baseline of the model with this name, or else the one in this folder."""
    baselines, folder = [run for run in runs if run.is_baseline], Path(name).resolve()
    found = [run for run in baselines if run.model == name] or [
        run for run in baselines if run.source.path.resolve().is_relative_to(folder)
    ]
    if not found:
        names = listed(list(dict.fromkeys(run.model for run in baselines)), "or") or "none"
        raise InputError(f"--reference {name} names no untouched run. Its choices are: {names}.")
    if not all(same_weights(found[0].source, run.source) for run in found):
        raise InputError(f"--reference {name} fits several builds. Give the folder of one.")
    return found[0]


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
    runs: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    samples: bool = True,
    reference: str | Path | None = None,
    title: str | None = None,
    max_prompts: int | None = None,
) -> Leaderboard:
    """Write index.html and leaderboard.md, .csv and .json into the folder `output`.

    Without `samples` the page quotes no prompt and no answer, and with `max_prompts` at most that
    many in each list. `reference` is the model, or its folder, to compare the others with.
    """
    paths = [runs] if isinstance(runs, str | Path) else runs
    board = build_leaderboard([Path(run) for run in paths], reference)
    check_report_files(Path(output))
    files = {
        "index.html": _page(board, title or _title(board), max_prompts if samples else 0),
        "leaderboard.md": board.to_markdown(),
        "leaderboard.csv": board.to_csv(),
        "leaderboard.json": json.dumps(board.to_dict(), indent=2, allow_nan=False) + "\n",
    }
    for name, content in files.items():
        write_output(Path(output, name), content, _FILES[name])
    return board


def _title(board: Leaderboard) -> str:
    models = list(dict.fromkeys(row.run.model.rstrip("/").rpartition("/")[2] for row in board.rows))
    if board.reference:
        return f"Builds against {board.reference.model}"
    who = listed(models) if len(models) <= _MOST_NAMED else f"{len(models)} models"
    variants = list(dict.fromkeys(row.variant for row in board.rows if not row.run.is_baseline))
    if len(variants) > _MOST_NAMED:
        return f"{who}, with {len(variants)} variants"
    return f"{who}, with {listed(variants, 'or')}" if variants else who


def _page(board: Leaderboard, title: str, max_prompts: int | None) -> str:
    # matplotlib takes a second to import, which a suite's first request should not wait for.
    from ihtox_eval.render.page import render_page
    from ihtox_eval.render.prompt_lists import prompt_lists
    from ihtox_eval.render.report_plots import draw_figures

    lists = prompt_lists(board, max_prompts) if max_prompts != 0 else []
    scripts = ["sorting.js", "prompts.js"] if lists else ["sorting.js"]
    values = {"board": board, "title": title, "figures": draw_figures(board), "lists": lists}
    return render_page("report.html.j2", scripts, Table=Table, **values)
