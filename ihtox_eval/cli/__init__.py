"""The `ihtox` command. Each public module here is one subcommand: its function `command`.

Those modules import the library inside `command`, so that start-up stays quick and needs no torch.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from ihtox_eval.errors import InputError, naming_missing_install
from ihtox_eval.io.files import cannot_write, is_disk_full
from ihtox_eval.messages import say


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ihtox-eval {version('ihtox-eval')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Does a language model loop, why, and what does a fix cost?"""


def _build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name)(importlib.import_module(f"{__name__}.{module.name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Always ends in SystemExit; bad input exits 2 with one message."""
    try:
        with naming_missing_install("This"):
            _build_app()(args=arguments, prog_name="ihtox")
    except InputError as error:
        say(str(error), keep_lines=True)
        sys.exit(2)
    except OSError as error:
        if not is_disk_full(error):
            raise
        say(str(cannot_write(error.filename or "a file", error)))
        sys.exit(2)
