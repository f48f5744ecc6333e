"""Which settings to try next. Every method gets the same search, on ladders of its own."""

from collections.abc import Callable, Iterator, Mapping

from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.base import Search
from ihtox_eval.remedies.variant import Variant

METHODS = {name: remedy.searches for name, remedy in REMEDIES.items() if remedy.searches}


def _search_of(method: str, variant: Variant) -> Search:
    """The search that leads to `variant`: the one whose start differs only along its ladders."""

    def leads_there(search: Search) -> bool:
        varied = {name for ladder in search.ladders for rung in ladder for name in rung}
        return all(getattr(variant, k) == v for k, v in search.start.items() if k not in varied)

    return next(filter(leads_there, METHODS[method]))


def _steps(search: Search, variant: Variant, rungs: int) -> Iterator[Variant]:
    """The variants that many rungs up each ladder, or as far as it goes."""
    current = variant.model_dump()
    for ladder in search.ladders:
        place = next(i for i, rung in enumerate(ladder) if rung.items() <= current.items())
        kept = {k: v for k, v in current.items() if not any(k in rung for rung in ladder)}
        yield Variant.model_validate(kept | ladder[min(max(place + rungs, 0), len(ladder) - 1)])


def next_trial(
    method: str,
    tried: Mapping[Variant, tuple[float, float]],
    can_run: Callable[[Variant], bool] = lambda _: True,
) -> Variant | None:
    """The next variant, given those tried so far with their excess cost and their loss.

    After the starting points it is a neighbour of the best trial: a stronger one if that was within
    the budget. Until one is, it strides down from the cheapest, and of equals the latest.
    """
    latest_first = list(tried)[::-1]
    ranked = sorted(latest_first, key=lambda v: (tried[v][0], 0 if tried[v][0] else tried[v][1]))
    down = -1 if any(not excess for excess, _ in tried.values()) else -2
    candidates = [Variant(**search.start) for search in METHODS[method]]
    for within, beyond in ((1, down), (-1, 1)):
        for variant in ranked:
            rungs = beyond if tried[variant][0] else within
            candidates += _steps(_search_of(method, variant), variant, rungs)
    return next((v for v in candidates if v not in tried and can_run(v)), None)


def trial_name(method: str, variant: Variant) -> str:
    """A folder name that says the settings which the search varies."""
    return variant.remedies[method].trial_name(method).replace(".", "_")
