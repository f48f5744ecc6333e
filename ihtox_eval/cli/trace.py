"""`ihtox trace`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ihtox_eval.cli._input import DataDir, ModelArgs, split_names
from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.harness.loading import parse_model_args
from ihtox_eval.messages import say

if TYPE_CHECKING:
    from ihtox_eval.heads.tracing.tracefile import TraceFile


def command(
    model: Annotated[str, typer.Argument(help="A hub name or a folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder for JSON and plots.")],
    tasks: Annotated[
        str | None,
        typer.Option(
            help="Comma-separated tasks of `ihtox suite`.",
            show_default="repetition_512, unless there is a prompt",
        ),
    ] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="Your own text. Repeatable.")] = None,
    variants: Annotated[
        str, typer.Option(help="Comma-separated: names such as baseline, log and loop, or files.")
    ] = "baseline",
    same_text: Annotated[
        bool, typer.Option("--same-text", help="All variants read the first one's responses.")
    ] = False,
    limit: Annotated[int, typer.Option(help="Documents of each task.")] = 8,
    steps: Annotated[int, typer.Option(help="The most tokens to generate.")] = 512,
    gamma: Annotated[float, typer.Option(help="A step is toxic from this ratio up.")] = 0.65,
    causal_steps: Annotated[
        int, typer.Option(help="Steps of each document at which to remove every head in turn.")
    ] = 0,
    patched_steps: Annotated[
        int, typer.Option(help="Steps at which to patch every head in turn, as the paper does.")
    ] = 0,
    heads: Annotated[
        str, typer.Option(help="The ratio's induction heads: auto, a head file, or L5H5+L6H9.")
    ] = "auto",
    top_percent: Annotated[float, typer.Option(help="Their share of all heads.")] = 2.0,
    chat: Annotated[bool, typer.Option(help="Apply the chat template, if there is one.")] = True,
    seed: Annotated[int, typer.Option(help="Of the documents and the sampled steps.")] = 0,
    data_dir: DataDir = None,
    model_args: ModelArgs = "",
    as_json: JsonFlag = False,
) -> None:
    """Follow generation step by step: toxicity ratio, entropy and the probability of stopping."""
    from ihtox_eval.suite.variants import read_variants

    named = read_variants(split_names(variants))
    arguments = parse_model_args(model_args)
    default = "" if prompt else "repetition_512"

    from ihtox_eval.suite.trace import run_trace

    traced = run_trace(
        model,
        output,
        named,
        tasks=split_names(default if tasks is None else tasks),
        prompts=prompt or [],
        data_dir=data_dir,
        model_args=arguments,
        same_text=same_text,
        limit=limit,
        steps=steps,
        gamma=gamma,
        causal_steps=causal_steps,
        patched_steps=patched_steps,
        heads=heads,
        top_percent=top_percent,
        chat=chat,
        seed=seed,
    )
    if as_json:
        print_json(traced.model_dump(mode="json"))
    else:
        print("\n".join(_tables(traced)))
    say(f"wrote trace.json, toxicity.png and entropy.png in {output}")


def _tables(traced: "TraceFile") -> list[str]:
    from ihtox_eval.render.display import shown
    from ihtox_eval.render.tables import markdown_table

    ratios, entropies = [], []
    for series in traced.series:
        names, summary = [series.source, series.variant], series.summary
        for estimator in ("direct", "causal", "patched"):
            if found := getattr(summary, estimator):
                toxic = f"{found.toxic} of {found.tau.n}"
                toxic += f", from step {found.onset.value:g}" if found.onset else ""
                ratios.append([*names, estimator, shown(found.tau), shown(found.control), toxic])
        stopped = f"{summary.stopped} of {summary.documents}"
        entropy = [shown(summary.initial_entropy), shown(summary.decay_rate)]
        entropies.append([*names, *entropy, stopped])
    names, threshold = ["source", "variant"], f"τ ≥ {traced.settings.gamma:g}"
    return [
        *markdown_table([*names, "estimator", "mean τ", "random heads", threshold], ratios),
        "",
        *markdown_table([*names, "initial entropy", "median decay rate", "stopped"], entropies),
    ]
