"""Counting the tokens on which `clock=loop` acts, task by task."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.variant import Variant


def scored_tokens(lm: Any, texts: Sequence[str]) -> list[tuple[list[int], list[int]]]:
    """A request's contexts and scored tokens. lm-eval forgets the task before it makes them."""
    if len(texts) == 1:
        tokens = lm.tok_encode(texts[0])
        windows = get_rolling_token_windows(tokens, lm.prefix_token_id, lm.max_length, 1)
        return list(map(make_disjoint_window, windows))
    if texts[0]:
        return [lm._encode_pair(*texts)]
    return [([lm.prefix_token_id], lm.tok_encode(texts[1], add_special_tokens=False))]


class LoopTally:
    """Each process counts its own requests, and `share` adds them up."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._total: Counter[tuple[str, bool]] = Counter()  # by task, and whether descaled
        self.unshared: Counter[tuple[str, bool]] = Counter()

    def add(self, task: str | None, prompt: Sequence[int], new: Sequence[int]) -> None:
        """Note the generated or scored tokens `new`."""
        if self._variant.descaling.waits_for_loops:
            times = Clock(self._variant, prompt).times(new, 0, len(new))
            self.unshared.update((task or "", t > 0) for t in times)

    def share(self, processes: int) -> None:
        """Add up what all processes have noted. All must call this equally often."""
        parts: list[Any] = [self.unshared] * processes
        if processes > 1 and self._variant.descaling.waits_for_loops:
            torch.distributed.all_gather_object(parts, self.unshared)
        self._total, self.unshared = sum(parts, self._total), Counter()

    def describe(self) -> dict[str, dict[str, float]]:
        """By task: its tokens, and how many were descaled (the stored key is `gated`)."""
        found, counts = {}, self._total + self.unshared
        for task in sorted({task for task, _ in counts}):
            descaled = counts[task, True]
            tokens = descaled + counts[task, False]
            found[task] = {"tokens": tokens, "gated": descaled, "share": descaled / tokens}
        return found
