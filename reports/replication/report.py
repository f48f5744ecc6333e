"""Write reports/replication.md and its figures: python reports/replication/report.py

It reads criteria.toml and results.zip, and runs no model.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from criteria import Check, Claim, Criteria, Finding, verdict
from pictures import pictures
from quantities import quantity
from records import HERE, unpacked
from tables import Results

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.io.files import write_atomic
from ihtox_eval.render.display import shown
from ihtox_eval.render.tables import markdown_text

_MARKS = {"supports": " ✓", "contradicts": " ✗", "open": " ?", None: ""}


class Line(NamedTuple):
    check: Check
    cells: list[str]  # for each model
    values: list[float | None]


class Judged(NamedTuple):
    claim: Claim
    lines: list[Line]
    verdict: str


def _cell(estimate: Estimate | None, finding: Finding | None) -> str:
    text = f"{shown(estimate)}, n = {estimate.n}" if estimate else "no such documents, n = 0"
    return text + _MARKS[finding]


def judge(claim: Claim, models: Sequence[Results], fewest: int) -> Judged:
    lines = []
    all_findings: list[Finding | None] = []
    for check in claim.checks:
        estimates = {m.name: quantity(check, m.tables) for m in models if m.has(check.tables)}
        findings = {name: check.finding(estimate, fewest) for name, estimate in estimates.items()}
        cells = {name: _cell(estimates[name], finding) for name, finding in findings.items()}
        values = [found.value if (found := estimates.get(m.name)) else None for m in models]
        lines.append(Line(check, [cells.get(model.name, "–") for model in models], values))
        all_findings += findings.values()
    return Judged(claim, lines, verdict(all_findings))


def rule(check: Check) -> str:
    """When the check supports its claim, and when it contradicts it."""
    if check.above is not None:
        return f"✓ > {check.above:g}, ✗ < {check.above if check.margin is None else check.margin:g}"
    if check.below is not None:
        return f"✓ < {check.below:g}, ✗ > {check.below if check.margin is None else check.margin:g}"
    return ""


def read_results(results: Path) -> list[Results]:
    """From the smallest model to the largest."""
    found = [Results(folder) for folder in results.iterdir() if folder.is_dir()]
    return sorted(found, key=lambda m: m.heads.model.layers * m.heads.model.hidden_size)


def markdown(models: Sequence[Results]) -> str:
    criteria = Criteria.read(HERE / "criteria.toml")
    judged = [judge(claim, models, criteria.fewest) for claim in criteria.claims]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": markdown_text, "rule": rule}
    return environment.get_template("report.md.j2").render(
        models=models,
        judged=judged,
        cells={line.check.what: line.cells for entry in judged for line in entry.lines},
        values={line.check.what: line.values for entry in judged for line in entry.lines},
        tally=Counter(entry.verdict for entry in judged),
        fewest=criteria.fewest,
    )


if __name__ == "__main__":
    with unpacked() as stored:
        measured = read_results(stored)
    write_atomic(HERE.with_suffix(".md"), markdown(measured))
    for name, picture in pictures(measured):
        write_atomic(HERE / "figures" / name, picture)
