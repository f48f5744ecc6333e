"""A scan as lines for a terminal."""

from ihtox_eval.scanner import wording
from ihtox_eval.scanner.comparison import Comparison
from ihtox_eval.scanner.findings import Case, Scan, StuckCase

_GROUPS = 40
_CELL = 80
_EXCERPT = 80


def summary(scan: Scan, comparison: Comparison | None, worst: int) -> str:
    """The counts, groups, worst cases and diagnosis. No text from a log can act on the terminal."""
    lines = [f"{name:<14}{value}" for name, value in wording.figures(scan)]
    if scan.groups:
        lines += ["", *_aligned(wording.group_table(scan, _GROUPS), len(scan.group_by))]
        if len(scan.groups) > _GROUPS:
            lines.append(f"The most stuck of {len(scan.groups):,} groups; --json has them all.")
    cases = [
        line
        for case in scan.stuck_cases[:worst]
        for line in _case(scan, case, wording.stuck_title(case))
    ]
    lines += ["", "Worst cases", *cases] if cases else []
    others = [case for case in scan.worst if not case.stuck][: worst - len(cases) // 2]
    if others:
        lines += ["", "Repeats that are not stuck"]
        lines += [line for case in others for line in _case(scan, case, wording.repeat_title(case))]
    if comparison:
        table = _aligned(wording.comparison_table(comparison), 1)
        lines += ["", *table, wording.comparison_verdict(comparison)]
    diagnosis = wording.diagnose(scan)
    lines += ["", *diagnosis.sentences]
    for purpose, command in diagnosis.commands:
        lines += [f"{purpose}:", f"  {command}"]
    return "\n".join(map(_printable, lines))


def _case(scan: Scan, case: Case | StuckCase, title: str) -> list[str]:
    file = f"{case.file}, " if scan.files > 1 else ""
    excerpt = (case.passage.first + case.passage.again)[:_EXCERPT]
    return [f"  {file}line {case.line}: {title}", f"    {excerpt!r}"]


def _aligned(table: wording.Table, left: int) -> list[str]:
    rows = [[_cell(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def _cell(text: str) -> str:
    text = _printable(text)
    return text if len(text) <= _CELL else f"{text[: _CELL // 2]}…{text[1 - _CELL // 2 :]}"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
