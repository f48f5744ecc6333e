"""`ihtox heads`."""

from pathlib import Path
from typing import Annotated

import typer

from ihtox_eval.cli._output import JsonFlag, print_json


def command(
    model: Annotated[str, typer.Argument(help="A hub name or a folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The head file to write.")],
    method: Annotated[
        str, typer.Option(help="'shortlist' patches the heads that gradients favour; 'exact' all.")
    ] = "shortlist",
    top_percent: Annotated[float, typer.Option(help="The share of heads to select.")] = 2.0,
    trials: Annotated[int, typer.Option(help="The number of copy trials.")] = 32,
    length: Annotated[int, typer.Option(help="Tokens in a trial.")] = 32,
    seed: Annotated[int, typer.Option(help="Chooses the trials.")] = 0,
    model_args: Annotated[
        str, typer.Option(help="As for lm-eval's hf model, such as dtype=float32,peft=FOLDER.")
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Find a model's induction heads. Writes a head file, and a heat map beside it."""
    from ihtox_eval.harness.find_heads import find_heads

    settings = {"top_percent": top_percent, "trials": trials, "length": length, "seed": seed}
    found = find_heads(model, output, model_args, method=method, **settings)
    top = found.top()
    if as_json:
        print_json({"selected": [str(scores.name) for scores in top], **found.model_dump()})
        return
    print(f"{'head':<8}{'importance':>16}{'prefix matching':>18}{'copy boost':>13}")
    for scores in top:
        importance = f"{scores.importance:.3f} ± {scores.importance_stderr:.3f}"
        matching, boost = scores.prefix_matching, scores.copy_boost
        print(f"{scores.name!s:<8}{importance:>16}{matching:>18.2f}{boost:>13.2f}")
    best_matching = sorted(found.heads, key=lambda scores: -scores.prefix_matching)[: len(top)]
    overlap = sum(scores in best_matching for scores in top)
    print(f"\n{overlap} of these {len(top)} are among the {len(top)} best prefix-matching heads.")
    print(f"Wrote {output} and {output.with_suffix('.png')}.")
