"""One streamed request to a server: its events, and the response that they add up to."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.joining import REASONING, Joined, Json, ShapeError, as_text
from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.wire.messages import Turn, error_of

REFUSALS = (400, 422)
"""The statuses with which a server objects to a request itself, and would again."""
EVENT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|error|):")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_DATA = re.compile(rb"(?:\A\xef\xbb\xbf|\A|[\r\n])(?:data|error): ?([^\r\n]*)")
_NO_BLANK_LINE = re.compile(rb"\}\r?\n(?:data: ?)?[{\[]")
_LONGEST_TOKEN = 8  # characters, on average: a longer chunk holds several tokens
_USUAL_TOKEN = 3
_EQUAL_TOKENS = 30  # after so many, older versions of Ollama end a stream with no finish reason


@dataclass
class Event:
    """A server-sent event as it came, and what the model said in it."""

    raw: bytes
    chunk: Json = field(default_factory=dict)
    text: str = ""
    reasoning: str = ""
    calls: list[tuple[int, str, str]] = field(default_factory=list)
    """Pieces of tool calls: the index, the name and the arguments."""
    is_last: bool = False
    """It is [DONE] or an error."""


class Call:
    """Whoever does the I/O sends `body`, and gives what comes back to `read`, `fail` and `end`.

    The `listener` gets every byte, in events, and returns True to cancel the call.
    """

    def __init__(self, body: Json, listener: Callable[[Event], bool]) -> None:
        self.body, self._listener = body, listener
        self.joined = Joined()
        self.error: Json | None = None
        self.status = 200
        self.is_cancelled = False
        self.is_unreadable = False
        """From some event on, it was of a shape that we do not know."""
        self.has_broken_off = False
        """It has an `error` that the server did not send."""
        self.has_loop_error = False
        """The server's own detector ended it with an error, which is no `error` to us."""
        self._is_cut_loop = self._is_done = False
        self._buffer, self._chunks = bytearray(), 0
        self._last_piece, self._equal_pieces = "", 0

    @property
    def finish_reason(self) -> object:
        return self.joined.choice.get("finish_reason")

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
            self._is_cut_loop |= self._ends_in_equal_tokens
        if not (self.finish_reason or self._is_done or self._is_cut_loop or self.error):
            self.fail("The server's stream broke off.")
            self.has_broken_off = False

    @property
    def _ends_in_equal_tokens(self) -> bool:
        return not self.finish_reason and self._equal_pieces >= _EQUAL_TOKENS

    def _read(self, raw: bytes) -> bool:
        data = b"\n".join(_DATA.findall(raw)).strip()
        try:
            chunk = json.loads(data)
        except (ValueError, RecursionError):
            chunk = None
        if not isinstance(chunk, dict):
            self._is_done = data == b"[DONE]"
            self._is_cut_loop |= self._is_done and self._ends_in_equal_tokens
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
            event = Event(raw, chunk, *self.joined.add(chunk))
        except (ShapeError, AttributeError, LookupError, TypeError, RecursionError):
            self.is_unreadable, event = True, Event(raw)
        if piece := event.text or event.reasoning:
            self._equal_pieces = self._equal_pieces + 1 if piece.strip() == self._last_piece else 1
            self._last_piece = piece.strip()
        self._chunks += bool(piece or event.calls)
        self.is_cancelled = self._listener(event)
        return self.is_cancelled

    @property
    def cause(self) -> str:
        return error_of(self.error or {}) or str((self.error or {}).get("message"))

    @property
    def counts(self) -> tuple[int | None, int | None]:
        """The prompt's tokens and the new ones, as far as the server has told them."""
        usage, timings = (self.joined.envelope.get(name) for name in ("usage", "timings"))
        if isinstance(usage, dict) and _number(usage, "completion_tokens"):
            return _number(usage, "prompt_tokens"), _number(usage, "completion_tokens")
        timings = timings if isinstance(timings, dict) else {}
        read = (_number(timings, "prompt_n") or 0) + (_number(timings, "cache_n") or 0)
        return read or None, _number(timings, "predicted_n")

    def reply(self, budget: int | None = None) -> Reply:
        """What has come. Where the server has not counted the tokens, they are estimated."""
        message = self.joined.message
        functions = [call.get("function") or {} for call in self.joined.tool_calls]
        ending = Turn().describe({"finish_reason": self.finish_reason}).ending
        reply = Reply(
            message.get("content") or self.joined.text,
            next(filter(None, map(message.get, REASONING)), ""),
            tuple(ToolCall(f.get("name") or "", as_text(f.get("arguments"))) for f in functions),
            Ending.REPETITION if self._is_cut_loop else ending,
            f"finish reason {self.finish_reason}" if ending is Ending.ERROR else None,
        )
        prompt_tokens, tokens = self.counts
        if tokens is None:
            size = len(reply.whole_text)
            guess = self._chunks if size <= _LONGEST_TOKEN * self._chunks else size // _USUAL_TOKEN
            tokens = budget if budget and ending is Ending.LENGTH else min(guess, budget or guess)
        return replace(reply, prompt_tokens=prompt_tokens, tokens=tokens)

    def response(self) -> Json:
        """What the server would have answered without streaming."""
        joined = self.joined
        if "messages" not in self.body:
            return {**joined.envelope, "choices": [{"text": joined.text, **joined.choice}]}
        message, calls = {"role": "assistant", **joined.message}, joined.tool_calls
        message["role"] = message["role"] or "assistant"
        message["content"] = message.get("content") or (
            None if calls or message.get("refusal") else ""
        )
        message |= {"tool_calls": calls} if calls else {}
        choices = [{**joined.choice, "message": message}]
        return {**joined.envelope, "object": "chat.completion", "choices": choices}


def _number(counts: Json, name: str) -> int | None:
    return counts[name] if isinstance(counts.get(name), int) else None
