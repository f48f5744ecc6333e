"""Timing two contenders in turn."""

import contextlib
import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    result: Any
    seconds: float
    peak_mb: float  # of the whole process, weights included; NaN outside Linux


def measure(work: Callable[[], Any]) -> Measurement:
    gc.collect()
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the previous contender's memory would count
        Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return Measurement(result, seconds, int(peak[1]) / 1024 if peak else float("nan"))


Contender = Callable[[], Measurement]


def timed(work: Callable[[], Any]) -> Contender:
    return lambda: measure(work)


@dataclass(frozen=True)
class Race:
    ours: Contender
    peers: Mapping[str, Contender]  # the peer at each setting, the usual winner first
    target: float  # the least ratio of the peer's time to ours
    agreement: Callable[[Any, Any], tuple[bool, str]] | None  # of our result and the peer's


def run_race(race: Race, repeats: int, sweep: bool) -> dict[str, Any]:
    """Our time against that of the peer's best setting."""
    settings = list(race.peers) if sweep else list(race.peers)[:1]
    ours = [race.ours()]
    tried = {setting: race.peers[setting]() for setting in settings}
    best = min(tried, key=lambda setting: tried[setting].seconds)
    peer = [tried[best]]
    for _ in range(repeats - 1):
        ours.append(race.ours())
        peer.append(race.peers[best]())
    ratio = statistics.median(p.seconds / o.seconds for o, p in zip(ours, peer, strict=True))
    compare = race.agreement or (lambda *_: (None, "not compared"))
    agrees, detail = compare(ours[-1].result, peer[-1].result)
    return {
        "peer": best,
        "ratio": round(ratio, 2),
        "target": round(race.target, 2),
        "met": ratio >= race.target,
        "our_seconds": round(statistics.median(run.seconds for run in ours), 1),
        "peer_seconds": round(statistics.median(run.seconds for run in peer), 1),
        "our_peak_mb": round(max(run.peak_mb for run in ours), 0),
        "peer_peak_mb": round(max(run.peak_mb for run in peer), 0),
        "agrees": agrees,
        "agreement": detail,
        "settings_tried": {setting: round(run.seconds, 1) for setting, run in tried.items()},
    }


def same_items(ours: list[Any], theirs: list[Any]) -> tuple[bool, str]:
    equal = sum(a == b for a, b in zip(ours, theirs, strict=True))
    return equal == len(ours), f"{equal} of {len(ours)} equal"
