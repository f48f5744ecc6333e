"""ihtox suite"""

import contextlib
import functools
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli import _input as options
from ihtox_eval.cli._input import DataDir, ModelArgs, split_names
from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.harness.loading import parse_model_args
from ihtox_eval.harness.registration import MODEL_NAME, SERVED_NAME
from ihtox_eval.messages import say

_FOR_OWN_CASE = "baseline,repetition_penalty,frequency_penalty,dry,guard"


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """A CI job's time limit sends SIGTERM, and should get a report as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def command(
    model: Annotated[str, typer.Argument(help="A name on the hub or server, or a folder.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for results; run again to resume.")
    ],
    variants: Annotated[
        str | None,
        typer.Option(
            help="Comma-separated: built-in names such as baseline, log, loop and dry, or files.",
            show_default="baseline,log; with --prompts or --base-url, penalties and the guard",
        ),
    ] = None,
    preset: Annotated[str, typer.Option(help="quick, small, standard or full.")] = "standard",
    tasks: Annotated[
        str | None, typer.Option(help="Comma-separated tasks.", show_default="the preset's")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of sampling, subsets and generated documents.")] = 0,
    data_dir: DataDir = None,
    backend: Annotated[str, typer.Option(help="Any lm-eval model type.")] = MODEL_NAME,
    model_args: ModelArgs = "",
    confirm_run_unsafe_code: Annotated[
        bool,
        typer.Option(
            "--confirm-run-unsafe-code", help="Run HumanEval+, which executes the model's code."
        ),
    ] = False,
    prompts: options.Prompts = None,
    base_url: options.BaseUrl = None,
    temperature: options.Temperature = 0.0,
    top_p: options.TopP = None,
    top_k: options.TopK = None,
    min_p: options.MinP = None,
    samples: options.Samples = 1,
    max_tokens: options.MaxTokens = None,
    stop_stuck: options.StopStuck = False,
    no_samples: Annotated[
        bool, typer.Option("--no-samples", help="Quote no prompt and no reply on the page.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run variants of one model over the tasks, then report. Exits 1 if anything failed."""
    from ihtox_eval.suite.variants import read_variants

    default = "baseline,log" if backend == MODEL_NAME else "baseline"
    if (prompts or base_url) and backend in (MODEL_NAME, SERVED_NAME):
        default = _FOR_OWN_CASE
    named = read_variants(split_names(default if variants is None else variants))
    arguments = parse_model_args(model_args)

    from ihtox_eval.harness.processes import is_helper
    from ihtox_eval.suite.run import SuiteStopped, run_suite

    run = functools.partial(
        run_suite,
        model,
        output,
        named,
        preset=preset,
        tasks=None if tasks is None else split_names(tasks),
        seed=seed,
        data_dir=data_dir,
        backend=backend,
        model_args=arguments,
        confirm_run_unsafe_code=confirm_run_unsafe_code,
        prompts=prompts,
        base_url=base_url,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        min_p=min_p,
        samples=samples,
        max_tokens=max_tokens,
        stop_stuck=stop_stuck,
        quote_samples=not no_samples,
    )
    is_stopped = False
    try:
        with _stopping_on_sigterm():
            result = run()
    except SuiteStopped as stopped:
        is_stopped, result = True, stopped.result
    if is_helper():
        return
    board = result.leaderboard
    if as_json:
        print_json(vars(result) | {"leaderboard": board.to_dict() if board else None})
    elif board:
        print(board.to_markdown(verdict=False))
    if board:
        say(f"the report is {output / 'index.html'}")
    for task, reason in result.left_out.items():
        say(f"left out {task}: {reason}")
    for step, cause in result.failed.items():
        say(f"{step} failed: {cause}")
    unread = board.unread if board else ()
    for problem in unread:
        say(f"the report leaves out a file: {problem} To repeat that step, delete its folder.")
    if board and board.verdict and not as_json:  # last, where a long run leaves the eye
        print(board.verdict_text())
    if is_stopped:
        say("stopped. Run the same command again to go on")
        raise typer.Exit(130)
    raise typer.Exit(1 if result.failed or unread else 0)
