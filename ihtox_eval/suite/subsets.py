"""Choosing a seeded, stratified subset of a task's documents."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.suite.presets import Unit


def choose_samples(
    unit: Unit, documents: Mapping[str, Sequence[Any]], seed: int
) -> dict[str, list[int]] | None:
    """The indices to run of each task's documents. None means all."""
    groups = {name: _groups(unit, docs) for name, docs in documents.items()}
    pools = {name: [g for i, g in enumerate(groups[name]) if unit.holds(i)] for name in groups}
    sizes = [len(pool) for pool in pools.values()]
    if not all(sizes):  # lm-eval would read an empty choice as all documents
        raise InputError(f"{unit.name} has too few documents for a tuning and a test part.")
    shares = sizes if unit.documents is None else allocate(sizes, unit.documents)
    if shares == sizes and unit.part is None:
        return None
    chosen = {}
    for (name, pool), share in zip(pools.items(), shares, strict=True):
        places: Sequence[int] = range(share)
        if unit.stratum:
            strata = [unit.stratum(documents[name][group[0]]) for group in pool]
            places = stratified(strata, share, f"{unit.twin or name} {seed}")
        chosen[name] = sorted(index for place in places for index in pool[place])
    return chosen


def _groups(unit: Unit, documents: Sequence[Any]) -> list[list[int]]:
    """The indices that are chosen together: the samples of one prompt."""
    groups: dict[Any, list[int]] = {}
    for index in range(len(documents)):
        groups.setdefault(documents[index]["cluster"] if unit.is_loops else index, []).append(index)
    # The labels are hashes, so no pattern in the user's file lines up with its two parts.
    return [groups[label] for label in (sorted(groups) if unit.prompts else groups)]


def stratified(strata: Sequence[str] | Sequence[int], count: int, seed: str) -> list[int]:
    """Sorted indices of `count` documents, given each document's stratum.

    A systematic sample of the documents in the order of their strata: every document has the same
    chance, and every stratum (or range of a numeric one) gets its share to within one document.
    """
    size = len(strata)
    if count >= size:
        return list(range(size))
    rng = random.Random(seed)
    order = sorted(rng.sample(range(size), size), key=lambda index: strata[index])
    start = rng.randrange(size)
    return sorted(order[(start + step * size) // count] for step in range(count))


def allocate(sizes: Sequence[int], count: int) -> list[int]:
    """Share `count` documents among a group's tasks by size (Sainte-Laguë).

    Each task gets one at least, since lm-eval reads an empty choice as all documents.
    """
    if count >= sum(sizes):
        return list(sizes)
    shares = [1] * len(sizes)
    for _ in range(count - len(sizes)):
        shares[max(range(len(sizes)), key=lambda i: sizes[i] / (shares[i] + 0.5))] += 1
    return shares
