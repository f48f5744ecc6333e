"""Options that several subcommands parse alike."""

from pathlib import Path
from typing import Annotated

import typer

DataDir = Annotated[
    Path | None, typer.Option(help="Local benchmark data.", show_default="$IHTOX_DATA_DIR")
]
ModelArgs = Annotated[str, typer.Option(help="As for lm-eval, such as dtype=bfloat16.")]


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
