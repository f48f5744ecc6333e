"""`ihtox scan`: find loops in logged outputs."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.errors import InputError

if TYPE_CHECKING:
    from ihtox_eval.text.logs.scan import Scan

_PROGRESS_EVERY = 10_000


def command(
    file: Annotated[Path, typer.Argument(help="A log, gzipped or not; - for standard input.")],
    field: Annotated[
        str | None,
        typer.Option(help="The column or JSON field with the output, such as: result.texts.0"),
    ] = None,
    log_format: Annotated[
        Literal["auto", "json", "csv", "text", "lines"],
        typer.Option("--format", help="text: the file is one output. lines: each line is one."),
    ] = "auto",
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit 1 if the loop rate is above this, from 0 to 1."),
    ] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst cases to show.")] = 5,
    skip_broken: Annotated[
        bool, typer.Option("--skip-broken", help="Report broken records and go on.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find loops in logged outputs: lm-eval samples, chat logs, JSON, CSV or plain text."""
    from ihtox_eval.text.logs.records import LogFormat
    from ihtox_eval.text.logs.scan import scan

    if fail_above is not None and not 0 <= fail_above <= 1:
        raise InputError(f"--fail-above is {fail_above:g}. Give a rate from 0 to 1: 0.05 is 5%.")
    result = scan(
        file,
        field=field,
        log_format=LogFormat(log_format),
        worst=worst,
        on_broken=_note if skip_broken else None,
        on_progress=_progress,
    )
    if as_json:
        print_json(asdict(result))
    else:
        _print_summary(result)
    if fail_above is not None and result.loop_rate > fail_above:
        _note(f"The loop rate, {result.looping:,} of {result.total:,}, is above {fail_above:g}.")
        raise typer.Exit(1)


def _note(message: str) -> None:
    typer.echo(message, err=True)


def _progress(outputs: int) -> None:
    if outputs % _PROGRESS_EVERY == 0:
        _note(f"Scanned {outputs:,} outputs")


def _print_summary(result: "Scan") -> None:
    low, high = result.loop_rate_interval
    source = f"read as {result.format}"
    if result.fields:
        source += f", from {', '.join(map(repr, result.fields))}"
    if result.format == "text":
        source += "; for one output a line, use --format lines"
    lines = [
        f"Outputs       {result.total:,} ({source})",
        f"Loops         {result.looping:,} = {result.loop_rate:.2%} "
        f"(95% interval {low:.2%} to {high:.2%})",
        f"Near-repeats  {result.near_repeats:,} = {result.near_repeat_rate:.2%}",
        f"Wasted        {result.wasted_share:.2%} of an output, on average",
    ]
    if result.empty:
        lines.append(f"Empty         {result.empty:,} of the outputs")
    if result.without_output or result.broken:
        lines.append(
            f"Not counted   {result.without_output:,} without an output, {result.broken:,} broken"
        )
    if result.worst:
        lines += ["", "Worst cases"]
    for case in result.worst:
        loop = case.analysis
        lines.append(
            f"  line {case.line}: {loop.kind}, onset {loop.onset}, period {loop.period}, "
            f"{loop.repeats:.1f} repeats, wastes {loop.wasted_share:.0%} of {case.length:,} "
            "characters"
        )
        # repr keeps a model's escape codes and line breaks from acting on the terminal.
        lines.append(f"    {case.excerpt!r}")
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))
