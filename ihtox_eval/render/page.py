"""The frame and stylesheet of every HTML page. A page is one file, and needs no network."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from ihtox_eval.messages import printable
from ihtox_eval.render import display


def render_page(template: str, script: str | None = None, **values: object) -> str:
    """`template` and `script` name files in assets/. All text among `values` is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    code = _asset(script) if script else ""
    return environment.get_template(template).render(
        display=display,
        style=Markup(_asset("page.css")),
        script=Markup(code),
        # The page's content security policy lets only this script run, should escaping ever fail.
        script_hash=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
        **values,
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
