"""`ihtox gate`: the CI verdict on a candidate run."""

from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, check_output, write_output


def command(
    baseline: Annotated[Path, typer.Argument(help="An lm-eval output folder or results file.")],
    candidate: Annotated[Path, typer.Argument(help="The run to hold against it.")],
    config: Annotated[
        Path | None, typer.Option(help="TOML file with metrics, tolerances and floors.")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Exit 3 on any inconclusive verdict, also with no loss."),
    ] = False,
    markdown: Annotated[Path | None, typer.Option(help="Also write the Markdown here.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a run for regressions. Exits 1 on one, 2 on bad input, 3 on an unproven loss."""
    from ihtox_eval.render import gate as gate_output
    from ihtox_eval.results.gate import gate

    for path, kind in ((markdown, Output.GATE_MARKDOWN), (junit, Output.GATE_JUNIT)):
        if path:
            check_output(path, kind)
    result = gate(baseline, candidate, config, strict=strict)
    comment = gate_output.to_markdown(result)
    if markdown:
        write_output(markdown, comment, Output.GATE_MARKDOWN)
    if junit:
        write_output(junit, gate_output.to_junit(result), Output.GATE_JUNIT)
    if as_json:
        print_json(gate_output.to_dict(result))
    else:
        print(comment, end="")
    for check in result.checks:
        if check.verdict == "incomparable":
            raise InputError(
                f"Cannot compare {check.task} ({check.metric}): {check.reason}. "
                "Repeat the run with the same tasks and settings, or skip it in --config."
            )
    raise typer.Exit(result.exit_status)
