"""What the file of each API provides, and the one joiner of streams that they all build on."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, as_text

EQUAL_TOKENS = 30
"""After so many equal tokens, older versions of Ollama end a reply with no finish reason."""


class CallPiece(NamedTuple):
    number: int
    """The call's position in the reply."""
    name: str
    arguments: str


class Delta(NamedTuple):
    """What one chunk adds to a reply."""

    text: str | None = None
    reasoning: str | None = None
    calls: Sequence[CallPiece] = ()


@dataclass
class _PartialCall:
    id: object = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: object, arguments: str) -> bool:
        """Whether a piece with a name starts another call. Some servers put all at index 0."""
        if not (call_id != self.id if call_id else arguments.startswith("{")):
            return False
        # Others give every piece of one call a new id, so this call must also be complete.
        so_far = "".join(self.arguments)
        try:
            return bool(call_id and not so_far) or json.loads(so_far) is not None
        except ValueError:
            return False


class Stream(ABC):
    """Joins the chunks of one reply. An API only says what is in a chunk, in `_read`."""

    def __init__(self) -> None:
        self.metadata = Turn()
        """The ending, the error and the token counts, as far as they have come."""
        self.has_ended = False
        self.is_closed = False
        """Nothing more can come. Token counts may still follow a reply that has only ended."""
        self.pieces = 0
        """The chunks that added something."""
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._calls: list[_PartialCall] = []
        self._numbers: dict[object, int] = {}  # of the latest call with each index or id
        self._last_piece, self._equal_pieces = "", 0

    @abstractmethod
    def _read(self, chunk: Json) -> Delta:
        """Also updates `metadata` and `has_ended`, and gives tool calls to `_add_call`."""

    def add(self, chunk: Json) -> Delta:
        text, reasoning, calls = delta = self._read(chunk)
        if not (isinstance(text, str | None) and isinstance(reasoning, str | None)):
            raise TypeError("a chunk whose text is no string")
        if text is not None:
            self._texts.append(text)
        if reasoning is not None:
            self._thoughts.append(reasoning)
        if piece := text or reasoning:
            self._count_equal(piece.strip())
        self.pieces += bool(piece or calls)
        return delta

    def add_joined(self, chunk: Json, pieces: Sequence[str]) -> None:
        """One chunk in place of several that differed only in these pieces."""
        before = self._last_piece, self._equal_pieces
        if not self.add(chunk).calls:
            self._last_piece, self._equal_pieces = before
            for piece in pieces[-EQUAL_TOKENS:]:
                self._count_equal(piece.strip())
        self.pieces += len(pieces) - 1

    def _count_equal(self, piece: str) -> None:
        self._equal_pieces = self._equal_pieces + 1 if piece == self._last_piece else 1
        self._last_piece = piece

    def _add_call(self, index: object, call_id: object, name: object, given: object) -> CallPiece:
        """A piece without an index or an id belongs to the latest call."""
        name, arguments = as_text(name), as_text(given)
        key = call_id or next(reversed(self._numbers), 0) if index is None else index
        known = self._calls[self._numbers[key]] if key in self._numbers else None
        if not known or (name and known.is_followed_by(call_id, arguments)):
            self._numbers[key] = len(self._calls)
            self._calls.append(known := _PartialCall())
        known.id, known.name = call_id or known.id, known.name or name
        known.arguments.append(arguments)
        return CallPiece(self._numbers[key], name, arguments)

    def _delta_of(self, piece: Turn) -> Delta:
        """For a chunk in the form of a message, whose tool calls are whole."""
        calls = [
            self._add_call(("whole", len(self._calls)), call_id, call.name, call.arguments)
            for call_id, call in piece.calls
        ]
        return Delta(_joined(piece.texts), _joined(piece.thoughts), calls)

    def starts_another(self, chunk: Json) -> bool:
        """Whether a chunk in a log belongs to a later reply with the same id, or with none."""
        return self.has_ended

    @property
    def ends_in_equal_tokens(self) -> bool:
        return not self.has_ended and self._equal_pieces >= EQUAL_TOKENS

    def close(self, error: str | None = "the stream breaks off") -> None:
        """Nothing more will come. If the reply has not ended, it has failed with `error`."""
        if not (self.has_ended or self.metadata.error):
            if self.ends_in_equal_tokens:
                self.metadata.ending = Ending.REPETITION
            else:
                self.metadata.error = error
        self.has_ended = self.is_closed = True

    def turn(self) -> Turn:
        """The reply so far."""
        calls = [(call.id, ToolCall(call.name, "".join(call.arguments))) for call in self._calls]
        texts, thoughts = (["".join(p)] if p else [] for p in (self._texts, self._thoughts))
        return replace(self.metadata, texts=texts, thoughts=thoughts, calls=calls)


def _joined(pieces: list[str]) -> str | None:
    return "".join(pieces) if pieces else None


class StreamKey(NamedTuple):
    """Tells apart the replies of a log, whose chunks may be interleaved."""

    api: str
    id: str = ""
    choice: object = 0


Streams = dict[StreamKey, Stream]
Chunks = list[tuple[StreamKey, Json]]


def is_open(streams: Streams, key: StreamKey) -> bool:
    return key in streams and not streams[key].has_ended


class Api(ABC):
    """A log does not say which API a record is from, so each is asked in turn."""

    stream: ClassVar[type[Stream]]
    output_field: ClassVar[str]
    """Where a response keeps the reply."""
    unreplayable: ClassVar[tuple[str, ...]] = ()
    """Fields of a request that change the reply, and have no place in a chat request."""
    decoding: ClassVar[tuple[str, ...]] = ()
    """Its names for decoding settings, which a replay does not use."""

    @abstractmethod
    def read_response(self, body: Json) -> list[Turn] | None:
        """A turn for each choice. None if the body is not from this API."""

    @abstractmethod
    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        """The chunk that a log's record holds for each reply. None if it is no chunk of this API.

        `is_event` is true for a server-sent event. `streams` are the log's, the latest last.
        """

    def to_chat(self, request: Json) -> Json:
        """The request, with the fields that are this API's own in OpenAI's chat form."""
        return request
