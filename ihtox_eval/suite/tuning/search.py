"""Which settings to try next. Every method gets the same search, on a grid of its own."""

from collections.abc import Callable, Iterator, Mapping

from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.base import Search
from ihtox_eval.remedies.variant import Variant

METHODS = {name: remedy.searches for name, remedy in REMEDIES.items() if remedy.searches}


def _search_of(method: str, variant: Variant) -> Search:
    """The search that leads to `variant`: the one whose start differs only along its axes."""

    def leads_there(search: Search) -> bool:
        varied = {name for axis in search.axes for point in axis for name in point}
        return all(getattr(variant, k) == v for k, v in search.start.items() if k not in varied)

    return next(filter(leads_there, METHODS[method]))


def _neighbours(search: Search, variant: Variant, steps: int) -> Iterator[Variant]:
    """The variants that many steps up each axis of the grid, or as far as it goes."""
    current = variant.model_dump()
    for axis in search.axes:
        place = next(i for i, point in enumerate(axis) if point.items() <= current.items())
        kept = {k: v for k, v in current.items() if not any(k in point for point in axis)}
        yield Variant.model_validate(kept | axis[min(max(place + steps, 0), len(axis) - 1)])


def next_trial(
    method: str,
    tried: Mapping[Variant, tuple[float, float]],
    can_run: Callable[[Variant], bool] = lambda _: True,
) -> Variant | None:
    """The next variant, given those tried so far with their excess cost and their loss.

    After the starting points it is a neighbour of the best trial: a stronger one if that was within
    the budget. Until one is, it goes two steps down from the cheapest (of equals, the latest).
    """
    latest_first = list(tried)[::-1]
    ranked = sorted(latest_first, key=lambda v: (tried[v][0], 0 if tried[v][0] else tried[v][1]))
    down = -1 if any(not excess for excess, _ in tried.values()) else -2
    candidates = [Variant(**search.start) for search in METHODS[method]]
    for within, beyond in ((1, down), (-1, 1)):
        for variant in ranked:
            steps = beyond if tried[variant][0] else within
            candidates += _neighbours(_search_of(method, variant), variant, steps)
    return next((v for v in candidates if v not in tried and can_run(v)), None)


def trial_name(method: str, variant: Variant) -> str:
    """A folder name that says the settings which the search varies."""
    return variant.remedies[method].trial_name(method).replace(".", "_")
