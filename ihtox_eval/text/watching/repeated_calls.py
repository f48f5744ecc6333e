"""One reply that makes the same tool calls over and over."""

from collections.abc import Hashable, Sequence

from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching.asked import Asked
from ihtox_eval.text.watching.verdict import Stuck

MAX_PERIOD = 20
MIN_COPIES = 3
MIN_CALLS = 5
# A reply that stopped by itself may have meant to roll a die ten times, or to walk up some stairs.
MIN_CALLS_IF_STOPPED = 20
MIN_IDENTICAL_IF_STOPPED = 8
"""For one call with arguments."""


def final_cycle(steps: Sequence[Hashable]) -> tuple[int, int] | None:
    """The start and period of the longest cycle that `steps` end in."""
    found = None
    for period in range(1, min(len(steps) // MIN_COPIES, MAX_PERIOD) + 1):
        start = len(steps) - period
        while start and steps[start - 1] == steps[start - 1 + period]:
            start -= 1
        long_enough = len(steps) - start >= max(MIN_COPIES * period, MIN_CALLS)
        if long_enough and (found is None or start < found[0]):
            found = start, period
    return found


def repeated_calls(reply: Reply, asked: Asked | None) -> Stuck | None:
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    # The last call may be unfinished.
    cycle = final_cycle(calls) or (reply.ending is not Ending.STOP and final_cycle(calls[:-1]))
    if not cycle:
        return None
    start, period = cycle
    if reply.ending not in (Ending.LENGTH, Ending.REPETITION):
        is_identical = period == 1 and calls[start][1].strip("{} \n")
        needed = MIN_IDENTICAL_IF_STOPPED if is_identical else MIN_CALLS_IF_STOPPED
        if len(calls) - start < needed:
            return None
    if asked and (len(calls) - start) // period <= asked.count:
        return None
    again = start + period
    return Stuck(
        kind="cycle of calls",
        part="tool_arguments",
        inside="tool_arguments",
        start=0,
        first_copy_end=0,
        end=len(calls[again][1]),
        period=period,
        reason=f"Its last {len(calls) - again} tool calls repeat the ones before them.",
        wasted=sum(len(arguments) for _, arguments in calls[again:]),
        call=again,
    )
