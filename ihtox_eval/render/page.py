"""The report as one HTML file that needs no network."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from ihtox_eval.render import display
from ihtox_eval.render.columns import Table
from ihtox_eval.render.examples import galleries
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.report_plots import draw_figures


def render_page(board: Leaderboard, *, samples: bool = True) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: display.printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    script = _asset("page.js")
    return environment.from_string(_asset("page.html.j2")).render(
        board=board,
        figures=draw_figures(board),
        galleries=galleries(board) if samples else [],
        display=display,
        Table=Table,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        # The page's policy lets this one script run, should escaping ever fail.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
