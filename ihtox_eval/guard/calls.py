"""One streamed request to a server: its server-sent events, and the reply that they add up to."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.base import CallPiece
from ihtox_eval.wire.openai_chat import ChatStream
from ihtox_eval.wire.values import Json, error_of

REFUSALS = (400, 422)
"""The statuses with which a server objects to a request itself, and would again."""
EVENT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|error|):")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_DATA = re.compile(rb"(?:\A\xef\xbb\xbf|\A|[\r\n])(?:data|error): ?([^\r\n]*)")
_NO_BLANK_LINE = re.compile(rb"\}\r?\n(?:data: ?)?[{\[]")
_LONGEST_TOKEN = 8  # characters, on average: a longer chunk holds several tokens
_USUAL_TOKEN = 3


@dataclass
class Event:
    """A server-sent event as it came, and what the model said in it."""

    raw: bytes
    chunk: Json = field(default_factory=dict)
    text: str = ""
    reasoning: str = ""
    calls: Sequence[CallPiece] = ()
    is_last: bool = False
    """It is [DONE] or an error."""

    def feed(self, supervisor: Supervisor) -> bool:
        """True if the reply is stuck."""
        is_stuck = bool(self.reasoning) and supervisor.feed(self.reasoning, "reasoning")
        is_stuck |= bool(self.text) and supervisor.feed(self.text)
        for number, name, arguments in self.calls:
            is_stuck |= supervisor.feed(arguments, "tool_arguments", number, name)
        return is_stuck


class Call:
    """Whoever does the I/O sends `body`, and gives what comes back to `read`, `fail` and `end`.

    The `listener` gets every byte, in events, and returns True to cancel the call.
    """

    def __init__(self, body: Json, listener: Callable[[Event], bool]) -> None:
        self.body, self._listener = body, listener
        self.stream = ChatStream()
        self.error: Json | None = None
        self.status = 200
        self.is_cancelled = False
        self.is_unreadable = False
        """From some event on, it was of a shape that we do not know."""
        self.has_broken_off = False
        """It has an `error` that the server did not send."""
        self.has_loop_error = False
        """The server's own detector ended it with an error. That is a loop, not an `error`."""
        self._is_cut_loop = self._is_done = False
        self._buffer = bytearray()

    @property
    def finish_reason(self) -> object:
        return self.stream.choice.get("finish_reason")

    @property
    def is_cut_short(self) -> bool:
        """By us, or by the server's own detector."""
        return self.is_cancelled or self._is_cut_loop

    @property
    def unread(self) -> int:
        """The bytes of an event that is not yet whole."""
        return len(self._buffer)

    def read(self, data: bytes) -> bool:
        """True once the connection should be closed, which cancels what the server still does."""
        searched = max(len(self._buffer) - 12, 0)
        self._buffer += data
        while not self.is_unreadable and (end := _EVENT_END.search(self._buffer, searched)):
            event, searched = bytes(self._buffer[: end.end()]), 0
            del self._buffer[: end.end()]
            if self._read(event):
                return True
        self.is_unreadable |= bool(_NO_BLANK_LINE.search(self._buffer, searched))
        if not self.is_unreadable:
            return False
        rest, self._buffer = bytes(self._buffer), bytearray()
        return self._listener(Event(rest))

    def fail(self, message: str, status: int = 502) -> None:
        self.error = {"error": {"message": message, "type": "upstream_error", "code": status}}
        self.status, self.has_broken_off = status, True

    def end_as_loop(self) -> None:
        """The server's own detector has answered with an error, in place of a stream."""
        self._is_cut_loop = self.has_loop_error = True

    def end(self) -> None:
        """The server has closed the connection in good order."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        if not (rest and self._read(rest)):  # the last event may lack its blank line
            self._is_cut_loop |= self.stream.ends_in_equal_tokens
        if not (self.finish_reason or self._is_done or self._is_cut_loop or self.error):
            self.fail("The server's stream broke off.")
            self.has_broken_off = False

    def _read(self, raw: bytes) -> bool:
        data = b"\n".join(_DATA.findall(raw)).strip()
        try:
            chunk = json.loads(data)
        except (ValueError, RecursionError):
            chunk = None
        if not isinstance(chunk, dict):
            self._is_done = data == b"[DONE]"
            self._is_cut_loop |= self._is_done and self.stream.ends_in_equal_tokens
            is_foreign = raw.strip() and not EVENT_START.match(raw)
            self.is_unreadable |= bool(is_foreign) or (data[:1] in b"{[" and b'"' in data)
            return self._listener(Event(raw, is_last=self._is_done)) or self._is_done
        if raw.startswith(b"error:"):  # older versions of llama.cpp
            chunk = {"error": chunk}
        if not (chunk.get("error") or chunk.get("object") == "error"):
            return self.add(chunk, raw)
        code = (chunk["error"] if isinstance(chunk.get("error"), dict) else chunk).get("code")
        self._is_cut_loop = self.has_loop_error = is_loop_error(json.dumps(chunk))
        if not self._is_cut_loop:
            self.error = chunk
            self.status = code if isinstance(code, int) and 400 <= code < 600 else 502
        self._listener(Event(raw, is_last=True))
        return True

    def add(self, chunk: Json, raw: bytes = b"") -> bool:
        """Take a parsed chunk, or a whole response."""
        try:
            text, reasoning, calls = self.stream.add(chunk)
            event = Event(raw, chunk, text or "", reasoning or "", calls)
            self.is_unreadable |= not self.stream.is_lossless
        except (AttributeError, LookupError, TypeError, RecursionError):
            self.is_unreadable = True
        self.is_cancelled = self._listener(Event(raw) if self.is_unreadable else event)
        return self.is_cancelled

    @property
    def cause(self) -> str:
        return error_of(self.error or {}) or str((self.error or {}).get("message"))

    @property
    def is_counted(self) -> bool:
        """Whether the server has told both the prompt's tokens and the new ones."""
        turn = self.stream.turn()
        return None not in (turn.prompt_tokens, turn.tokens)

    def reply(self, budget: int | None = None) -> Reply:
        """What has come. Where the server has not counted the tokens, they are estimated."""
        turn = self.stream.turn()
        reply = turn.reply() or Reply(ending=turn.ending, prompt_tokens=turn.prompt_tokens)
        if (tokens := turn.tokens) is None:
            size, pieces = len(reply.whole_text), self.stream.pieces
            guess = pieces if size <= _LONGEST_TOKEN * pieces else size // _USUAL_TOKEN
            tokens = (
                budget if budget and turn.ending is Ending.LENGTH else min(guess, budget or guess)
            )
        ending = Ending.REPETITION if self._is_cut_loop else reply.ending
        return replace(reply, ending=ending, tokens=tokens)
