"""One streamed request to a server: its events, and the reply that they add up to."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic_core import from_json

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.runs import Run
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.base import CallPiece
from ihtox_eval.wire.values import Json, error_of, first_of
from ihtox_eval.wire.writing import EVENT_STREAM, GuardedApi, WritableStream

REFUSALS = (400, 422)
"""The statuses with which a server objects to a request itself, and would again."""
EVENT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|error|):")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_LINE_END = re.compile(rb"\n")
_DATA = re.compile(rb"(?:\A\xef\xbb\xbf|\A|[\r\n])(?:data|error): ?([^\r\n]*)")
_NO_BLANK_LINE = re.compile(rb"\}\r?\n(?:data: ?)?[{\[]")
_LONGEST_TOKEN = 8  # characters, on average: a longer chunk holds several tokens
_USUAL_TOKEN = 3


@dataclass(slots=True)
class Event:
    """An event as it came, and what the model said in it."""

    raw: bytes
    chunk: Json | None = None
    text: str = ""
    reasoning: str = ""
    calls: Sequence[CallPiece] = ()
    is_last: bool = False
    """The reply has ended, with this event or before it."""
    closes_text: bool = False

    def feed(self, supervisor: Supervisor) -> bool:
        """True if the reply is stuck."""
        is_stuck = supervisor.feed(self.reasoning, "reasoning") if self.reasoning else False
        if self.text:
            is_stuck |= supervisor.feed(self.text)
        for number, name, arguments in self.calls:
            is_stuck |= supervisor.feed(arguments, "tool_arguments", number, name)
        return is_stuck


class Call:
    """Whoever does the I/O sends `body`, and gives what comes back to `read`, `fail` and `end`.

    The `listener` gets every byte, in events, and returns True to cancel the call.
    """

    def __init__(
        self, body: Json, listener: Callable[[Event], bool], api: GuardedApi | None = None
    ) -> None:
        self.body, self._listener, self.api = body, listener, api or api_of(body)
        self.runs: list[Run] = []
        """All its chunks so far."""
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
        self._stream, self._joined = self.api.stream(), 0  # so many pieces of the last run
        self._has_lines = self.api.stream_type != EVENT_STREAM
        self._event_end = _LINE_END if self._has_lines else _EVENT_END
        self._buffer = bytearray()
        self._head = self._tail = b""  # around the JSON of a run's events, while it may grow

    @property
    def stream(self) -> WritableStream:
        if self.runs and (pieces := self.runs[-1].pieces[self._joined :]):
            self._stream.add_joined(self.runs[-1].chunk_with("".join(pieces)), pieces)
            self._joined += len(pieces)
        return self._stream

    @property
    def has_provider_work(self) -> bool:
        return self._stream.has_provider_work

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
        start = searched = 0
        if self._buffer:
            searched = max(len(self._buffer) - 12, 0)
            self._buffer += data
            if not self._event_end.search(self._buffer, searched):
                return self._check_rest(searched)
            data, self._buffer = bytes(self._buffer), bytearray()
        while start < len(data) and not self.is_unreadable:
            if self._tail and (event := self._alike(data, start)):
                start += len(event.raw)
                if self._listener(event):
                    self.is_cancelled = True
                    return True
            elif end := self._event_end.search(data, start):
                raw, start = data[start : end.end()], end.end()
                if self._read(raw):
                    return True
            else:
                break
        if start == len(data):
            return False
        self._buffer += data[start:]
        return self._check_rest(0)

    def _alike(self, data: bytes, start: int) -> Event | None:
        """The event at `start`, if it goes on with the last run. Nearly every token comes here."""
        end = data.find(self._tail, start)
        if end < 0 or not data.startswith(self._head, start):
            return None
        try:
            chunk = from_json(data[start + len(self._head) : end])
        except ValueError:
            return None
        if (piece := (run := self.runs[-1]).add(chunk)) is None:
            return None
        raw = data[start : end + len(self._tail)]
        if run.part == "text":
            return Event(raw, chunk, piece)
        if run.part == "reasoning":
            return Event(raw, chunk, "", piece)
        return Event(raw, chunk, "", "", (CallPiece(run.delta.calls[0].number, "", piece),))

    def _check_rest(self, searched: int) -> bool:
        self.is_unreadable |= bool(_NO_BLANK_LINE.search(self._buffer, searched))
        if not self.is_unreadable:
            return False
        rest, self._buffer = bytes(self._buffer), bytearray()
        return self._listener(Event(rest))

    def fail(self, message: str, status: int = 502) -> None:
        error = {"message": message, "type": "upstream_error", "code": status}
        self.error = self.api.error({"error": error})
        self.status, self.has_broken_off = status, True

    def end_as_loop(self) -> None:
        """The server's own detector has answered with an error, in place of a stream."""
        self._is_cut_loop = self.has_loop_error = True

    def end(self) -> None:
        """The server has closed the connection in good order."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        if not (rest and self._read(rest)):  # the last event may lack its blank line
            self._is_cut_loop |= self.stream.ends_in_equal_tokens
        if not (self.stream.has_ended or self._is_done or self._is_cut_loop or self.error):
            self.fail("The server's stream broke off.")
            self.has_broken_off = False

    def _read(self, raw: bytes) -> bool:
        data = (raw if self._has_lines else b"\n".join(_DATA.findall(raw))).strip()
        try:
            chunk = json.loads(data)
        except (ValueError, RecursionError):
            chunk = None
        if not isinstance(chunk, dict):
            is_done = data == b"[DONE]"
            self._is_done |= is_done
            self._is_cut_loop |= is_done and self.stream.ends_in_equal_tokens
            is_foreign = raw.strip() and (self._has_lines or not EVENT_START.match(raw))
            self.is_unreadable |= bool(is_foreign) or (data[:1] in b"{[" and b'"' in data)
            return self._listener(Event(raw, is_last=is_done)) or is_done
        if raw.startswith(b"error:"):  # older versions of llama.cpp
            chunk = {"error": chunk}
        if first_of(chunk, ("error", "response.error")) or "error" in map(
            chunk.get, ("object", "type")
        ):
            return self._read_error(chunk, raw)
        return self.add(chunk, raw)

    def add(self, chunk: Json, raw: bytes = b"") -> bool:
        """Take a parsed chunk."""
        event = self._event_of(chunk, raw)
        self._head, self._tail = raw[: raw.find(b"{")], b""
        if event.chunk and self.runs[-1].can_grow and self._event_end.search(raw[-4:]):
            self._tail = raw[raw.rfind(b"}") + 1 :]
        self.is_cancelled = self._listener(event)
        return self.is_cancelled

    def _read_error(self, chunk: Json, raw: bytes) -> bool:
        code = (chunk["error"] if isinstance(chunk.get("error"), dict) else chunk).get("code")
        self._is_cut_loop = self.has_loop_error = is_loop_error(json.dumps(chunk))
        if not (self._is_cut_loop or self.error):
            self.error = chunk
            self.status = code if isinstance(code, int) and 400 <= code < 600 else 502
        self._listener(Event(raw, is_last=True))
        return self._is_cut_loop or "type" not in chunk  # in a typed stream, more may follow

    def _event_of(self, chunk: Json, raw: bytes) -> Event:
        stream = self.stream
        try:
            text, reasoning, calls = delta = stream.add(chunk)
            run = Run(chunk, delta, stream.has_ended, stream.closes_text(chunk))
            self.is_unreadable |= not stream.is_lossless
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            self.is_unreadable = True
        if self.is_unreadable:
            return Event(raw)
        self.runs.append(run)
        self._joined = 1
        return Event(raw, chunk, text or "", reasoning or "", calls, run.has_ended, run.closes_text)

    @property
    def cause(self) -> str:
        return error_of(self.error or {}) or str((self.error or {}).get("message"))

    @property
    def is_counted(self) -> bool:
        """Whether the server has told both the prompt's tokens and the new ones."""
        turn = self.stream.streamed_turn()
        return None not in (turn.prompt_tokens, turn.tokens)

    def reply(self, budget: int | None = None) -> Reply:
        """What has come. Where the server has not counted the tokens, they are estimated."""
        turn = self.stream.streamed_turn()
        reply = turn.reply() or Reply(ending=turn.ending, prompt_tokens=turn.prompt_tokens)
        if (tokens := turn.tokens) is None:
            size, pieces = len(reply.whole_text), self.stream.pieces
            guess = pieces if size <= _LONGEST_TOKEN * pieces else size // _USUAL_TOKEN
            tokens = (
                budget if budget and turn.ending is Ending.LENGTH else min(guess, budget or guess)
            )
        ending = self.api.ending_of(reply.ending, bool(budget and tokens >= budget))
        return replace(
            reply, ending=Ending.REPETITION if self._is_cut_loop else ending, tokens=tokens
        )
