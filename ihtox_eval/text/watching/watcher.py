"""Following one reply through its reasoning, text and tool calls while it streams."""

from dataclasses import dataclass, field, replace

from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.text.watching import evidence
from ihtox_eval.text.watching.asked import Asked, Request
from ihtox_eval.text.watching.finished import watch
from ihtox_eval.text.watching.patience import Loop, Patience
from ihtox_eval.text.watching.rules import LONG_WINDOW, Depth, find, window_for
from ihtox_eval.text.watching.structure import Structure
from ihtox_eval.text.watching.verdict import Inside, Part, Stuck

STEP = 64
"""A streaming part is judged at each multiple of this many characters, wherever its pieces end."""
INEXACT_STEP = 4 * STEP
"""The same for the rules that need more text, and take longer."""
LONG_STEP = 16 * STEP
"""The same for loops with long copies, and for all while the request excuses one."""
_PARTS = ("reasoning", "text", "tool_arguments")


@dataclass
class _Stream:
    """One part of a reply."""

    part: Part
    call: int | None
    asked: Asked | None
    patience: Patience
    name: str = ""
    judged: TextBuffer = field(default_factory=TextBuffer)
    """The text up to the last multiple of STEP."""
    unjudged: str = ""
    structure: Structure = field(default_factory=Structure)
    verdict: Stuck | None = None
    excused: tuple[int, int] = (0, 0)
    """The start and end of the latest loop that the request allowed."""

    @property
    def text(self) -> str:
        return str(self.judged) + self.unjudged

    @property
    def inside(self) -> Inside:
        return self.structure.inside_of(self.part)

    @property
    def needed(self) -> evidence.Evidence:
        return self.patience.evidence if self.asked else evidence.STREAMING

    def feed(self, piece: str, is_judged: bool = True) -> Stuck | None:
        first, read = None, 0
        step = STEP if is_judged else max(len(piece) // STEP, 1) * STEP
        for end in range(step - len(self.unjudged), len(piece) + 1, step):
            self.structure.read(piece[read:end])
            self.judged.add(self.unjudged + piece[read:end])
            self.unjudged, read = "", end
            if is_judged:
                self._judge()
            first = first or self.verdict
        self.structure.read(piece[read:])
        self.unjudged += piece[read:]
        return first or self.verdict

    def _judge(self) -> None:
        end = len(self.judged)
        if end - self.excused[1] < LONG_STEP <= self.excused[1] and end % LONG_STEP:
            return
        if end % INEXACT_STEP and self.verdict and self.verdict.kind != "exact loop":
            return
        # A verdict lapses only if the search that may have led to it finds nothing.
        if end % LONG_STEP == 0 or self.verdict:
            depth = Depth.LONG
        else:
            depth = Depth.EXACT if end % INEXACT_STEP else Depth.INEXACT
        window = LONG_WINDOW if depth is Depth.LONG else window_for(self.needed)
        tail = self.judged.since(end - window)
        found = find(tail, self.needed, depth)
        self.verdict = found and found.verdict(self.part, self.inside, self.call, tail, end)
        if self.verdict and self.asked and self._is_excused(self.verdict, tail, self.asked):
            self.verdict = None

    def _is_excused(self, stuck: Stuck, tail: str, asked: Asked) -> bool:
        # A long loop starts before the tail does. It is the last one, if it mostly overlaps that.
        start, end = self.excused
        is_same = end > (stuck.start + stuck.end) / 2
        start = min(start, stuck.start) if is_same else stuck.start
        if is_excused := self.patience.excuses(Loop(stuck, tail, start), asked):
            self.excused = start, stuck.end
        return is_excused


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
        self._streams: dict[tuple[Part, int | None], _Stream] = {}
        self._current = self._stream("text")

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
        stream = self._stream(stuck.part, stuck.call or 0)
        text = stream.text[: stuck.end]
        found = find(text, stream.needed, Depth.WHOLE)
        return found.verdict(stuck.part, stuck.inside, stuck.call, text) if found else stuck

    def finish(self, ending: Ending = Ending.UNKNOWN) -> Stuck | None:
        """The verdict on the whole reply, which its end decides."""
        indices = sorted(call for _, call in self._streams if call is not None)
        streams = [self._streams["tool_arguments", index] for index in indices]
        calls = tuple(ToolCall(stream.name, stream.text) for stream in streams)
        reply = Reply(self._stream("text").text, self._stream("reasoning").text, calls, ending)
        stuck = watch(reply, self._asked, self._patience)
        if stuck and stuck.call is not None:
            return replace(stuck, call=indices[stuck.call])
        return stuck

    def _stream(self, part: Part, call: int = 0, name: str = "") -> _Stream:
        if part not in _PARTS:
            raise ValueError(f"A reply has no part {part!r}. Choose from {', '.join(_PARTS)}.")
        index = call if part == "tool_arguments" else None
        if (part, index) not in self._streams:
            self._streams[part, index] = _Stream(part, index, self._asked, self._patience)
        stream = self._streams[part, index]
        stream.name = name or stream.name
        return stream
