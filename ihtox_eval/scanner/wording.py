"""A scan in words and tables, for the terminal and the page alike."""

import re
import shlex
from dataclasses import dataclass

from ihtox_eval.estimates.intervals import Interval
from ihtox_eval.scanner.comparison import Comparison
from ihtox_eval.scanner.findings import Case, Group, Scan, StuckCase

Table = list[list[str]]
"""The first row is the header."""

_PLACES = {
    "prose": "in prose",
    "code": "in code",
    "json": "in JSON",
    "reasoning": "in reasoning",
    "tool_arguments": "in tool arguments",
    "conversation": "in a cycle of tool calls",
}
_RATES = {
    "stuck": "Stuck outputs",
    "stuck_conversations": "Conversations that cycle",
    "looping": "Loops",
    "unanswered": "Failed or missing outputs",
}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Diagnosis:
    """What a scan comes to, and the commands to try next, each with its purpose."""

    sentences: list[str]
    commands: list[tuple[str, str]]


def diagnose(scan: Scan) -> Diagnosis:
    """How many outputs are stuck, where, at what cost, and what to try."""
    if scan.stuck:
        places = ", ".join(f"{n:,} {_PLACES[key]}" for key, n in scan.stuck_inside.items())
        verb = "is" if scan.stuck == 1 else "are"
        unit = "tokens"
        if scan.stuck_waste_unit != unit:
            unit = "characters (the log does not count every output's tokens)"
        sentences = [
            f"{scan.stuck:,} of {_some(scan.total, 'output')} {verb} stuck: {places}.",
            f"That wastes about {_percent(scan.stuck_waste)} of all generated {unit}.",
        ]
    else:
        high = scan.stuck_rate_interval[1]
        sentences = [
            f"None of {_some(scan.total, 'output')} is stuck. With that many, the true rate could "
            f"be up to {high:.2%}."
        ]
    if scan.stuck_conversations:
        sentences.append(
            f"The same calls go round in {scan.stuck_conversations:,} of "
            f"{_some(scan.conversations, 'conversation')} with tools: have the agent stop when a "
            "call and its result repeat."
        )
    if scan.cut_off:
        cut = _some(scan.cut_off, "output")
        sentences.append(f"The token limit ended {cut} outside any loop: consider raising it.")
    if scan.failed:
        sentences.append(f"{_some(scan.failed, 'request')} failed, and none counts as clean.")
    in_replies = scan.stuck > scan.stuck_inside.get("conversation", 0)
    return Diagnosis(sentences, _commands(scan) if in_replies else [])


def _commands(scan: Scan) -> list[tuple[str, str]]:
    # An API's name for a model would not load, and a log's text must not become an option.
    models = {case.model or "" for case in scan.stuck_cases}
    is_known = len(models) == 1 and _HUB_NAME.fullmatch(model := models.pop())
    name = shlex.quote(model) if is_known else "MODEL"
    hint = "" if is_known else " (MODEL is its folder, or its name on the hub)"
    return [
        (
            f"See what two remedies gain and cost{hint}",
            f"ihtox suite {name} -o out --preset small --tasks loops_checked "
            "--variants baseline,repetition_penalty,guard",
        ),
        ("Or search all remedies for the best settings", f"ihtox tune {name} --methods all"),
    ]


def figures(scan: Scan) -> list[tuple[str, str]]:
    """The counts, each after its name."""
    source = "read in several formats" if scan.format == "auto" else f"read as {scan.format}"
    if scan.files > 1:
        source = f"{scan.files:,} files, {source}"
    if scan.fields:
        source += f", from {', '.join(map(repr, scan.fields))}"
    if scan.format == "text":
        source += "; for one output a line, use --format lines"
    rows = [
        ("Outputs", f"{scan.total:,} ({source})"),
        ("Stuck", f"{scan.stuck:,} = {_rate(scan.stuck_rate, scan.stuck_rate_interval)}"),
        ("Loops", f"{scan.looping:,} = {_rate(scan.loop_rate, scan.loop_rate_interval)}"),
        ("Near-repeats", f"{scan.near_repeats:,} = {scan.near_repeat_rate:.2%}"),
        ("Wasted", f"{scan.wasted_share:.2%} of an output, on average"),
    ]
    if scan.conversations:
        cycling = f"{scan.stuck_conversations:,} of {scan.conversations:,} with tool calls"
        rows.append(("Cycling", f"{cycling} (conversations)"))
    if scan.empty:
        rows.append(("Empty", f"{scan.empty:,} of the outputs"))
    if scan.failed:
        rows.append(("Failed", _some(scan.failed, "request")))
    if scan.missing:
        rows.append(("Missing", f"{scan.missing:,} without an output, not counted"))
    if scan.broken:
        rows.append(("Broken", f"{_some(scan.broken, 'record')}, not counted"))
    if scan.passed_over:
        names = ", ".join(scan.passed_over[:3]) + (", …" if len(scan.passed_over) > 3 else "")
        rows.append(("Passed over", f"{_some(len(scan.passed_over), 'file')}, no logs: {names}"))
    return rows


def group_table(scan: Scan, most: int) -> Table:
    """The groups in order; of more than `most`, those with the most stuck outputs."""
    groups = list(scan.groups)
    if len(groups) > most:
        groups = sorted(groups, key=lambda group: -group.stuck)[:most]
    header = [*scan.group_by, "Outputs", "Stuck", "Rate", "95% interval", "Loops", "Failed"]
    return [header, *map(_group_row, groups)]


def _group_row(group: Group) -> list[str]:
    rate, interval = "", ""
    if group.stuck_rate_interval:
        rate, interval = f"{group.stuck_rate:.1%}", _range(group.stuck_rate_interval, ".1%")
    values = ["(none)" if value is None else value for value in group.values]
    counts = [f"{n:,}" for n in (group.total, group.stuck, group.looping, group.failed)]
    return [*values, *counts[:2], rate, interval, *counts[2:]]


def comparison_table(comparison: Comparison) -> Table:
    """Each rate in both logs, and its change in percentage points."""
    rows = [["Rate", "Baseline", "This log", "Change, points", "95% interval"]]
    for name, change in comparison.changes.items():
        shares = [f"{n:,} of {total:,}" for n, total in (change.baseline, change.now)]
        low, high = change.interval
        points = f"{100 * change.difference:+.2f}", _range((100 * low, 100 * high), "+.2f")
        rows.append([_RATES[name], *shares, *points])
    return rows


def comparison_verdict(comparison: Comparison) -> str:
    """One sentence."""
    margin = f" by over {100 * comparison.tolerance:g} points" if comparison.tolerance else ""
    low, high = comparison.changes["stuck"].interval
    if comparison.worse:
        names = " and ".join(_RATES[name].lower() for name in comparison.risen)
        return f"Worse than the baseline{margin}: this log has more {names}."
    if high < 0:
        return "This log is stuck less often than the baseline."
    return (
        f"No rise{margin} is shown: the stuck rate has changed by "
        f"{_range((100 * low, 100 * high), '+.2f')} points."
    )


def stuck_title(case: StuckCase) -> str:
    """What kind of loop a stuck case is in, and its cost."""
    stuck = case.verdict
    if stuck.part == "conversation":
        return f"{stuck.kind}, {stuck.end - stuck.start:,} turns with a period of {stuck.period}"
    return f"{stuck.kind} {_PLACES[stuck.inside]}, wastes {stuck.wasted:,} characters"


def repeat_title(case: Case) -> str:
    """The same for an output that repeats itself."""
    loop = case.analysis
    return (
        f"{loop.kind}, onset {loop.onset}, period {loop.period}, {loop.repeats:.1f} repeats, "
        f"wastes {loop.wasted_share:.0%} of {case.length:,} characters"
    )


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share < 0.99 else f"{share:.2%}"


def _rate(rate: float, interval: Interval) -> str:
    return f"{rate:.2%} (95% interval {_range(interval, '.2%')})"


def _range(interval: Interval, style: str) -> str:
    return f"{interval[0]:{style}} to {interval[1]:{style}}"
