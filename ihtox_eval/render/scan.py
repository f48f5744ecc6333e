"""A scan as lines for a terminal, and as a page."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ihtox_eval.io.files import Output, write_output
from ihtox_eval.messages import printable
from ihtox_eval.render import scan_wording as wording
from ihtox_eval.render.tables import text_table
from ihtox_eval.scanner.comparison import Comparison
from ihtox_eval.scanner.findings import Case, DerailedCase, Passage, Scan, StuckCase

if TYPE_CHECKING:
    from markupsafe import Markup

_GROUPS = 40
_GROUPS_ON_PAGE = 500
_GROUPS_QUOTED = 50
_EXCERPT = 80


def write_page(path: Path, scan: Scan, comparison: Comparison | None = None) -> None:
    """Write the diagnosis, the counts and the worst replies, with the loop marked in each."""
    from ihtox_eval.render.page import render_page  # most scans need no Jinja

    values: dict[str, Any] = {"scan": scan, "comparison": comparison, "marked": _marked}
    values |= {"most_groups": _GROUPS_ON_PAGE, "most_quoted": _GROUPS_QUOTED}
    write_output(path, render_page("scan.html.j2", wording=wording, **values), Output.SCAN_PAGE)


def _marked(passage: Passage) -> "Markup":
    from ihtox_eval.render.quoting import Loop, quoted

    parts = passage.before, passage.first, passage.again, passage.after
    return quoted("".join(parts), Loop(*itertools.accumulate(map(len, parts[:3]))), is_excerpt=True)


def summary(scan: Scan, comparison: Comparison | None, worst: int) -> str:
    """The counts, groups, worst cases and diagnosis. No text from a log can act on the terminal."""
    lines = [f"{name:<14}{value}" for name, value in wording.figures(scan)]
    if scan.groups:
        # In the order of their values, such as days, while they all fit.
        groups = scan.groups if len(scan.groups) <= _GROUPS else wording.by_rate(scan.groups)
        header, rows = wording.group_table(scan.group_by, groups[:_GROUPS])
        lines += ["", *text_table(header, rows, len(scan.group_by))]
        if len(scan.groups) > _GROUPS:
            lines.append(f"The most stuck of {len(scan.groups):,} groups; --json has them all.")
    cases = [
        line
        for case in scan.stuck_cases[:worst]
        for line in _case(scan, case, wording.stuck_title(case))
    ]
    lines += ["", "Worst cases", *cases] if cases else []
    if cases and (more := scan.stuck - len(cases) // 2) > 0:
        lines.append(f"  and {more:,} more; --worst shows them")
    lines += ["", "Derailed"] if scan.derailed_cases else []
    for each in scan.derailed_cases:
        lines += _quoted(scan, each, each.reason, each.excerpt)
    others = [case for case in scan.worst if not case.stuck][: worst - len(cases) // 2]
    if others:
        lines += ["", "Repeats that are not stuck"]
        lines += [line for case in others for line in _case(scan, case, wording.repeat_title(case))]
    if comparison:
        table = text_table(*wording.comparison_table(comparison))
        lines += ["", *table, wording.comparison_verdict(comparison)]
    lines += ["", *wording.diagnosis(scan)]
    for purpose, command in wording.next_commands(scan):
        lines += [f"{purpose}:", f"  {command}"]
    return "\n".join(printable(line, keep="") for line in lines)


def _case(scan: Scan, case: Case | StuckCase, title: str) -> list[str]:
    return _quoted(scan, case, title, (case.passage.first + case.passage.again)[:_EXCERPT])


def _quoted(scan: Scan, case: Case | StuckCase | DerailedCase, title: str, text: str) -> list[str]:
    file = f"{case.file}, " if scan.files > 1 else ""
    return [f"  {file}{wording.place(case)}: {title}", f"    '{text}'"]
