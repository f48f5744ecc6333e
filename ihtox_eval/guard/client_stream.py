"""What a streaming client gets: the server's own events, and after a repair ours."""

from collections import deque

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.rewriting import PARTS, Rewriting
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import End, WritableStream


class ClientStream:
    """Queues events until their text is released. `take` gives the bytes that are ready."""

    def __init__(self, request: Json, first: Call) -> None:
        self._first, self._api = first, first.api
        self.wants_usage = bool((request.get("stream_options") or {}).get("include_usage"))
        added = {"usage": "stream_options", "timings": "timings_per_token"}
        self._added = [k for k, name in added.items() if first.body.get(name) != request.get(name)]
        self._held: deque[Event] = deque()
        self._ready: list[bytes] = []
        self._text = self._reasoning = ""  # released by the supervisor, and not yet sent
        self.sent_text = self.sent_reasoning = self.sent_calls = 0
        self._is_reasoning = True  # or some of the reasoning may still be held
        self._cleared = 0  # so many calls may be sent
        self._chunks = 0  # that have been sent
        self._rewriting: Rewriting | None = None

    @property
    def sent(self) -> tuple[int, int, int]:
        return self.sent_reasoning, self.sent_text, self.sent_calls

    def take(self) -> bytes:
        ready, self._ready = self._ready, []
        return b"".join(ready)

    def release(self, supervisor: Supervisor, event: Event) -> None:
        """Note what the supervisor lets go. A part is over once a later one has begun."""
        is_calling = bool(event.calls)
        if event.reasoning or self._is_reasoning:
            self._is_reasoning = not (is_calling or event.text)
            self._reasoning += supervisor.release("reasoning", not self._is_reasoning)
        if event.text or is_calling:
            self._text += supervisor.release("text", is_calling)

    def hold(self, event: Event, cleared_calls: int) -> None:
        """Take an event of the first attempt, and send those that no repair could take back."""
        if self._added and event.chunk:
            self._drop_added_counts(event, event.chunk)
        self._cleared = max(self._cleared, cleared_calls)
        held = self._held
        held.append(event)
        while held:
            next_one = held[0]
            if len(next_one.text) > len(self._text) or len(next_one.reasoning) > len(
                self._reasoning
            ):
                break
            if next_one.is_last or (next_one.closes_text and (event.closes_text or event.is_last)):
                break  # until the whole attempt has been judged
            if next_one.calls and max(call.number for call in next_one.calls) >= self._cleared:
                break
            self._send(held.popleft())

    def _drop_added_counts(self, event: Event, chunk: Json) -> None:
        """Take out the token counts that we asked for and the client did not."""
        if "usage" in self._added and chunk.get("usage") and not chunk.get("choices"):
            event.raw = event.raw if self.wants_usage else b""
            return
        for key in self._added:
            if key not in chunk or (key == "timings" and event.is_last):
                continue
            raw, at = event.raw, event.raw.rfind(b',"%s":' % key.encode())
            is_at_end = at > 0 and next(reversed(chunk)) == key
            del chunk[key]
            event.raw = raw[:at] + raw[raw.rfind(b"}") :] if is_at_end else self._api.encode(chunk)

    def _send(self, event: Event) -> None:
        self._ready.append(event.raw)
        self._chunks += event.chunk is not None
        if event.text:
            self._text = self._text[len(event.text) :]
            self.sent_text += len(event.text)
        if event.reasoning:
            self._reasoning = self._reasoning[len(event.reasoning) :]
            self.sent_reasoning += len(event.reasoning)
        for call in event.calls:
            self.sent_calls = max(self.sent_calls, call.number + 1)

    def flush(self, record: Json | None = None) -> None:
        """Send all that is held, since the first attempt stands. Its ending gets any `record`."""
        while self._held:
            if record and (event := self._held[0]).is_last and event.chunk:
                event.raw, record = self._api.encode(self._api.marked(event.chunk, record)), None
            self._send(self._held.popleft())

    def drop_released(self) -> None:
        """The reply goes on from what has been sent."""
        self._text = self._reasoning = ""

    def send_released(self, source: WritableStream) -> None:
        """In place of the events that are held."""
        self.send_text(self._reasoning, self._text, source)

    def send_text(self, reasoning: str, text: str, source: WritableStream) -> None:
        if reasoning or text:
            self._rewritten.add_text(dict(zip(PARTS, (reasoning, text), strict=True)), source)
            self.sent_reasoning += len(reasoning)
            self.sent_text += len(text)
            self.drop_released()
            self._send_rewritten()

    def finish(self, reply: Reply, raw_calls: list[Json], end: End, source: WritableStream) -> None:
        self._rewritten.finish(reply, raw_calls, end, source)
        self._send_rewritten()
        self._ready.append(self._api.last_event)

    def fail(self, error: Json) -> None:
        self._ready.append(self._api.encode(error, self._chunks))

    @property
    def _rewritten(self) -> Rewriting:
        if not self._rewriting:
            self._rewriting = Rewriting(self._first, self._chunks)
        return self._rewriting

    def _send_rewritten(self) -> None:
        self._held.clear()
        for chunk in self._rewritten.chunks:
            self._ready.append(self._api.encode(chunk, self._chunks))
            self._chunks += 1
        self._rewritten.chunks.clear()
