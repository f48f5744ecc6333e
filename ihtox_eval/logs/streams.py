"""Sorting the chunks in a log into their replies. Those with ids may be interleaved."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ihtox_eval.wire.apis import APIS
from ihtox_eval.wire.base import Api, Stream, StreamKey
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, error_of

DONE: Json = {"object": "[DONE]"}
"""Stands for the last event of OpenAI's streams, which is no JSON."""

_MAX_OPEN = 2000
_MAX_ENDED = 100  # kept a while, since the token counts come after the finish reason


@dataclass
class Start:
    """The line and the record with which a reply starts."""

    line: int
    record: Json
    has_siblings: bool = False
    """It is one of several choices, whose tokens the server counts together."""


class LoggedStreams:
    """The replies of one file that are still arriving."""

    def __init__(self) -> None:
        self._streams: dict[StreamKey, Stream] = {}  # in the order of their latest chunks
        self._starts: dict[StreamKey, Start] = {}
        self._ended: dict[StreamKey, None] = {}
        self._finished: deque[tuple[Start, Turn]] = deque()

    def feed(self, line: int, record: Json, is_event: bool) -> bool:
        """Take `record` if it is a chunk of a reply. `is_event`: it is a server-sent event."""
        if record is DONE:
            # Without a finish reason, the latest reply is the one that this ends.
            latest = [key for key in [self._latest_open()] if key and key.api == "openai"]
            for key in list(self._ended) or latest:
                self._finish(key, error=None)
            return True
        for api in APIS:
            if (chunks := api.chunks_in(record, is_event, self._streams)) is not None:
                for key, chunk in chunks:
                    self._add(api, key, chunk, Start(line, record))
                return True
        is_error = record.get("type") == "error"
        if (is_event or is_error or record.keys() == {"error"}) and (
            open_key := self._latest_open()
        ):
            if cause := error_of(record) or (is_error and record.get("message")):
                self._streams[open_key].metadata.error = str(cause)
                self._finish(open_key)
            return bool(cause)
        return False

    @property
    def has_finished(self) -> bool:
        """False only if `finished` would give nothing."""
        return bool(self._finished or self._ended) or len(self._streams) > _MAX_OPEN

    def finished(self, at_end: bool = False) -> Iterator[tuple[Start, Turn]]:
        """The replies that can get no more chunks. One that never ended has failed."""
        while len(self._ended) > (0 if at_end else _MAX_ENDED):
            self._finish(next(iter(self._ended)))
        while len(self._streams) - len(self._ended) > (0 if at_end else _MAX_OPEN):
            self._finish(next(iter(self._streams)))
        while self._finished:
            yield self._finished.popleft()

    def _latest_open(self) -> StreamKey | None:
        return next((k for k, s in reversed(self._streams.items()) if not s.has_ended), None)

    def _add(self, api: Api, key: StreamKey, chunk: Json, start: Start) -> None:
        if key in self._streams and self._streams[key].starts_another(chunk):
            self._finish(key)
        if key not in self._streams:
            self._starts[key] = start
            if key.choice or key._replace(choice=1) in self._starts:
                start.has_siblings = True
                self._starts.get(key._replace(choice=0), start).has_siblings = True
        self._streams[key] = stream = self._streams.pop(key, None) or api.stream()
        stream.add(chunk)
        if stream.is_closed:
            self._finish(key)
        elif stream.has_ended:
            self._ended[key] = None

    def _finish(self, key: StreamKey, error: str | None = "the stream breaks off") -> None:
        stream, start = self._streams.pop(key), self._starts.pop(key)
        self._ended.pop(key, None)
        stream.close(error)
        turn = stream.turn()
        turn.tokens = None if start.has_siblings else turn.tokens
        self._finished.append((start, turn))
