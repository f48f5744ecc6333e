"""Seeded, stratified subsets."""

import random
from collections.abc import Sequence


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
