"""What a streaming client gets: the server's own events, and after a repair ours."""

import json
from collections import deque
from typing import NamedTuple

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.values import Json

_PARTS = ("reasoning", "text")
_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")


class _HeldEvent(NamedTuple):
    raw: bytes
    ends: dict[str, int]
    """The length of the reasoning and of the text, up to and including this event."""
    has_calls: bool
    waits: bool
    """It is held until the whole attempt has been judged."""


def encode_event(document: Json) -> bytes:
    return b"data: " + json.dumps(document, separators=(",", ":")).encode() + b"\n\n"


class ClientStream:
    """Queues events until their text is released. `take` gives the bytes that are ready."""

    def __init__(self, request: Json, first: Call, hold_calls: bool) -> None:
        self._request, self._first, self._hold_calls = request, first, hold_calls
        self._options = request.get("stream_options") or {}
        self._held: deque[_HeldEvent] = deque()
        self._ready: list[bytes] = []
        self._received, self.sent = dict.fromkeys(_PARTS, 0), dict.fromkeys(_PARTS, 0)
        self._released = {part: TextBuffer() for part in _PARTS}
        self.has_sent_calls = self._has_begun = False

    def take(self) -> bytes:
        ready, self._ready = self._ready, []
        return b"".join(ready)

    def hold(self, event: Event) -> None:
        """Take an event of the first attempt, and send those whose text has been released."""
        self._received = {part: self._received[part] + len(getattr(event, part)) for part in _PARTS}
        has_calls = bool(event.calls)
        waits = event.is_last or bool(self._first.finish_reason) or (has_calls and self._hold_calls)
        self._held.append(_HeldEvent(self._as_asked(event), self._received, has_calls, waits))
        while self._held and not self._held[0].waits:
            if any(self._held[0].ends[part] > len(self._released[part]) for part in _PARTS):
                break
            self._send_held()

    def _as_asked(self, event: Event) -> bytes:
        """The event without the token counts that we asked for and the client did not."""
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
        return encode_event({key: value for key, value in chunk.items() if key not in added})

    def release(self, supervisor: Supervisor, event: Event) -> None:
        """Note what the supervisor lets go. A part is over once a later one has begun."""
        is_over = {"reasoning": bool(event.text or event.calls), "text": bool(event.calls)}
        for part in _PARTS:
            self._released[part].add(supervisor.release(part, is_over[part]))

    def _send_held(self) -> None:
        held = self._held.popleft()
        self._ready.append(held.raw)
        self.sent = dict(held.ends)
        self.has_sent_calls |= held.has_calls
        self._has_begun |= b'"role"' in held.raw

    def flush(self) -> None:
        """Send all that is held, since the first attempt needs no repair."""
        while self._held:
            self._send_held()

    def send_text(self, reasoning: str, text: str) -> None:
        """Send what the client lacks of these, in place of the events that are held."""
        self._send_text(reasoning[self.sent["reasoning"] :], text[self.sent["text"] :])

    def send_released(self) -> None:
        self._send_text(*(self._released[part].since(self.sent[part]) for part in _PARTS))

    def _send_text(self, reasoning: str, text: str) -> None:
        self._held.clear()
        if reasoning:
            self._chunk(dict.fromkeys(self._first.stream.reasoning_names, reasoning))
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
                encode_event(self._identity | {"choices": [], "usage": response["usage"]})
            )
        self._ready.append(b"data: [DONE]\n\n")

    def fail(self, error: Json) -> None:
        self._ready.append(encode_event(error))

    @property
    def _identity(self) -> Json:
        return {
            key: value for key, value in self._first.stream.envelope.items() if key in _IDENTITY
        }

    def _chunk(self, delta: Json, finish_reason: str | None = None, **fields: object) -> None:
        delta = delta if self._has_begun else {"role": "assistant", **delta}
        said = api_of(self._request).write_delta(delta)
        self._has_begun = True
        choice = {"index": 0, **said, "finish_reason": finish_reason}
        self._ready.append(encode_event(self._identity | {"choices": [choice], **fields}))
