"""A scan in words and tables, for the terminal and the page alike."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from ihtox_eval.render.display import (
    CONFIDENCE,
    counted,
    excerpt,
    percent,
    points,
    span,
    with_interval,
)
from ihtox_eval.scanner.comparison import Comparison
from ihtox_eval.scanner.findings import Case, DerailedCase, Group, Scan, StuckCase
from ihtox_eval.text.derailing import explain

Table = tuple[list[str], list[list[str]]]
"""A header and rows."""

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
    "derailed": "Derailed outputs",
    "unanswered": "Failed or missing outputs",
}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FEW_UNANSWERED = 0.05
_LONGEST_NAME = 80
_rate = partial(percent, digits=2)
_points = partial(points, digits=2)


def diagnosis(scan: Scan) -> list[str]:
    """How many outputs are stuck, where, and at what cost, in sentences."""
    if scan.stuck:
        places = ", ".join(f"{n:,} {_PLACES[key]}" for key, n in scan.stuck_inside.items())
        verb = "is" if scan.stuck == 1 else "are"
        unit = "tokens"
        if scan.stuck_waste_unit != unit:
            unit = "characters (the log does not count every output's tokens)"
        sentences = [
            f"{scan.stuck:,} of {counted(scan.total, 'output')} {verb} stuck: {places}.",
            f"That wastes about {percent(scan.stuck_waste)} of all generated {unit}.",
            *_worst_group(scan),
        ]
    else:
        high = scan.stuck_rate_interval[1]
        sentences = [
            f"None of {counted(scan.total, 'output')} is stuck. With that many, the true rate "
            f"could be up to {_rate(high)}."
        ]
    if scan.stuck_conversations:
        sentences.append(
            f"The same calls go round in {scan.stuck_conversations:,} of "
            f"{counted(scan.conversations, 'conversation')} with tools: have the agent stop when a "
            "call and its result repeat."
        )
    for kind, count in scan.derailed_kinds.items():
        sentences.append(explain(counted(count, "output"), kind))
    if scan.cut_off:
        cut = counted(scan.cut_off, "output")
        sentences.append(f"The token limit ended {cut} outside any loop: consider raising it.")
    if scan.unchecked_for_cycles:
        sentences.append(
            f"{counted(scan.unchecked_for_cycles, 'output')} with tool calls could not be checked "
            "for cycles: log each request's messages beside its response."
        )
    if scan.failed:
        sentences.append(f"{counted(scan.failed, 'request')} failed, and none counts as clean.")
    return sentences


def next_commands(scan: Scan) -> list[tuple[str, str]]:
    """The commands to try next, each after its purpose. None of them helps a cycle of calls."""
    if scan.stuck <= scan.stuck_inside.get("conversation", 0):
        return []
    # An API's name for a model would not load, and a log's text must not become an option.
    model = _surest(scan.models).values[0] or ""
    is_known = _HUB_NAME.fullmatch(model)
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
    stuck = with_interval(scan.stuck_rate, scan.stuck_rate_interval, _rate, CONFIDENCE)
    loops = with_interval(scan.loop_rate, scan.loop_rate_interval, _rate, CONFIDENCE)
    rows = [
        ("Outputs", f"{scan.total:,} ({source})"),
        ("Stuck", f"{scan.stuck:,} = {stuck}"),
        ("Loops", f"{scan.looping:,} = {loops}"),
        ("Near-repeats", f"{scan.near_repeats:,} = {_rate(scan.near_repeat_rate)}"),
        ("Wasted", f"{_rate(scan.wasted_share)} of an output, on average"),
    ]
    if scan.conversations:
        cycling = f"{scan.stuck_conversations:,} of {scan.conversations:,} with tool calls"
        rows.append(("Cycling", f"{cycling} (conversations)"))
        if broken := scan.repeating_conversations - scan.stuck_conversations:
            rows.append(("Cycled", f"{broken:,} more, until the user or the agent broke the cycle"))
    if scan.derailed:
        rows.append(("Derailed", f"{scan.derailed:,} = {_rate(scan.derailed / scan.total)}"))
    if scan.empty:
        rows.append(("Empty", f"{scan.empty:,} of the outputs"))
    if scan.failed:
        rows.append(("Failed", counted(scan.failed, "request")))
    if scan.missing:
        rows.append(("Missing", f"{scan.missing:,} without an output, not counted"))
    if scan.broken:
        rows.append(("Broken", f"{counted(scan.broken, 'record')}, not counted"))
    if scan.passed_over:
        names = ", ".join(scan.passed_over[:3]) + (", …" if len(scan.passed_over) > 3 else "")
        rows.append(("Passed over", f"{counted(len(scan.passed_over), 'file')}, no logs: {names}"))
    return rows


def breakdown(scan: Scan) -> tuple[tuple[str, ...], list[Group]]:
    """The fields and the groups that the user asked for, or else the models. The worst first."""
    if scan.groups:
        return scan.group_by, by_rate(scan.groups)
    return (("model",), by_rate(scan.models)) if len(scan.models) > 1 else ((), [])


def by_rate(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (-(group.stuck_rate or 0), -group.stuck))


def _surest(groups: Sequence[Group]) -> Group:
    """The one whose interval starts highest, which 1 stuck output of 2 does not make it."""
    return max(groups, key=lambda group: (group.stuck_rate_interval or (0, 0))[0])


def group_name(fields: Sequence[str], group: Group) -> str:
    values = (
        "(none)" if value is None else excerpt(value, _LONGEST_NAME) for value in group.values
    )
    return ", ".join(f"{field} {value}" for field, value in zip(fields, values, strict=True))


def group_rate(group: Group) -> str:
    return f"{group.stuck:,} of {group.total:,} stuck ({_rate(group.stuck_rate or 0)})"


def _worst_group(scan: Scan) -> Iterator[str]:
    fields, groups = breakdown(scan)
    if len(groups) < 2 or not (worst := groups[0]).stuck:
        return
    name = f"{group_name(fields, worst)}, with {group_rate(worst)}"
    if tied := sum(group.stuck_rate == worst.stuck_rate for group in groups[1:]):
        yield f"{tied + 1:,} groups share the highest rate. The largest is {name}."
    else:
        yield f"The worst group is {name}."
    if (surest := _surest(groups)) is not worst:
        name = group_name(fields, surest)
        yield f"On more outputs, and so more surely, {name} has {group_rate(surest)}."


def place(case: Case | StuckCase | DerailedCase) -> str:
    """Where a case is in its file. A record's number matters where lines do not count them."""
    origin = case.origin
    if origin.id is not None:
        return f"line {case.line}, id {origin.id}"
    return f"line {case.line}" + f", record {origin.number}" * ((origin.number or 0) > case.line)


def left_out(shown: int, total: int) -> str:
    """Empty if every case is shown."""
    if shown >= total:
        return ""
    return f"{shown:,} of {total:,} shown, and {total - shown:,} left out. --worst N shows more."


def group_table(fields: Sequence[str], groups: Sequence[Group]) -> Table:
    header = [*fields, "Outputs", "Stuck", "Rate", "95% interval", "Loops", "Failed"]
    return header, [_group_row(group) for group in groups]


def _group_row(group: Group) -> list[str]:
    rate, interval = "", ""
    if group.stuck_rate is not None:
        style = partial(percent, digits=1)
        rate, interval = style(group.stuck_rate), span(group.stuck_rate_interval, style)
    values = ["(none)" if value is None else value for value in group.values]
    counts = [f"{n:,}" for n in (group.total, group.stuck, group.looping, group.failed)]
    return [*values, *counts[:2], rate, interval, *counts[2:]]


def comparison_table(comparison: Comparison) -> Table:
    """Each rate in both logs, and its change in percentage points."""
    rows = []
    for name, change in comparison.changes.items():
        shares = [f"{n:,} of {total:,}" for n, total in (change.baseline, change.now)]
        difference = _points(change.difference), span(change.interval, _points)
        rows.append([_RATES[name], *shares, *difference])
    return ["Rate", "Baseline", "This log", "Change, points", "95% interval"], rows


def comparison_verdict(comparison: Comparison) -> str:
    """One sentence."""
    margin = f" by over {100 * comparison.tolerance:g} points" if comparison.tolerance else ""
    interval = comparison.changes["stuck"].interval
    if comparison.worse:
        names = " and ".join(_RATES[name].lower() for name in comparison.risen)
        return f"Worse than the baseline{margin}: this log has more {names}."
    if interval[1] < 0:
        return "This log is stuck less often than the baseline."
    return (
        f"No rise{margin} is shown: the stuck rate has changed by {span(interval, _points)} points."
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
        f"{'exact loop' if loop.kind == 'exact' else 'near-repeat'} from character {loop.onset}, "
        f"{loop.repeats:.1f} copies of {loop.period} characters, "
        f"wastes {percent(loop.wasted_share)} of {case.length:,}"
    )


def limits_exceeded(scan: Scan, loops: float | None, stuck: float | None) -> list[str]:
    """A sentence for each rate that is above its limit, or may be for all that the log tells."""
    shares = [
        ("loop rate", scan.looping, scan.total, loops),
        ("stuck rate", scan.stuck, scan.total, stuck),
        ("share of conversations that cycle", scan.stuck_conversations, scan.conversations, stuck),
    ]
    return [
        f"The {name}, {count:,} of {total:,}, is above {limit:g}."
        for name, count, total, limit in shares
        if limit is not None and total and count / total > limit
    ] or _too_few_outputs(scan, loops, stuck)


def _too_few_outputs(scan: Scan, loops: float | None, stuck: float | None) -> list[str]:
    """A request often fails because it loops until it times out."""
    unknown = scan.without_output + scan.broken
    records = scan.total + unknown
    if 2 * scan.empty > scan.total:  # a table has no other way to mark a missing output
        unknown += scan.empty
    limits = [(scan.looping, loops), (scan.stuck, stuck)]
    may_be_over = any(limit is not None and n + unknown > limit * records for n, limit in limits)
    if not (may_be_over and unknown > _FEW_UNANSWERED * records):
        return []
    return [
        f"{unknown:,} of {records:,} records hold no output, so the rate may be above the limit."
    ]
