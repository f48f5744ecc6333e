"""Following one reply through its reasoning, text and tool calls."""

import json
import re
from dataclasses import dataclass, field, replace

from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import evidence
from ihtox_eval.text.watching.asked import Asked, Request
from ihtox_eval.text.watching.cycles import final_cycle
from ihtox_eval.text.watching.exact import MAX_PERIOD
from ihtox_eval.text.watching.patience import Loop, Patience
from ihtox_eval.text.watching.rules import find
from ihtox_eval.text.watching.structure import Structure
from ihtox_eval.text.watching.verdict import Inside, Part, Stuck

STEP = 64
"""A streaming part is judged at each multiple of this many characters, wherever its pieces end."""
INEXACT_STEP = 4 * STEP
"""The same for the rules that need more text, and take longer."""
_EXCUSED_STEP = 16 * STEP  # while the request excuses a loop, which may go on for long
_ORDER = {"reasoning": 0, "text": 1, "tool_arguments": 2}
_CLOSERS = '"}] \n'
# What a log adds after a reply: an end token, or a sign that it has shortened the text.
_END_MARKS = re.compile(
    r"(?:(?:<[|｜][\w▁ -]{1,30}[|｜]>|</s>|<(?:eos|end_of_turn|pad)>|…|\.\.\.(?= *[\[(<]|\s*$)"
    r"|[\[(<][^\n\[(<]{0,30}(?:truncat|omitted|more char|end of text)[^\n\])>]{0,40}[\])>])"
    r"\s{0,4}){1,12}\Z",
    re.IGNORECASE,
)
_LONGEST_MARKS = 200
_SERVERS_REASON = "The server's own detector ended it for repeating itself."


@dataclass
class _Stream:
    """One part of a reply."""

    part: Part
    call: int | None
    asked: Asked | None
    patience: Patience
    name: str = ""
    text: TextBuffer = field(default_factory=TextBuffer)
    tail: str = ""
    """The last characters up to the last multiple of STEP."""
    unjudged: str = ""
    structure: Structure = field(default_factory=Structure)
    verdict: Stuck | None = None
    excused: tuple[int, int] = (0, 0)
    """The start and end of the latest loop that the request allowed."""

    @property
    def inside(self) -> Inside:
        if self.part == "reasoning" or self.part == "tool_arguments":
            return self.part
        return self.structure.inside

    @property
    def needed(self) -> evidence.Evidence:
        return self.patience.evidence if self.asked else evidence.STREAMING

    def feed(self, piece: str, is_judged: bool = True) -> Stuck | None:
        first, read, length = None, 0, len(self.text)
        # Enough for the copies that the longest exact loop needs.
        kept = int(min(self.needed.words.copies, 10)) * MAX_PERIOD
        step = STEP if is_judged else max(len(piece) // STEP, 1) * STEP
        for end in range(step - len(self.unjudged), len(piece) + 1, step):
            self.structure.read(piece[read:end])
            self.tail = self.tail[-kept:] + self.unjudged + piece[read:end]
            self.unjudged, read = "", end
            if is_judged:
                self._judge_tail(length + end)
            first = first or self.verdict
        self.structure.read(piece[read:])
        self.unjudged += piece[read:]
        self.text.add(piece)
        return first or self.verdict

    def _judge_tail(self, end: int) -> None:
        inexact = end % INEXACT_STEP == 0
        if end - self.excused[1] < _EXCUSED_STEP <= self.excused[1] and end % _EXCUSED_STEP:
            return
        if inexact or self.verdict is None or self.verdict.kind == "exact loop":
            found = find(self.tail, self.needed, whole=False, inexact=inexact)
            self.verdict = found and self.stuck(found, end - len(self.tail), end)
            if self.verdict and self.asked and self._is_excused(self.verdict, self.asked):
                self.verdict = None

    def _is_excused(self, stuck: Stuck, asked: Asked) -> bool:
        # A long loop starts before the tail does. It is the last one, if it mostly overlaps that.
        start, end = self.excused
        is_same = end > (stuck.start + stuck.end) / 2
        start = min(start, stuck.start) if is_same else stuck.start
        if is_excused := self.patience.excuses(Loop(stuck, self.tail, start), asked):
            self.excused = start, stuck.end
        return is_excused

    def stuck(self, found: evidence.Finding, offset: int, end: int) -> Stuck:
        """The verdict for a finding in this part's characters from `offset` to `end`."""
        start = offset + found.start
        again = start + found.period
        span = start, again, end, found.period
        return Stuck(
            found.kind, self.part, self.inside, *span, found.reason, end - again, self.call
        )

    def finish(self, ending: Ending) -> Stuck | None:
        text, needed = _as_ended(str(self.text), self.part, ending)
        was_cut_off = needed is not evidence.STOPPED
        if self.asked and not was_cut_off:
            needed = self.patience.evidence
        if not (found := find(text, needed, whole=True)):
            return None
        stuck = self.stuck(found, 0, len(text))
        if self.asked and self.patience.excuses(Loop(stuck, text), self.asked, was_cut_off):
            return None
        return stuck


class Watcher:
    """Takes one reply piece by piece. No verdict depends on where the pieces were cut.

    Given the `request`, it is sure only of a reply that is lost: one that would be stuck even if it
    ended here, and has gone well past what the request allows.
    """

    def __init__(
        self, request: Request | Asked | None = None, patience: Patience | None = None
    ) -> None:
        self._asked = None if request is None else Asked.of(request)
        self._patience = patience or Patience()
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

    def skip(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> None:
        """Add a piece as `feed` does, without the cost of judging it."""
        self._stream(part, call, name).feed(piece, is_judged=False)

    def traced(self, stuck: Stuck) -> Stuck:
        """A verdict of `feed`, with its loop followed back to its start, however far that is."""
        stream = self._stream(stuck.part, stuck.call or 0, "")
        found = find(str(stream.text)[: stuck.end], stream.needed, whole=True)
        return replace(stream.stuck(found, 0, stuck.end), inside=stuck.inside) if found else stuck

    def finish(self, ending: Ending = Ending.UNKNOWN) -> Stuck | None:
        """The verdict on the whole reply, which its end decides."""
        streams = [self._streams[key] for key in sorted(self._streams)]
        calls = [stream for stream in streams if stream.call is not None]
        if calls and (cycle := _repeated_calls(calls, ending, self._asked)):
            return cycle
        for stream in reversed(streams):
            if stuck := stream.finish(ending):
                return stuck
            # An earlier part came to an end if anything was written after it.
            if str(stream.text).strip():
                break
        if ending is Ending.REPETITION:  # it saw tokens, and may have kept the copies back
            stream = next((s for s in reversed(streams) if s.text), self._stream("text", 0, ""))
            end = len(stream.text)
            return stream.stuck(evidence.Finding("exact loop", end, 0, _SERVERS_REASON), 0, end)
        return None

    def _stream(self, part: Part, call: int, name: str) -> _Stream:
        if part not in _ORDER:
            raise ValueError(f"A reply has no part {part!r}. Choose from {', '.join(_ORDER)}.")
        index = call if part == "tool_arguments" else None
        key = _ORDER[part], index or 0
        if key not in self._streams:
            self._streams[key] = _Stream(part, index, self._asked, self._patience)
        stream = self._streams[key]
        stream.name = name or stream.name
        return stream


def watch(
    reply: Reply | str, request: Request | Asked | None = None, patience: Patience | None = None
) -> Stuck | None:
    """The verdict on a finished reply. A string is a reply whose ending is unknown.

    Given the `request`, repetition that it may have asked for is not stuck. The verdict equals that
    of feeding a `Watcher` and finishing, without the cost of judging on the way.
    """
    if isinstance(reply, str):
        reply = Reply(reply)
    watcher = Watcher(request, patience)
    if reply.reasoning:
        watcher.skip(reply.reasoning, "reasoning")
    watcher.skip(reply.text)
    for index, call in enumerate(reply.tool_calls):
        watcher.skip(call.arguments, "tool_arguments", index, call.name)
    return watcher.finish(reply.ending)


def _as_ended(text: str, part: Part, ending: Ending) -> tuple[str, evidence.Evidence]:
    """The text to judge, and the evidence that its ending calls for."""
    if mark := _END_MARKS.search(text, max(len(text) - _LONGEST_MARKS, 1)):
        text = text[: mark.start()]
    closed = _is_whole_json(text)
    if closed and part == "tool_arguments":
        # Servers that parse arguments close them, even if the model never did.
        text = text.rstrip(_CLOSERS)
    if ending is Ending.REPETITION:
        return text, evidence.CUT_BY_SERVER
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


def _repeated_calls(calls: list[_Stream], ending: Ending, asked: Asked | None) -> Stuck | None:
    """The verdict on a reply that makes the same calls over and over."""
    steps = [(call.name, str(call.text)) for call in calls]
    # The last call may be unfinished.
    cycle = final_cycle(steps) or (ending is not Ending.STOP and final_cycle(steps[:-1]))
    # A reply that stopped by itself may have meant to roll a die ten times.
    was_cut_off = ending in (Ending.LENGTH, Ending.REPETITION)
    if not cycle or (not was_cut_off and len(steps) - cycle[0] < 20):
        return None
    start, period = cycle
    if asked and (len(steps) - start) // period <= asked.count:
        return None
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
