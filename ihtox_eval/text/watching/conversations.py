"""Conversations whose last turns cycle through the same calls with the same results."""

from collections.abc import Sequence

from ihtox_eval.text.replies import Reply
from ihtox_eval.text.watching.verdict import Stuck


def watch_conversation(turns: Sequence[Reply]) -> Stuck | None:
    """The verdict on the model's turns of one conversation, oldest first."""
    calls = [turn.tool_calls for turn in turns]
    for period in range(1, min(len(calls) // 4, 20) + 1):
        again = len(calls)
        while again > period and calls[again - 1] == calls[again - 1 - period]:
            again -= 1
        if len(calls) - again >= 3 * period and any(calls[-period:]):
            reason = "The last turns make the same calls and get the same results."
            wasted = sum(len(turn.whole_text) for turn in turns[again:])
            span = again - period, again, len(calls), period
            return Stuck("cycle of calls", "conversation", "tool_arguments", *span, reason, wasted)
    return None
