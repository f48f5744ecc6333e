"""The `ihtox` command. Each public module here is one subcommand: its function `command`.

Those modules import the library inside `command`, so that start-up stays quick and needs no torch.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence

import typer

from ihtox_eval.errors import InputError


def _build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Does a language model loop, why, and what does a fix cost?")(lambda: None)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name)(importlib.import_module(f"{__name__}.{module.name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Always ends in SystemExit; bad input exits 2 with one message."""
    try:
        _build_app()(args=arguments, prog_name="ihtox")
    except InputError as error:
        # Messages quote users' files, whose control characters must not reach the terminal.
        message = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(error))
        print(f"ihtox: {message}", file=sys.stderr)
        sys.exit(2)
