"""Options that several subcommands parse alike."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ihtox_eval.errors import InputError

DataDir = Annotated[
    Path | None, typer.Option(help="Local benchmark data.", show_default="$IHTOX_DATA_DIR")
]
ModelArgs = Annotated[str, typer.Option(help="As for lm-eval, such as dtype=bfloat16.")]


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def parse_model_args(text: str) -> dict[str, Any]:
    from lm_eval.utils import simple_parse_args_string

    if not all("=" in pair for pair in split_names(text)):
        raise InputError("--model-args takes name=value pairs, separated by commas.")
    return dict(simple_parse_args_string(",".join(split_names(text))))
