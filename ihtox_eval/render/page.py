"""The frame and stylesheet of every HTML page. A page is one file, and needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from ihtox_eval.messages import printable
from ihtox_eval.render import display
from ihtox_eval.render.quoting import quoted
from ihtox_eval.wire.values import as_text


def render_page(template: str, scripts: Sequence[str] = (), **values: object) -> str:
    """`template` and `scripts` name files in assets/. All text among `values` is escaped."""
    code = "\n".join(map(_asset, scripts))
    # The page's content security policy lets only this script run, should escaping ever fail.
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    frame = {"style": Markup(_asset("page.css")), "script": Markup(code), "script_hash": digest}
    return _environment().get_template(template).render(frame | values)


def macros(template: str) -> Any:
    """Those of a file in assets/, as functions."""
    return _environment().get_template(template).module


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    environment.globals |= {"display": display, "quoted": quoted, "as_text": as_text}
    return environment


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
