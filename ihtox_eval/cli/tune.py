"""`ihtox tune`."""

from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli import _input as options
from ihtox_eval.cli._input import DataDir, ModelArgs, split_names
from ihtox_eval.cli._output import JsonFlag, print_json
from ihtox_eval.harness.loading import parse_model_args
from ihtox_eval.messages import say


def command(
    model: Annotated[str, typer.Argument(help="A name on the hub or server, or a folder.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for results; run again to resume.")
    ] = Path("ihtox-tune"),
    objective: Annotated[
        str, typer.Option(help="usable, failures (natural loops) or control (repetition tasks).")
    ] = "failures",
    methods: Annotated[
        str,
        typer.Option(help="Comma-separated remedies, such as descaling and dry; or all."),
    ] = "descaling",
    trials: Annotated[int, typer.Option(help="For each method.")] = 8,
    max_perplexity_rise: Annotated[float, typer.Option(help="On WikiText, as a share.")] = 0.01,
    max_copy_loss: Annotated[float, typer.Option(help="On each half of copy_fidelity.")] = 0.02,
    references: Annotated[
        bool, typer.Option("--references", help="Also test random heads, and cutting at a loop.")
    ] = False,
    preset: Annotated[str, typer.Option(help="quick, small or standard.")] = "small",
    seed: Annotated[int, typer.Option(help="Of sampling, subsets and generated documents.")] = 0,
    data_dir: DataDir = None,
    model_args: ModelArgs = "",
    prompts: options.Prompts = None,
    base_url: options.BaseUrl = None,
    temperature: options.Temperature = 0.0,
    top_p: options.TopP = None,
    top_k: options.TopK = None,
    min_p: options.MinP = None,
    samples: options.Samples = 1,
    max_tokens: options.MaxTokens = None,
    as_json: JsonFlag = False,
) -> None:
    """Search the settings that stop loops within a cost budget. Exits 1 if none is confirmed."""
    from ihtox_eval.render.tune import to_markdown
    from ihtox_eval.suite.tuning.run import tune
    from ihtox_eval.suite.tuning.search import METHODS

    findings = tune(
        model,
        output,
        objective=objective,
        methods=list(METHODS) if methods == "all" else split_names(methods),
        trials=trials,
        max_perplexity_rise=max_perplexity_rise,
        max_copy_loss=max_copy_loss,
        references=references,
        preset=preset,
        seed=seed,
        data_dir=data_dir,
        model_args=parse_model_args(model_args),
        prompts=prompts,
        base_url=base_url,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        min_p=min_p,
        samples=samples,
        max_tokens=max_tokens,
    )
    say(f"the pick is in {output / 'settings.json'}")
    if as_json:
        print_json(findings.to_dict())
    else:
        print(to_markdown(findings))
    raise typer.Exit(0 if findings.confirmed else 1)
