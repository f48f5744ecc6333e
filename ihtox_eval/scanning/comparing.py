"""Whether one log is stuck more often than another."""

from dataclasses import dataclass
from math import hypot

from ihtox_eval.scanning.findings import Interval, Scan
from ihtox_eval.shares import wilson_interval

Share = tuple[int, int]
"""A count, and what it is out of."""


@dataclass(frozen=True)
class Change:
    """A rate in both logs, and the 95% interval of this log's less the baseline's."""

    baseline: Share
    now: Share
    difference: float
    interval: Interval


@dataclass(frozen=True)
class Comparison:
    """`worse`: the rate of stuck outputs or conversations has surely risen by over `tolerance`."""

    changes: dict[str, Change]
    tolerance: float
    worse: bool


def compare(baseline: Scan, now: Scan, tolerance: float = 0.0) -> Comparison:
    """Compare two scans as independent samples."""
    changes = {
        name: change(before, after)
        for (name, before), after in zip(
            _shares(baseline).items(), _shares(now).values(), strict=True
        )
        if before[1] and after[1]
    }
    judged = (changes[name] for name in ("stuck", "stuck_conversations") if name in changes)
    return Comparison(changes, tolerance, any(each.interval[0] > tolerance for each in judged))


def change(baseline: Share, now: Share) -> Change:
    """Newcombe's hybrid score interval (Statistics in Medicine 17, 1998, method 10)."""
    old, new = baseline[0] / baseline[1], now[0] / now[1]
    (old_low, old_high), (new_low, new_high) = wilson_interval(*baseline), wilson_interval(*now)
    down, up = hypot(new - new_low, old_high - old), hypot(new_high - new, old - old_low)
    return Change(baseline, now, new - old, (new - old - down, new - old + up))


def _shares(scan: Scan) -> dict[str, Share]:
    return {
        "stuck": (scan.stuck, scan.total),
        "stuck_conversations": (scan.stuck_conversations, scan.conversations),
        "looping": (scan.looping, scan.total),
        "failed": (scan.failed, scan.total + scan.without_output),
    }
