"""The gate's result as Markdown for a pull request, as JSON, and as JUnit XML."""

import operator
from collections import Counter
from itertools import takewhile
from typing import Any
from xml.etree import ElementTree

from ihtox_eval.messages import printable
from ihtox_eval.render import display
from ihtox_eval.render.tables import markdown_item, markdown_table, markdown_text
from ihtox_eval.results.gate import BY_SEVERITY, Check, GateResult
from ihtox_eval.results.runs.transcripts import read_transcripts
from ihtox_eval.results.stats.measures import Change, Moved

FORMAT_VERSION = 1
_COMMENT_LIMIT = 60_000  # GitHub refuses a comment of more than 65,536 characters
_NAMED_IN_MARKDOWN = 5
_NAMED_IN_JUNIT = 50
_HEADER = (
    *("Task", "Metric", "Baseline", "Candidate", "Change (95% interval)"),
    *("Tolerance", "p, corrected", "Prompts", "Verdict"),
)


def to_markdown(result: GateResult) -> str:
    checks = sorted(result.checks, key=lambda check: -BY_SEVERITY.index(check.verdict))
    counts = Counter(check.verdict for check in checks)
    paths = f"Candidate {result.candidate.path} against baseline {result.baseline.path}"
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    lines = [
        f"## ihtox gate: {result.verdict}",
        "",
        f"{markdown_text(paths)}. Checks: {verdicts}.",
        "",
    ]
    lines += markdown_table(_HEADER, map(_cells, checks))
    reasons = [f"{c.task} ({c.metric}): {c.reason}." for c in checks if c.verdict != "pass"]
    if reasons:
        lines += ["", *map(markdown_item, reasons)]
    if result.warnings:
        lines += ["", "### Warnings", "", *(markdown_item(f"{w}.") for w in result.warnings)]
    for check in checks:
        if check.change and check.verdict != "pass":
            lines += _worse_section(check, check.change)
    text = "\n".join(lines) + "\n"
    if len(text) > _COMMENT_LIMIT:
        text = text[:_COMMENT_LIMIT].rpartition("\n")[0] + "\n\nCut short: --json has the rest.\n"
    return text


def to_dict(result: GateResult) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "exit_status": result.exit_status,
        "baseline": {"path": str(result.baseline.path), "model": result.baseline.model},
        "candidate": {"path": str(result.candidate.path), "model": result.candidate.model},
        "checks": [_check_dict(check) for check in result.checks],
        "warnings": list(result.warnings),
    }


def to_junit(result: GateResult) -> str:
    def tag_of(check: Check) -> str | None:
        unsure = "failure" if result.strict or check.is_unproven_loss else "skipped"
        tags = {"regression": "failure", "incomparable": "error", "inconclusive": unsure}
        return tags.get(check.verdict)

    counts = Counter(map(tag_of, result.checks))
    totals = {
        "tests": str(len(result.checks)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="ihtox gate")
    for check in result.checks:
        names = {"classname": printable(check.task), "name": printable(check.metric)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if tag := tag_of(check):
            message = printable(f"{check.verdict}: {check.reason}")
            ElementTree.SubElement(case, tag, message=message).text = printable(_details(check))
        else:
            ElementTree.SubElement(case, "system-out").text = printable(_details(check))
    ElementTree.SubElement(suite, "system-err").text = printable("\n".join(result.warnings))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _cells(check: Check) -> list[str]:
    verdict = check.verdict if check.verdict == "pass" else f"**{check.verdict}**"
    figures = [""] * 6
    if change := check.change:
        size, p = change.baseline.size, check.adjusted_p or 0.0
        figures = [
            *_values(change),
            display.change_with_interval(change, is_fine=True),
            _tolerance(check.tolerance or 0, change),
            f"{p:.3f}" if p >= 0.001 else "below 0.001",
            f"{size:,}" if size else "unknown",
        ]
    return [markdown_text(check.task), markdown_text(check.metric), *figures, verdict]


def _values(change: Change) -> list[str]:
    runs = change.baseline, change.candidate
    return [display.value_style(run, is_fine=True)(run.value) for run in runs]


def _tolerance(tolerance: float, change: Change) -> str:
    unit = "%" if change.relative else display.change_unit(change)
    return f"{100 * tolerance:g}{unit}" if unit else f"{tolerance:g}"


def _worse_section(check: Check, change: Change) -> list[str]:
    worse = change.worse_documents()
    if not worse:
        return []
    shown = worse[:_NAMED_IN_MARKDOWN]
    before = read_transcripts(change.baseline.entry, [moved.baseline for moved in shown])
    after = read_transcripts(change.candidate.entry, [moved.candidate for moved in shown])
    title = f"Worse in {check.task} ({check.metric}): {len(worse):,} of {change.baseline.size:,}"
    lines = ["", f"### {markdown_text(title)}", ""]
    for moved, old, new in zip(shown, before, after, strict=True):
        quote = _divergence(old.reply.whole_text, new.reply.whole_text) if new.generated else ""
        lines.append(markdown_item(_name(moved, change) + quote))
    if len(worse) > len(shown):
        lines.append(f"- and {len(worse) - len(shown):,} more, which --json lists")
    return lines


def _divergence(old: str, new: str) -> str:
    """Both answers, from a little before the first place where they differ."""
    shared = sum(1 for _ in takewhile(bool, map(operator.eq, old, new)))
    start = 0 if old == new else max(shared - 20, 0)
    was, now = (("…" if start else "") + display.excerpt(text[start:], 70) for text in (old, new))
    return f'. Was "{was}", now "{now}"'


def _name(moved: Moved, change: Change) -> str:
    document = moved.candidate
    task = next(task for task in change.candidate.entry.tasks if task.name == document.task)
    item = "" if document.item is None else f' ("{display.excerpt(document.item, 40)}")'
    scores = f"{moved.before:.4g} to {moved.after:.4g}"
    return f"{document.task}, {task.name_of(document)}{item}: from {scores}"


def _details(check: Check) -> str:
    if (change := check.change) is None:
        return check.reason
    values = " to ".join(_values(change))
    moved = display.change_with_interval(change, is_fine=True)
    summary = f"From {values}: {moved}, {change.method}"
    worse = change.worse_documents()[:_NAMED_IN_JUNIT]
    return "\n".join([summary, *(_name(each, change) for each in worse)])


def _check_dict(check: Check) -> dict[str, Any]:
    change = check.change
    return {
        "task": check.task,
        "metric": check.metric,
        "verdict": check.verdict,
        "reason": check.reason,
        "baseline": change and change.baseline.value,
        "candidate": change and change.candidate.value,
        "higher_is_better": change and change.baseline.metric.higher_is_better,
        "change": change and change.estimate,
        "interval": change and change.interval(),
        "relative": change and change.relative,
        "tolerance": check.tolerance,
        "method": change and change.method,
        "p_value": check.p_value,
        "adjusted_p_value": check.adjusted_p,
        "documents": change and change.baseline.size,
        "documents_needed": check.documents_needed,
        "worse_documents": [_moved_dict(m) for m in change.worse_documents()] if change else [],
    }


def _moved_dict(moved: Moved) -> dict[str, Any]:
    document = moved.candidate
    return {
        "task": document.task,
        "doc_id": document.doc_id,
        "baseline": moved.before,
        "candidate": moved.after,
    }
