"""Whether one log is stuck more often than another."""

from dataclasses import dataclass

from ihtox_eval.estimates.intervals import Interval
from ihtox_eval.estimates.shares import Share, newcombe_interval
from ihtox_eval.scanner.findings import Scan

_NOISE = 0.05  # two logs hold other prompts, so their rates differ more than two runs' do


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
    """The rates whose whole interval is above `tolerance`. `looping` is never among them."""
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
    gated = [name for name in changes if name != "looping"]
    risen = tuple(name for name in gated if changes[name].interval[0] > tolerance)
    limit = max(tolerance, _NOISE)
    unproven = tuple(n for n in gated if n not in risen and changes[n].difference > limit)
    return Comparison(changes, tolerance, risen, bool(risen), unproven)


def change(baseline: Share, now: Share) -> Change:
    difference = now[0] / now[1] - baseline[0] / baseline[1]
    return Change(baseline, now, difference, newcombe_interval(baseline, now))


def _shares(scan: Scan) -> dict[str, Share]:
    return {
        "stuck": (scan.stuck, scan.total),
        "stuck_conversations": (scan.stuck_conversations, scan.conversations),
        "looping": (scan.looping, scan.total),
        "derailed": (scan.derailed, scan.total),
        # Loops that time out would otherwise pass for an improvement.
        "unanswered": (scan.failed + scan.missing, scan.total + scan.without_output),
    }
