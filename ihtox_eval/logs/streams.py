"""Joining the pieces of streamed replies. Those of several may be interleaved, if they have ids."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ihtox_eval.logs.fields import Json, first_of
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.apis import GEMINI_FINISH, read_body
from ihtox_eval.wire.messages import Turn, as_text, error_of, read_turn

DONE: Json = {"object": "[DONE]"}
"""Stands for the last event of OpenAI's streams, which is no JSON."""

_MAX_OPEN = 2000
_MAX_ENDED = 100  # kept a while, since the token counts come after the finish reason
_ANTHROPIC = {
    *("message_start", "message_delta", "message_stop", "ping"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
}
_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")
# Ollama's last piece is empty or nearly so. A long one is the next reply, after one that broke off.
_MAX_LAST_PIECE = 200
_OLLAMA_PIECE = {"done", "response", "thinking", "message"}

Key = tuple[str, str, object]
"""A provider, a reply's id and the index of the choice."""


@dataclass
class Stream:
    """One reply, from the line and the record where it starts."""

    line: int
    first: Json
    turn: Turn = field(default_factory=Turn)
    names: dict[object, str] = field(default_factory=dict)
    arguments: dict[object, list[str]] = field(default_factory=lambda: defaultdict(list))
    items: set[object] = field(default_factory=set)

    def add(self, piece: Turn) -> None:
        """Add a piece whose tool calls are whole."""
        self.turn.texts += piece.texts
        self.turn.thoughts += piece.thoughts
        self.turn.calls += piece.calls

    def add_call(self, index: object, name: str | None, arguments: object) -> None:
        """Add a piece of a tool call."""
        self.names[index] = self.names.get(index) or name or ""
        self.arguments[index].append(as_text(arguments))

    def joined(self) -> Turn:
        """The reply so far."""
        turn = self.turn
        calls = [(i, ToolCall(name, "".join(self.arguments[i]))) for i, name in self.names.items()]
        texts, thoughts = (["".join(part)] if part else [] for part in (turn.texts, turn.thoughts))
        return replace(turn, texts=texts, thoughts=thoughts, calls=turn.calls + calls)


class Streams:
    """The replies of one file that are still arriving."""

    def __init__(self) -> None:
        self._open: dict[Key, Stream] = {}
        self._ended: dict[Key, Stream] = {}
        self._done: list[Stream] = []
        self._gemini_id = ""

    def feed(self, line: int, record: Json, is_event: bool) -> bool:
        """Take `record` if it is a piece of a reply. `is_event`: it is a server-sent event."""
        kind, choices = record.get("type"), record.get("choices")
        if record is DONE:
            # Without a finish reason, the latest reply is the one that this ends.
            unfinished = [] if self._ended else self._take(self._latest("openai"))
            for stream in unfinished:
                stream.turn.end_unfinished()
            self._done += [*self._ended.values(), *unfinished]
            self._ended.clear()
        elif isinstance(choices, list) and self._is_chunk(record, choices, is_event):
            self._openai(line, record, choices)
        elif isinstance(kind, str) and kind in _ANTHROPIC:
            self._anthropic(line, record, kind)
        elif isinstance(kind, str) and kind.startswith("response."):
            self._responses(line, record, kind)
        elif isinstance(record.get("candidates"), list) or "usageMetadata" in record:
            return self._gemini(line, record)
        elif isinstance(record.get("done"), bool) and _is_ollama(record):
            return self._ollama(line, record)
        elif is_event and isinstance(record.get("stop"), bool):  # llama.cpp's /completion
            return self._ollama(line, {**record, "model": None, "done": record["stop"]})
        elif self._open and (is_event or kind == "error" or record.keys() == {"error"}):
            if not (cause := error_of(record) or (kind == "error" and record.get("message"))):
                return False
            key = next(reversed(self._open))
            self._open[key].turn.error = str(cause)
            if key[0] != "responses":  # which goes on to say so again, in response.failed
                self._fail(key)
        else:
            return False
        return True

    def finished(self, at_end: bool = False) -> Iterator[Stream]:
        """The replies that can get no more pieces. One that never ended has failed."""
        while len(self._ended) > (0 if at_end else _MAX_ENDED):
            self._done.append(self._ended.pop(next(iter(self._ended))))
        while len(self._open) > (0 if at_end else _MAX_OPEN):
            self._fail(next(iter(self._open)))
        done, self._done = self._done, []
        return iter(done)

    def _stream(self, key: Key, line: int, record: Json) -> Stream:
        if key in self._ended:
            self._done.append(self._ended.pop(key))
        # Put last, so that the order is that of the latest pieces.
        self._open[key] = stream = self._open.pop(key, None) or Stream(line, record)
        return stream

    def _latest(self, provider: str) -> Key | None:
        return next((key for key in reversed(self._open) if key[0] == provider), None)

    def _take(self, key: Key | None) -> list[Stream]:
        return [self._open.pop(key)] if key in self._open else []

    def _fail(self, key: Key) -> None:
        for stream in self._take(key):
            if not (stream.turn.error or stream.turn.end_unfinished()):
                stream.turn.error = "the stream breaks off"
            self._done.append(stream)

    def _is_chunk(self, record: Json, choices: list[Any], is_event: bool) -> bool:
        if record.get("object") == "chat.completion.chunk":
            return True
        name = str(record.get("id"))
        if not choices:  # the token counts, after the last piece
            is_azures_first = "prompt_filter_results" in record
            return is_event or is_azures_first or ("openai", name, 0) in self._ended
        first = choices[0] if isinstance(choices[0], dict) else {}
        if record.get("object") == "text_completion" and record.get("id"):
            # The older endpoint's pieces look like whole replies, but for their ending.
            is_open = ("openai", name, first.get("index") or 0) in self._open
            is_event |= is_open or (
                first.get("finish_reason", "") is None and not record.get("usage")
            )
        return first.get("delta") is not None or (is_event and "message" not in first)

    def _openai(self, line: int, record: Json, choices: list[Json]) -> None:
        name = str(record.get("id"))
        for choice in choices:
            key, delta = ("openai", name, choice.get("index") or 0), choice.get("delta") or {}
            said = {"content": choice.get("text"), **delta}
            calls = [*(said.pop("tool_calls", None) or ()), said.pop("function_call", None)]
            piece = read_turn(said, "assistant")
            if key in self._ended and not any([*piece.texts, *piece.thoughts, *calls]):
                continue
            stream = self._stream(key, line, record)
            stream.add(piece)
            for call in filter(None, calls):
                function = call.get("function") or call
                index = call.get("index", call.get("id"))
                stream.add_call(index, function.get("name"), function.get("arguments"))
            stream.turn.error = stream.turn.error or error_of(record)
            if choice.get("finish_reason"):
                stream.turn.describe(choice)
                self._ended[key] = self._open.pop(key)
        if record.get("usage"):
            # The counts are those of all choices, so they say nothing of one among several.
            first, second = (self._ended.get(("openai", name, index)) for index in (0, 1))
            if first:
                first.turn.describe(record)
                first.turn.tokens = None if second else first.turn.tokens

    def _anthropic(self, line: int, record: Json, kind: str) -> None:
        key = ("anthropic", "", 0)  # only the first event has the id
        if kind == "message_start":
            self._fail(key)
            turn = self._stream(key, line, record).turn.describe(record["message"])
            turn.tokens = None
        elif kind == "message_stop":
            self._done += [self._ended.pop(key)] if key in self._ended else self._take(key)
        elif kind == "message_delta":
            self._stream(key, line, record).turn.describe(record["delta"]).describe(record)
            if record["delta"].get("stop_reason"):
                self._ended[key] = self._open.pop(key)
        elif kind in ("content_block_start", "content_block_delta"):
            stream, block = self._stream(key, line, record), record.get("delta")
            block = block or record["content_block"]
            if "name" in block or "partial_json" in block:
                stream.add_call(record.get("index"), block.get("name"), block.get("partial_json"))
            elif "thinking" in block:
                stream.turn.thoughts.append(block["thinking"])
            elif "text" in block:
                stream.turn.texts.append(block["text"])

    def _responses(self, line: int, record: Json, kind: str) -> None:
        key: Key | None
        if isinstance(body := record.get("response"), dict):
            stream = self._stream(key := ("responses", str(body.get("id")), 0), line, record)
            if kind in _RESPONSE_ENDS:
                status = {"status": kind.removeprefix("response."), **body, "object": "response"}
                whole = (read_body(status) or ("", [Turn()]))[1][0]
                if not body.get("output"):  # some servers leave out what they have streamed
                    sent = stream.joined()
                    whole.texts, whole.thoughts, whole.calls = sent.texts, sent.thoughts, sent.calls
                del self._open[key]
                self._done.append(Stream(stream.line, stream.first, whole))
            return
        item = first_of(record, ("item_id", "item.id"))
        key = next((key for key in reversed(self._open) if item in self._open[key].items), None)
        stream = self._stream(
            key or self._latest("responses") or ("responses", "", 0), line, record
        )
        stream.items.add(item)
        if kind == "response.output_item.added" and (name := first_of(record, ("item.name",))):
            stream.add_call(item, name, "")
        elif kind.endswith(("arguments.delta", "input.delta")):
            stream.add_call(item, None, record["delta"])
        elif kind.endswith(("text.delta", "refusal.delta")):
            part = stream.turn.thoughts if "reasoning" in kind else stream.turn.texts
            part.append(record["delta"])

    def _gemini(self, line: int, record: Json) -> bool:
        name = str(first_of(record, ("responseId", "response_id")))
        if not (candidates := record.get("candidates")):  # the token counts alone
            return ("gemini", name, 0) in self._open or name == self._gemini_id != "None"
        if not all(isinstance(candidate, dict) for candidate in candidates):
            return False
        self._gemini_id = name
        keys = [("gemini", name, c.get("index") or n) for n, c in enumerate(candidates)]
        ends = [first_of(c, GEMINI_FINISH) for c in candidates]
        found = read_body(record)
        if found is None or (all(ends) and self._open.keys().isdisjoint(keys)):
            return False  # a whole reply
        for key, piece, end in zip(keys, found[1], ends, strict=True):
            stream = self._stream(key, line, record)
            stream.add(piece)
            stream.turn.ending, stream.turn.error = piece.ending, piece.error
            stream.turn.prompt_tokens, stream.turn.tokens = piece.prompt_tokens, piece.tokens
            self._done += self._take(key if end else None)
        return True

    def _ollama(self, line: int, record: Json) -> bool:
        name = first_of(record, ("id", "request_id", "id_slot"))
        key = ("ollama", str(record.get("model")), str(name))
        if record.get("done_reason") in ("load", "unload"):
            return True
        said = record.get("message") or {"content": record.get("response"), **record}
        piece = read_turn(said, "assistant")
        if record["done"] and (
            key not in self._open or len("".join(piece.texts)) > _MAX_LAST_PIECE
        ):
            self._fail(key)
            return False  # a whole reply
        stream = self._stream(key, line, record)
        stream.add(piece)
        if record["done"]:
            stream.turn.describe(record)
            self._done += self._take(key)
        return True


def _is_ollama(record: Json) -> bool:
    """An environment's steps have a `done` too, beside whole replies."""
    if record["done"] or "created_at" in record or record.keys() <= _OLLAMA_PIECE:
        return True
    return "model" in record and "reward" not in record
