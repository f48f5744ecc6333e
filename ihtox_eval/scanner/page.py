"""A scan as one HTML page that needs no other file and runs no script."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ihtox_eval.io.files import Output, write_output
from ihtox_eval.scanner import wording
from ihtox_eval.scanner.comparison import Comparison
from ihtox_eval.scanner.findings import Scan

_GROUPS = 500


def write_page(path: Path, scan: Scan, comparison: Comparison | None = None) -> None:
    """Write the diagnosis, the counts and the worst replies, with the loop marked in each."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=_visible)
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    groups = wording.group_table(scan, _GROUPS)
    page = template.render(scan=scan, comparison=comparison, groups=groups, say=wording)
    write_output(path, page, Output.SCAN_PAGE)


def _visible(value: object) -> object:
    """Control characters are shown as escapes, so that none can reorder or hide the text."""
    if type(value) is not str:  # the template's own markup
        return value
    return "".join(c if c.isprintable() or c in "\n\t\u200d" else repr(c)[1:-1] for c in value)
