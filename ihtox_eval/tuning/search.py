"""Which settings to try next. Every method gets the same search, on ladders of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ihtox_eval.descaling.variant import Variant

Settings = dict[str, Any]


class _Family(NamedTuple):
    start: Settings
    ladders: Sequence[Sequence[Settings]]  # each from the weakest setting to the strongest


def _ladder(name: str, *values: object) -> list[Settings]:
    return [{name: value} for value in values]


_SCHEDULES: list[Settings] = [
    {"schedule": "constant", "scale": 0.5},
    {"schedule": "log", "c": 2.0},
    {"schedule": "log", "c": 10.0},
    {"schedule": "linear"},
    {"schedule": "constant", "scale": 0.0},
]
_SHARES = _ladder("top_percent", 1, 2, 4, 10, 20)
_INVERTED: list[Settings] = [{"schedule": "constant", "scale": -s} for s in (1.0, 2.0, 3.0, 5.0)]
_TRIGGERS = _ladder("trigger", 64, 32, 24, 16, 12, 8, 4)

METHODS: dict[str, list[_Family]] = {
    "descaling": [
        _Family({"clock": "loop"}, [_TRIGGERS, _SHARES, _SCHEDULES + _INVERTED]),
        _Family({"clock": "step"}, [_SHARES, _SCHEDULES]),
    ],
    "repetition_penalty": [
        _Family(
            {"repetition_penalty": 1.1},
            [_ladder("repetition_penalty", 1.01, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5)],
        )
    ],
    "no_repeat_ngram": [
        _Family(
            {"no_repeat_ngram_size": 8},
            [_ladder("no_repeat_ngram_size", 128, 64, 32, 16, 8, 6, 4, 3)],
        )
    ],
    "frequency_penalty": [
        _Family(
            {"frequency_penalty": 0.2},
            [_ladder("frequency_penalty", 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2)],
        )
    ],
    "dry": [
        _Family(
            {"dry_multiplier": 0.8},
            [
                _ladder("dry_allowed_length", 64, 32, 16, 8, 4, 2, 1),
                _ladder("dry_multiplier", 0.2, 0.8, 2.0),
            ],
        )
    ],
}


def _steps(family: _Family, variant: Variant, rungs: int) -> Iterator[Variant]:
    """The variants that many rungs up each ladder, or as far as it goes."""
    current = variant.model_dump()
    for ladder in family.ladders:
        place = next(i for i, rung in enumerate(ladder) if rung.items() <= current.items())
        kept = {k: v for k, v in current.items() if not any(k in rung for rung in ladder)}
        yield Variant.model_validate(kept | ladder[min(max(place + rungs, 0), len(ladder) - 1)])


def next_trial(method: str, tried: Mapping[Variant, tuple[float, float]]) -> Variant | None:
    """The next variant, given those tried so far with their excess cost and their loss.

    After the starting points it is a neighbour of the best trial: a stronger one if that was within
    the budget. Until one is, it strides down from the cheapest, and of equals the latest.
    """
    families = {Variant.model_validate(family.start): family for family in METHODS[method]}
    by_clock = {start.clock: family for start, family in families.items()}
    latest_first = list(tried)[::-1]
    ranked = sorted(latest_first, key=lambda v: (tried[v][0], 0 if tried[v][0] else tried[v][1]))
    down = -1 if any(not excess for excess, _ in tried.values()) else -2
    candidates = list(families)
    for within, beyond in ((1, down), (-1, 1)):
        for variant in ranked:
            rungs = beyond if tried[variant][0] else within
            candidates += _steps(by_clock[variant.clock], variant, rungs)
    return next((variant for variant in candidates if variant not in tried), None)


def trial_name(method: str, variant: Variant) -> str:
    """A folder name that says the settings which the search varies."""
    if method == "descaling":
        strength = {
            "log": f"{variant.c:g}",
            "constant": f"{variant.scale:g}".replace("-", "_minus"),
        }
        parts = [variant.clock, variant.schedule + strength.get(variant.schedule, "")]
        parts += [f"top{variant.top_percent:g}", *[f"trigger{variant.trigger}"] * variant.is_gated]
    else:
        varied = sorted({k for f in METHODS[method] for ladder in f.ladders for k in ladder[0]})
        parts = [method, *(f"{getattr(variant, name):g}" for name in reversed(varied))]
    return "-".join(parts).replace(".", "_")
