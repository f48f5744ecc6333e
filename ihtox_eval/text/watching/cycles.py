"""Tool calls that cycle: through a conversation's turns, or within one reply."""

import json
from collections.abc import Hashable, Sequence

from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching.verdict import Stuck

MAX_CYCLE = 20
MIN_COPIES = 3
MIN_STEPS = 5
"""A short cycle needs more than three copies: trying a call again a few times is ordinary."""


def final_cycle(steps: Sequence[Hashable]) -> tuple[int, int] | None:
    """The start and period of the longest cycle that `steps` end in."""
    found = None
    for period in range(1, min(len(steps) // MIN_COPIES, MAX_CYCLE) + 1):
        start = len(steps) - period
        while start and steps[start - 1] == steps[start - 1 + period]:
            start -= 1
        long_enough = len(steps) - start >= max(MIN_COPIES * period, MIN_STEPS)
        if long_enough and (found is None or start < found[0]):
            found = start, period
    return found


def watch_conversation(turns: Sequence[Reply]) -> Stuck | None:
    """Whether the model's last turns cycle through the same calls with the same results.

    `turns` are the model's own, oldest first. What it says beside its calls is ignored, since a
    stuck agent often words each try differently. A turn without calls counts by its text.
    """
    indices = [index for index, turn in enumerate(turns) if turn.whole_text or turn.tool_calls]
    written = [turns[index] for index in indices]
    steps = [_step(turn, with_results=True) for turn in written]
    cycle = final_cycle(steps)
    if not cycle and written and any(call.result is None for call in written[-1].tool_calls):
        # A log often ends before the last calls are answered.
        last = _step(written[-1], with_results=False)
        for period in range(1, min(len(written) - 1, MAX_CYCLE) + 1):
            if not cycle and _step(written[-1 - period], with_results=False) == last:
                cycle = final_cycle([*steps[:-1], steps[-1 - period]])
    if not cycle or not any(turn.tool_calls for turn in written[-cycle[1] :]):
        return None
    start, period = cycle
    return Stuck(
        kind="cycle of calls",
        part="conversation",
        inside="tool_arguments",
        start=indices[start],
        first_copy_end=indices[start + period],
        end=len(turns),
        period=period,
        reason=f"Its last {len(steps) - start} turns repeat the same calls with the same results.",
        wasted=sum(len(turn.whole_text) for turn in written[start + period :]),
    )


def _step(turn: Reply, with_results: bool) -> Hashable:
    calls = tuple(
        (call.name, _arguments(call), call.result if with_results else None)
        for call in turn.tool_calls
    )
    return calls or turn.text.strip()


def _arguments(call: ToolCall) -> str:
    """The same arguments give the same text, whatever their order and spacing."""
    try:
        return json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.arguments
