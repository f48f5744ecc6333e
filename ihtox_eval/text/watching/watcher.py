"""Following one reply through its reasoning, text and tool calls."""

import json
from dataclasses import dataclass, field

from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import evidence
from ihtox_eval.text.watching.cycles import final_cycle
from ihtox_eval.text.watching.exact import MAX_PERIOD
from ihtox_eval.text.watching.rules import find
from ihtox_eval.text.watching.structure import Structure
from ihtox_eval.text.watching.verdict import Inside, Part, Stuck

STEP = 64
"""A streaming part is judged at each multiple of this many characters, wherever its pieces end."""
INEXACT_STEP = 4 * STEP
"""The same for the rules that need more text, and take longer."""
_TAIL = 3 * MAX_PERIOD + STEP
_ORDER = {"reasoning": 0, "text": 1, "tool_arguments": 2}
_CLOSERS = '"}] \n'


@dataclass
class _Stream:
    """One part of a reply."""

    part: Part
    call: int | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    tail: str = ""
    """The last characters up to the last multiple of STEP."""
    unjudged: str = ""
    structure: Structure = field(default_factory=Structure)
    verdict: Stuck | None = None

    @property
    def inside(self) -> Inside:
        if self.part == "reasoning" or self.part == "tool_arguments":
            return self.part
        return self.structure.inside

    def feed(self, piece: str) -> Stuck | None:
        self.pieces.append(piece)
        first, read = None, 0
        for end in range(STEP - len(self.unjudged), len(piece) + 1, STEP):
            self.structure.read(piece[read:end])
            self.tail = self.tail[STEP - _TAIL :] + self.unjudged + piece[read:end]
            self.unjudged, read = "", end
            self._judge_tail(self.length + end)
            first = first or self.verdict
        self.structure.read(piece[read:])
        self.unjudged += piece[read:]
        self.length += len(piece)
        return first or self.verdict

    def _judge_tail(self, end: int) -> None:
        inexact = end % INEXACT_STEP == 0
        if inexact or self.verdict is None or self.verdict.kind == "exact loop":
            found = find(self.tail, evidence.STREAMING, whole=False, inexact=inexact)
            self.verdict = found and self.stuck(found, end - len(self.tail), end)

    def stuck(self, found: evidence.Finding, offset: int, end: int) -> Stuck:
        """The verdict for a finding in this part's characters from `offset` to `end`."""
        start = offset + found.start
        again = start + found.period
        span = start, again, end, found.period
        return Stuck(
            found.kind, self.part, self.inside, *span, found.reason, end - again, self.call
        )


class Watcher:
    """Takes one reply piece by piece. No verdict depends on where the pieces were cut."""

    def __init__(self) -> None:
        self._streams: dict[tuple[int, int], _Stream] = {}
        self._current = self._stream("text", 0, "")

    @property
    def inside(self) -> Inside:
        """What the last piece ended inside of."""
        return self._current.inside

    def feed(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> Stuck | None:
        """Add a piece of `part`, and return the verdict if the watcher is sure.

        The verdict's `end` is where it became sure. It lapses if the reply then moves on. Pieces of
        "tool_arguments" give the index of their `call`, and one of them may give the tool's `name`.
        """
        self._current = self._stream(part, call, name)
        return self._current.feed(piece)

    def finish(self, ending: Ending = Ending.UNKNOWN) -> Stuck | None:
        """The verdict on the whole reply, which its end decides."""
        streams = [self._streams[key] for key in sorted(self._streams)]
        calls = [stream for stream in streams if stream.call is not None]
        if calls and (cycle := _repeated_calls(calls, ending)):
            return cycle
        for stream in reversed(streams):
            text = "".join(stream.pieces)
            text, needed = _as_ended(text, stream.part, ending)
            if found := find(text, needed, whole=True):
                return stream.stuck(found, 0, len(text))
            # An earlier part came to an end if anything was written after it.
            if text.strip():
                break
        return None

    def _stream(self, part: Part, call: int, name: str) -> _Stream:
        if part not in _ORDER:
            raise ValueError(f"A reply has no part {part!r}. Choose from {', '.join(_ORDER)}.")
        index = call if part == "tool_arguments" else None
        key = _ORDER[part], index or 0
        if key not in self._streams:
            self._streams[key] = _Stream(part, index)
        stream = self._streams[key]
        stream.name = name or stream.name
        return stream


def watch(reply: Reply | str) -> Stuck | None:
    """The verdict on a finished reply. A string is a reply whose ending is unknown.

    It equals that of feeding a `Watcher` and finishing, without the cost of judging on the way.
    """
    if isinstance(reply, str):
        reply = Reply(reply)
    watcher = Watcher()
    if reply.reasoning:
        watcher._stream("reasoning", 0, "").pieces.append(reply.reasoning)
    text = watcher._stream("text", 0, "")
    text.pieces.append(reply.text)
    text.structure.read(reply.text)
    for index, call in enumerate(reply.tool_calls):
        watcher._stream("tool_arguments", index, call.name).pieces.append(call.arguments)
    return watcher.finish(reply.ending)


def _as_ended(text: str, part: Part, ending: Ending) -> tuple[str, evidence.Evidence]:
    """The text to judge, and the evidence that its ending calls for."""
    closed = _is_whole_json(text)
    if closed and part == "tool_arguments":
        # Servers that parse arguments close them, even if the model never did.
        text = text.rstrip(_CLOSERS)
    if ending is Ending.LENGTH and (part == "tool_arguments" or not closed):
        return text, evidence.CUT_OFF
    stopped = closed or ending is Ending.STOP
    return text, evidence.STOPPED if stopped else evidence.UNKNOWN_ENDING


def _is_whole_json(text: str) -> bool:
    if text.rstrip()[-1:] not in ("}", "]"):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _repeated_calls(calls: list[_Stream], ending: Ending) -> Stuck | None:
    """The verdict on a reply that makes the same calls over and over."""
    steps = [(call.name, "".join(call.pieces)) for call in calls]
    # The last call may be unfinished.
    cycle = final_cycle(steps) or (ending is not Ending.STOP and final_cycle(steps[:-1]))
    # A reply that stopped by itself may have meant to roll a die ten times.
    if not cycle or (ending is not Ending.LENGTH and len(steps) - cycle[0] < 20):
        return None
    start, period = cycle
    again = start + period
    return Stuck(
        kind="cycle of calls",
        part="tool_arguments",
        inside="tool_arguments",
        start=0,
        first_copy_end=0,
        end=len(steps[again][1]),
        period=period,
        reason=f"Its last {len(steps) - again} tool calls repeat the ones before them.",
        wasted=sum(len(arguments) for _, arguments in steps[again:]),
        call=calls[again].call,
    )
