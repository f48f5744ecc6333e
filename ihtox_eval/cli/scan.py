"""`ihtox scan`: find stuck replies in logs."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, check_output
from ihtox_eval.messages import say

_PROGRESS_EVERY = 10_000


def command(
    files: Annotated[
        list[Path], typer.Argument(help="Logs, gzipped or not, and folders; - for standard input.")
    ],
    field: Annotated[
        str | None,
        typer.Option(help="The column or JSON field with the output, such as: 'results.*.text'"),
    ] = None,
    log_format: Annotated[
        Literal["auto", "json", "csv", "text", "lines"],
        typer.Option("--format", help="text: the file is one output. lines: each line is one."),
    ] = "auto",
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="model, day, prompt, file or any field. Repeatable."),
    ] = None,
    baseline: Annotated[
        list[Path] | None,
        typer.Option(help="A log to compare with. Exit 1 if this one is worse. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="The rise over the baseline to accept, from 0 to 1."),
    ] = None,
    fail_stuck_above: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit 1 if the stuck rate is above this, from 0 to 1."),
    ] = None,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit 1 if the loop rate is above this, from 0 to 1."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page with the worst replies, their loops marked.")
    ] = None,
    worst: Annotated[
        int, typer.Option(min=0, help="How many of the worst cases to show, of each group too.")
    ] = 5,
    skip_broken: Annotated[
        bool, typer.Option("--skip-broken", help="Report broken records and go on.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes.", show_default="one for each core")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find stuck replies in logs: API answers, streams, agents' transcripts, tables or text."""
    from ihtox_eval.logs.sources import LogFormat
    from ihtox_eval.render.scan import summary, write_page
    from ihtox_eval.render.scan_wording import comparison_verdict, limits_exceeded
    from ihtox_eval.scanner.comparison import compare
    from ihtox_eval.scanner.scan import scan

    _check_rates(fail_above=fail_above, fail_stuck_above=fail_stuck_above, tolerance=tolerance)
    if tolerance is not None and not baseline:
        raise InputError("--tolerance is for a comparison. Add --baseline.")
    if html is not None:
        check_output(html, Output.SCAN_PAGE)
    read = partial(
        scan,
        field=field,
        log_format=LogFormat(log_format),
        on_broken=say if skip_broken else None,
        on_progress=None if sys.stderr.isatty() else _progress,
        progress_bar=sys.stderr.isatty(),
        jobs=jobs,
    )
    before = read(baseline, worst=0) if baseline else None
    result = read(files, worst=worst, group_by=group_by or ())
    comparison = compare(before, result, tolerance or 0.0) if before else None
    if html is not None:  # first, since whoever reads the output may close it early
        write_page(html, result, comparison)
        say(f"the page is {html}")
    if as_json:
        print_json(asdict(result) | ({"comparison": asdict(comparison)} if comparison else {}))
    else:
        text = summary(result, comparison, worst)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    complaints = limits_exceeded(result, fail_above, fail_stuck_above)
    if comparison and comparison.worse:
        complaints.append(comparison_verdict(comparison))
    for complaint in complaints:
        _note(complaint)
    if not complaints and comparison and comparison.unproven:
        _note(
            f"The share {comparison.unproven[0].replace('_', ' ')} has risen by more than the "
            "tolerance, on too few outputs to prove it."
        )
        raise typer.Exit(3)
    raise typer.Exit(1 if complaints else 0)


def _check_rates(**rates: float | None) -> None:
    for name, rate in rates.items():
        if rate is not None and not 0 <= rate <= 1:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} is {rate:g}. Give a rate from 0 to 1: 0.05 is 5%.")


def _note(message: str) -> None:
    typer.echo(message, err=True)


def _progress(outputs: int) -> None:
    if outputs % _PROGRESS_EVERY == 0:
        _note(f"Scanned {outputs:,} outputs")
