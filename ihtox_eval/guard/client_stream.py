"""What a streaming client gets: the server's own events, and after a repair ours."""

import json
from collections import deque
from typing import NamedTuple

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.joining import Json
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.buffer import TextBuffer

_PARTS = ("reasoning", "text")
_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")


class _Held(NamedTuple):
    raw: bytes
    ends: dict[str, int]
    """The length of each part with this event."""
    has_calls: bool
    waits: bool
    """For the verdict on the whole attempt."""


def encoded(document: Json) -> bytes:
    return b"data: " + json.dumps(document, separators=(",", ":")).encode() + b"\n\n"


class Outbox:
    def __init__(self, request: Json, first: Call, hold_calls: bool) -> None:
        self._request, self._first, self._hold_calls = request, first, hold_calls
        self._options = request.get("stream_options") or {}
        self._held: deque[_Held] = deque()
        self._ready: list[bytes] = []
        self._heard, self.sent = dict.fromkeys(_PARTS, 0), dict.fromkeys(_PARTS, 0)
        self._free = {part: TextBuffer() for part in _PARTS}
        self.has_sent_calls = self._has_begun = False

    def take(self) -> bytes:
        ready, self._ready = self._ready, []
        return b"".join(ready)

    def hold(self, event: Event) -> None:
        """Take an event of the first attempt, and send those whose text has been released."""
        self._heard = {part: self._heard[part] + len(getattr(event, part)) for part in _PARTS}
        has_calls = bool(event.calls)
        waits = event.is_last or bool(self._first.finish_reason) or (has_calls and self._hold_calls)
        self._held.append(_Held(self._as_asked(event), self._heard, has_calls, waits))
        while self._held and not self._held[0].waits:
            if any(self._held[0].ends[part] > len(self._free[part]) for part in _PARTS):
                break
            self._send_held()

    def _as_asked(self, event: Event) -> bytes:
        """Without the counts that only we asked for."""
        chunk, ours = event.chunk, self._first.body
        added = set()
        if (ours.get("stream_options") or {}) != self._options:
            if chunk.get("usage") and not chunk.get("choices"):
                return event.raw if self._options.get("include_usage") else b""
            added.add("usage")
        is_midway = not self._first.finish_reason
        if is_midway and ours.get("timings_per_token") != self._request.get("timings_per_token"):
            added.add("timings")
        if added.isdisjoint(chunk):
            return event.raw
        return encoded({key: value for key, value in chunk.items() if key not in added})

    def release(self, supervisor: Supervisor, event: Event) -> None:
        """Note what the supervisor lets go. A part is over once a later one has begun."""
        is_over = {"reasoning": bool(event.text or event.calls), "text": bool(event.calls)}
        for part in _PARTS:
            self._free[part].add(supervisor.release(part, is_over[part]))

    def _send_held(self) -> None:
        held = self._held.popleft()
        self._ready.append(held.raw)
        self.sent = dict(held.ends)
        self.has_sent_calls |= held.has_calls
        self._has_begun |= b'"role"' in held.raw

    def flush(self) -> None:
        """The first attempt stands as it is."""
        while self._held:
            self._send_held()

    def say(self, reasoning: str, text: str) -> None:
        """Send what the client lacks of these, in place of the events that are held."""
        self._say(reasoning[self.sent["reasoning"] :], text[self.sent["text"] :])

    def say_released(self) -> None:
        self._say(*(self._free[part].since(self.sent[part]) for part in _PARTS))

    def _say(self, reasoning: str, text: str) -> None:
        self._held.clear()
        if reasoning:
            self._chunk(dict.fromkeys(self._first.joined.reasoning_names, reasoning))
        if text:
            self._chunk({"content": text})
        self.sent["reasoning"] += len(reasoning)
        self.sent["text"] += len(text)

    def finish(self, response: Json) -> None:
        """End a repaired stream as its whole `response` ends."""
        choice = response["choices"][0]
        calls = choice.get("message", {}).get("tool_calls")
        if calls and not self.has_sent_calls:
            self._chunk({"tool_calls": [{"index": i, **call} for i, call in enumerate(calls)]})
        self._chunk({}, choice["finish_reason"], ihtox=response["ihtox"])
        if self._options.get("include_usage"):
            self._ready.append(
                encoded(self._identity | {"choices": [], "usage": response["usage"]})
            )
        self._ready.append(b"data: [DONE]\n\n")

    def fail(self, error: Json) -> None:
        self._ready.append(encoded(error))

    @property
    def _identity(self) -> Json:
        return {
            key: value for key, value in self._first.joined.envelope.items() if key in _IDENTITY
        }

    def _chunk(self, delta: Json, finish_reason: str | None = None, **fields: object) -> None:
        said: Json = {"delta": delta if self._has_begun else {"role": "assistant", **delta}}
        if "messages" not in self._request:
            said = {"text": delta.get("content", "")}
        self._has_begun = True
        choice = {"index": 0, **said, "finish_reason": finish_reason}
        self._ready.append(encoded(self._identity | {"choices": [choice], **fields}))
