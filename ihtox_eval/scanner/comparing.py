"""Whether one log is stuck more often than another."""

from dataclasses import dataclass
from math import hypot

from ihtox_eval.scanner.findings import Interval, Scan
from ihtox_eval.shares import wilson_interval

_NOISE = 0.05  # two logs hold other prompts, so their rates differ more than two runs' do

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
    """Two logs' rates. It is `worse` if any has `risen`."""

    changes: dict[str, Change]
    tolerance: float
    risen: tuple[str, ...]
    """The rates whose whole interval is above `tolerance`. Loops that end are not judged."""
    worse: bool
    unproven: tuple[str, ...] = ()
    """The other rates that have risen by more than `tolerance`, and by more than 5 points."""


def compare(baseline: Scan, now: Scan, tolerance: float = 0.0) -> Comparison:
    """Compare two scans as independent samples."""
    changes = {
        name: change(before, after)
        for (name, before), after in zip(
            _shares(baseline).items(), _shares(now).values(), strict=True
        )
        if before[1] and after[1]
    }
    judged = [name for name in changes if name != "looping"]
    risen = tuple(name for name in judged if changes[name].interval[0] > tolerance)
    limit = max(tolerance, _NOISE)
    unproven = tuple(n for n in judged if n not in risen and changes[n].difference > limit)
    return Comparison(changes, tolerance, risen, bool(risen), unproven)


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
        # Loops that time out would otherwise pass for an improvement.
        "unanswered": (scan.failed + scan.missing, scan.total + scan.without_output),
    }
