"""`ihtox report`: a leaderboard and a page for any lm-eval runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.messages import say


def command(
    runs: Annotated[list[Path], typer.Argument(help="lm-eval output folders or results files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder for the report.")],
    samples: Annotated[
        bool, typer.Option(help="Quote the prompts and the replies on the page.")
    ] = True,
    max_prompts: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Quote at most this many prompts for each task and model, the worst first.",
            show_default="all of a loop task, 200 of any other",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(help="Compare the other models with this one: its name, or its run's folder."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="Of the page.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a leaderboard (Markdown, CSV, JSON) and a page with the figures and every reply."""
    from ihtox_eval.render.report import write_report

    board = write_report(
        runs, output, samples=samples, reference=reference, title=title, max_prompts=max_prompts
    )
    if as_json:
        print_json(board.to_dict())
    else:
        print(board.to_markdown(verdict=False), end="")
        if board.verdict or board.reference:
            print(f"\n{board.verdict_text()}")
    for problem in board.unread:
        say(f"left out: {problem}")
    print(f"Wrote {output / 'index.html'} and leaderboard.md, .csv and .json.", file=sys.stderr)
