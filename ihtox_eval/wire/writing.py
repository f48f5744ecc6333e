"""What an API provides so that the proxy can guard it: further requests, and a reply's events.

The guard words every request in OpenAI's chat form, and `GuardedApi` translates. It writes a
repaired reply as the chunks of a stream, and joins those for a client that does not stream.
"""

import json
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.wire.base import Api, Stream
from ihtox_eval.wire.messages import REASONING
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, first_of, words

MARK = "ihtox"
"""The field that says what the guard did."""
EVENT_STREAM = "text/event-stream"
_CHAT_ONLY = ("messages", "stream_options", "timings_per_token")
_ATTACHED = words("image document input_image input_file input_audio")
_OPAQUE = words("images signature encrypted_content data")
_IN_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class End(NamedTuple):
    """How a reply that the guard has changed ends."""

    is_cut_off: bool
    prompt_tokens: int
    tokens: int
    record: Json
    with_usage: bool


class WritableStream(Stream):
    """It keeps all that its chunks say, and can write the chunks that go on from them.

    Each chunk that a `write_` method yields must be added before the next is taken.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_lossless = True
        """False once a chunk has come whose form in a whole response we do not know."""
        self.has_provider_work = False
        """It holds more than text and then plain calls, such as a search that the server has run,
        or signed reasoning between calls. Its calls could not be written anew without loss."""

    @property
    @abstractmethod
    def raw_calls(self) -> list[Json]:
        """Each tool call in the API's own form, for its id."""

    @property
    def is_signed(self) -> bool:
        """Whether the server has signed or encrypted the reasoning, which must then stay as is."""
        return False

    def closes_text(self, chunk: Json) -> bool:
        """Whether a chunk that has been added ends a block of text."""
        return False

    def streamed_turn(self) -> Turn:
        """The reply as its pieces add up, which is how a client has seen it."""
        return self.turn()

    @abstractmethod
    def response(self) -> Json:
        """What the server would have answered without streaming."""

    @abstractmethod
    def write_text(self, part: str, text: str, source: Self) -> Iterator[Json]:
        """More "text" or "reasoning". `source` is the server's stream that it came from."""

    @abstractmethod
    def write_call(self, call: ToolCall, raw: Json, source: Self) -> Iterator[Json]:
        """Nothing, if its arguments are cut off and this API can only hold whole ones."""

    @abstractmethod
    def write_end(self, end: End, source: Self) -> Iterator[Json]: ...


class GuardedApi(Api):
    stream: ClassVar[type[WritableStream]]
    routes: ClassVar[tuple[str, ...]]
    input_field: ClassVar[str] = "messages"
    stream_type: ClassVar[str] = EVENT_STREAM
    last_event: ClassVar[bytes] = b""

    @abstractmethod
    def as_chat(self, request: Json) -> Json:
        """The request under the chat API's names, for the guard to read. It is never sent."""

    def why_unguarded(self, request: Json) -> str | None:
        """A field of this API's own that keeps a request from being guarded."""
        return None

    def from_chat(self, request: Json, chat: Json) -> Json:
        """`request`, with the changes that `chat` makes to `as_chat(request)`."""
        before = self.as_chat(request)
        changed = {k: v for k, v in chat.items() if k not in _CHAT_ONLY and before.get(k) != v}
        body = request | {k: changed.pop(k) for k in ("model", "stream") if k in changed}
        if "response_format" in before and "response_format" not in chat:
            body = self._without_format(body)
        if added := chat["messages"][len(before["messages"]) :]:
            own = [item for message in added for item in self._messages_for(message)]
            body[self.input_field] = [*self._messages_in(request), *own]
        return self._with_settings(body, changed)

    def _messages_in(self, request: Json) -> list[Json]:
        return list(request[self.input_field])

    def _messages_for(self, message: Json) -> list[Json]:
        if message["role"] != "assistant":
            return [message]
        return self._prefill(first_of(message, REASONING) or "", message["content"])

    def _prefill(self, reasoning: str, text: str) -> list[Json]:
        raise NotImplementedError

    def _without_format(self, request: Json) -> Json:
        raise NotImplementedError

    def _with_settings(self, request: Json, settings: Json) -> Json:
        raise NotImplementedError

    def ending_of(self, reported: Ending, has_used_budget: bool) -> Ending:
        return reported

    def encode(self, chunk: Json, position: int | None = None) -> bytes:
        """The event for a chunk, which is at `position` in the client's stream."""
        return b"event: %s\ndata: %s\n\n" % (chunk["type"].encode(), compact(chunk))

    def error(self, error: Json) -> Json:
        """A body or a chunk, from one in OpenAI's form: `message`, `type` and `code` in `error`."""
        return {"type": "error"} | error

    def marked(self, last: Json, record: Json) -> Json:
        """The chunk that ends a reply, with the guard's record."""
        return last | {MARK: record}

    def partial(self, response: Json) -> Json:
        """What an error shows of a stuck reply."""
        return {key: value for key, value in response.items() if key not in (MARK, "usage")}


def compact(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def picked(source: Json, names: str) -> Json:
    return {name: source[name] for name in words(names) if source.get(name) is not None}


def without(source: Json, *names: str) -> Json:
    return {key: value for key, value in source.items() if key not in names}


def arguments_of(call: ToolCall) -> Json | None:
    """None unless they are a whole object."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def readable(messages: Any) -> Any:
    """Messages or blocks without their encoded data, whose digits would pass for counts."""
    if isinstance(messages, list):
        return [readable(message) for message in messages]
    if not isinstance(messages, dict):
        return messages
    if messages.get("type") in _ATTACHED:
        return _attachment(messages)
    inner = {key: readable(messages[key]) for key in ("content", "output") if key in messages}
    if images := messages.get("images"):  # Ollama's
        inner["content"] = [messages.get("content") or "", _attachment(images)]
    return without(messages, *_OPAQUE) | inner


def _attachment(data: object) -> Json:
    """Two screenshots still differ. The digest is in letters, so that it is not taken for an id."""
    return {"type": "file", "file": str(abs(hash(str(data)))).translate(_IN_LETTERS)}
