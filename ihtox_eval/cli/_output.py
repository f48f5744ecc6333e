"""What all subcommands share: the --json flag and its output."""

import json
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
