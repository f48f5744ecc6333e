"""Counting a repaired reply's tokens: those that it has cost, and those that are still in it."""

import bisect
from collections import defaultdict

from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Reply


class Spending:
    """It sees text and no tokenizer, so it errs on the side of a shorter reply."""

    def __init__(self, budget: int | None, refund: float) -> None:
        self._budget, self._refund = budget, refund
        self._starts: defaultdict[str, list[int]] = defaultdict(list)  # of each piece, by part
        self._freed = 0  # tokens that have surely left the reply, since a piece has at least one

    def add(self, part: str, start: int) -> None:
        """A piece of `part` has been written."""
        self._starts[part].append(start)

    def fits(self, written: Reply, kept: Reply) -> bool:
        """Whether the reply stays within its budget if it becomes `kept`."""
        if self._budget is None:
            return True
        return (written.tokens or 0) - self._freed_by(written, kept) <= self._budget

    def go_back(self, written: Reply, kept: Reply) -> int | None:
        """The budget of the attempt that goes on from `kept`."""
        self._freed = self._freed_by(written, kept)
        for part, count in self._kept_pieces(written, kept).items():
            del self._starts[part][count:]
        if self._budget is None:
            return None
        refund = min(self._freed, int(self._refund * self._budget))
        return self._budget - written.tokens + refund if written.tokens else 0

    def _freed_by(self, written: Reply, kept: Reply) -> int:
        counts = self._kept_pieces(written, kept)
        dropped = sum(len(self._starts[part]) - count for part, count in counts.items())
        # What closes a structure may take a token for each character.
        added = len(kept.text) - shared_length(written.text, kept.text)
        return self._freed + dropped - added

    def _kept_pieces(self, written: Reply, kept: Reply) -> dict[str, int]:
        ends = {"text": shared_length(written.text, kept.text), "reasoning": len(kept.reasoning)}
        counts = {part: bisect.bisect_left(self._starts[part], end) for part, end in ends.items()}
        calls = len(self._starts["tool_arguments"]) if kept.tool_calls else 0
        return counts | {"tool_arguments": calls}
