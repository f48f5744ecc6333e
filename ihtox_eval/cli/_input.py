"""Options that several subcommands parse alike."""

from pathlib import Path
from typing import Annotated

import typer

DataDir = Annotated[
    Path | None, typer.Option(help="Local benchmark data.", show_default="$IHTOX_DATA_DIR")
]
ModelArgs = Annotated[str, typer.Option(help="As for lm-eval, such as dtype=bfloat16.")]
_OWN, _SAMPLING = "Your own case", "Decoding, in the loop tasks"
Prompts = Annotated[
    Path | None,
    typer.Option(help="Your prompts: JSONL, CSV, text or a log.", rich_help_panel=_OWN),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(help="Your server, such as http://localhost:8000/v1.", rich_help_panel=_OWN),
]
Temperature = Annotated[float, typer.Option(help="0 is greedy.", rich_help_panel=_SAMPLING)]
TopP = Annotated[float | None, typer.Option(rich_help_panel=_SAMPLING)]
TopK = Annotated[int | None, typer.Option(rich_help_panel=_SAMPLING)]
MinP = Annotated[float | None, typer.Option(rich_help_panel=_SAMPLING)]
Samples = Annotated[int, typer.Option(help="Replies to each prompt.", rich_help_panel=_SAMPLING)]
MaxTokens = Annotated[
    int | None,
    typer.Option(help="For each reply.", show_default="the task's", rich_help_panel=_SAMPLING),
]
StopStuck = Annotated[
    bool,
    typer.Option(
        help="Save time by ending a reply once it is stuck, though it might have recovered.",
        rich_help_panel=_SAMPLING,
    ),
]


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
