"""Anthropic's /v1/messages."""

from ihtox_eval.wire.base import Api, Chunks, Delta, Stream, StreamKey, Streams
from ihtox_eval.wire.messages import read_turn, role_of
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, as_count, first_of, words

_CONTENT_EVENTS = words("content_block_start content_block_delta")
_OTHER_EVENTS = words("message_stop content_block_stop ping")
_PROMPT_TOKENS = words("input_tokens cache_read_input_tokens cache_creation_input_tokens")


def _count_prompt(turn: Turn, usage: object) -> Turn:
    """`input_tokens` leaves out the part of the prompt that went through the cache."""
    if isinstance(usage, dict):
        total = sum(as_count(usage.get(name)) or 0 for name in _PROMPT_TOKENS)
        turn.prompt_tokens = total or turn.prompt_tokens
    return turn


class AnthropicStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}

    def _read(self, chunk: Json) -> Delta:
        kind = chunk["type"]
        if kind in _CONTENT_EVENTS:
            block = chunk.get("delta") or chunk["content_block"]
            if "name" in block or "partial_json" in block:
                piece = block.get("id"), block.get("name"), block.get("partial_json")
                return Delta(calls=[self._add_call(chunk.get("index"), *piece)])
            return Delta(block.get("text"), block.get("thinking"))
        if kind == "message_start":  # its count of new tokens is only that of the first
            self._usage = dict(chunk["message"].get("usage") or {})
        elif kind == "message_delta":
            self._usage |= {k: v for k, v in (chunk.get("usage") or {}).items() if v is not None}
            self.metadata.read_metadata(chunk["delta"]).read_metadata(chunk)
            self.has_ended |= bool(chunk["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self.has_ended = self.is_closed = True
        return Delta()

    def starts_another(self, chunk: Json) -> bool:
        kind = chunk["type"]
        return kind == "message_start" or (self.has_ended and kind in _CONTENT_EVENTS)

    def turn(self) -> Turn:
        return _count_prompt(super().turn(), self._usage)


class Anthropic(Api):
    stream, output_field = AnthropicStream, "content"
    unreplayable = ("mcp_servers",)
    decoding = ("thinking",)

    def read_response(self, body: Json) -> list[Turn] | None:
        if body.get("type") != "message" or role_of(body) != "assistant":
            return None
        return [_count_prompt(read_turn(body), body.get("usage"))]

    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        kind, key = record.get("type"), StreamKey("anthropic")  # only the first event has the id
        if kind in _OTHER_EVENTS:
            return [(key, record)] if key in streams else []
        is_own = kind in _CONTENT_EVENTS or kind in ("message_start", "message_delta")
        return [(key, record)] if is_own else None

    def to_chat(self, request: Json) -> Json:
        given = first_of(request, ("output_config.format",))
        return {"response_format": given} | request if given else request
