"""Anthropic's /v1/messages."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Self
from uuid import uuid4

from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.wire.base import Chunks, Delta, StreamKey, Streams
from ihtox_eval.wire.messages import read_turn, role_of
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, as_count, first_of, words
from ihtox_eval.wire.writing import (
    MARK,
    End,
    GuardedApi,
    WritableStream,
    arguments_of,
    picked,
    readable,
    without,
)

_CONTENT_EVENTS = words("content_block_start content_block_delta")
_OTHER_EVENTS = words("message_stop content_block_stop ping")
_PROMPT_TOKENS = words("input_tokens cache_read_input_tokens cache_creation_input_tokens")
_PLAIN_BLOCKS = words("text thinking redacted_thinking tool_use")
_EMPTY: Json = {"type": "message", "role": "assistant", "model": "", "content": []}
_EMPTY["usage"] = {"input_tokens": 0, "output_tokens": 0}


def _count_prompt(turn: Turn, usage: object) -> Turn:
    """`input_tokens` leaves out the part of the prompt that went through the cache."""
    if isinstance(usage, dict):
        total = sum(as_count(usage.get(name)) or 0 for name in _PROMPT_TOKENS)
        turn.prompt_tokens = total or turn.prompt_tokens
    return turn


def _is_signed(block: Json) -> bool:
    return bool(block.get("signature")) or "data" in block


class AnthropicStream(WritableStream):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[object, Json] = {}  # by index
        self._open: list[object] = []

    def _read(self, chunk: Json) -> Delta:
        kind, index = chunk["type"], chunk.get("index")
        if kind in _CONTENT_EVENTS:
            block = chunk.get("delta") or chunk["content_block"]
            if "delta" in chunk:
                self._extend(self._blocks.setdefault(index, {}), block)
            else:
                self._blocks[index] = deepcopy(block)
                self._open.append(index)
                self.has_provider_work |= block.get("type") not in _PLAIN_BLOCKS
            self.has_provider_work |= bool(self._calls) and _is_signed(block)
            if "name" in block or "partial_json" in block:
                given = block.get("partial_json") or block.get("input") or None
                return Delta(
                    calls=[self._add_call(index, block.get("id"), block.get("name"), given)]
                )
            return Delta(block.get("text"), block.get("thinking"))
        if kind == "content_block_stop":
            self._open = [other for other in self._open if other != index]
            if index in self._numbers:
                return Delta(calls=[self._add_call(index, None, None, None)])
        elif kind == "message_start":  # its count of new tokens is only that of the first
            self._message = dict(chunk["message"])
            self._usage = dict(self._message.get("usage") or {})
            self.is_lossless &= not self._message.get("content")
        elif kind == "message_delta":
            self._message |= chunk["delta"] | without(chunk, "type", "delta")
            self._usage |= {k: v for k, v in (chunk.get("usage") or {}).items() if v is not None}
            self.metadata.read_metadata(chunk["delta"]).read_metadata(chunk)
            self.has_ended |= bool(chunk["delta"].get("stop_reason"))
            if self.metadata.ending is not Ending.LENGTH:  # a whole response holds them parsed
                calls = self.turn().calls
                self.is_lossless &= all(arguments_of(call) is not None for _, call in calls)
        elif kind == "message_stop":
            self.has_ended = self.is_closed = True
        return Delta()

    def _extend(self, block: Json, delta: Json) -> None:
        for key, value in without(delta, "type", "partial_json").items():
            if key in ("text", "thinking", "signature"):
                block[key] = (block.get(key) or "") + (value or "")
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            else:
                self.is_lossless = False

    def starts_another(self, chunk: Json) -> bool:
        kind = chunk["type"]
        return kind == "message_start" or (self.has_ended and kind in _CONTENT_EVENTS)

    def turn(self) -> Turn:
        return _count_prompt(super().turn(), self._usage)

    @property
    def raw_calls(self) -> list[Json]:
        return [self._blocks[index] for index in self._numbers]

    @property
    def is_signed(self) -> bool:
        return any(map(_is_signed, self._blocks.values()))

    def closes_text(self, chunk: Json) -> bool:
        return chunk["type"] == "content_block_stop" and "text" in self._blocks[chunk["index"]]

    def response(self) -> Json:
        blocks, calls = dict(self._blocks), super().turn().calls
        for index, number in self._numbers.items():  # arguments that were cut off are left empty
            blocks[index] = blocks[index] | {"input": arguments_of(calls[number][1]) or {}}
        return self._message | {"content": list(blocks.values()), "usage": self._usage}

    def write_text(self, part: str, text: str, source: Self) -> Iterator[Json]:
        kind = "thinking" if part == "reasoning" else "text"
        index = next(reversed(self._blocks), None)
        last = self._blocks[index] if index in self._open else {}
        if last.get("type") != kind or last.get("signature"):
            yield from self._begin({"type": kind, kind: ""}, source)
        yield self._delta(next(reversed(self._blocks)), f"{kind}_delta", **{kind: text})

    def write_call(self, call: ToolCall, raw: Json, source: Self) -> Iterator[Json]:
        if arguments_of(call) is not None:
            yield from self._begin(raw | {"input": {}}, source)
            yield self._delta(self._open[-1], "input_json_delta", partial_json=call.arguments)

    def write_end(self, end: End, source: Self) -> Iterator[Json]:
        yield from self._close(source)
        delta = {key: source._message.get(key) for key in ("stop_reason", "stop_sequence")}
        if end.is_cut_off:
            delta = {"stop_reason": "max_tokens", "stop_sequence": None}
        cached = sum(as_count(self._usage.get(name)) or 0 for name in _PROMPT_TOKENS[1:])
        usage = {"input_tokens": max(end.prompt_tokens - cached, 0), "output_tokens": end.tokens}
        yield {"type": "message_delta", "delta": delta, "usage": usage, MARK: end.record}
        yield {"type": "message_stop"}

    def _begin(self, block: Json, source: Self) -> Iterator[Json]:
        yield from self._close(source)
        yield {"type": "content_block_start", "index": len(self._blocks), "content_block": block}

    def _close(self, source: Self) -> Iterator[Json]:
        if not self._message:
            empty = _EMPTY | picked(source._message, "id model")
            yield {"type": "message_start", "message": {"id": f"msg_{uuid4().hex}"} | empty}
        for index in self._open:
            if "thinking" in (block := self._blocks[index]) and not block.get("signature"):
                # A signature goes only with the very text that it was made for.
                same = (
                    b for b in source._blocks.values() if b.get("thinking") == block["thinking"]
                )
                signature = next(same, {}).get("signature") or ""
                yield self._delta(index, "signature_delta", signature=signature)
            yield {"type": "content_block_stop", "index": index}

    def _delta(self, index: object, kind: str, **fields: str) -> Json:
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


class Anthropic(GuardedApi):
    routes = ("/v1/messages",)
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

    def as_chat(self, request: Json) -> Json:
        own = picked(
            request, "model system tools stream max_tokens temperature chat_template_kwargs"
        )
        chat = own | (request.get("extra_params") or {})
        if given := first_of(request, ("output_config.format", "output_format")):
            chat["response_format"] = given
        return chat | {"messages": readable(request["messages"])}

    def why_unguarded(self, request: Json) -> str | None:
        """The server runs these tools itself, so a second attempt would run them again."""
        if any("code_execution" in str(tool.get("type")) for tool in request.get("tools") or ()):
            return "tools"
        return next(filter(request.get, ("mcp_servers", "container")), None)

    def _prefill(self, reasoning: str, text: str) -> list[Json]:
        blocks = [{"type": "thinking", "thinking": reasoning, "signature": ""}] * bool(reasoning)
        blocks += [{"type": "text", "text": text}] * bool(text)
        return [{"role": "assistant", "content": blocks}]

    def _without_format(self, request: Json) -> Json:
        config = without(request.get("output_config") or {}, "format")
        body = without(request, "output_format", "output_config")
        return body | {"output_config": config} if config else body

    def _with_settings(self, request: Json, settings: Json) -> Json:
        """llama.cpp reads further ones under `extra_params`. The API itself has no seed."""
        body = request | picked(settings, "max_tokens temperature")
        if extras := without(settings, "max_tokens", "temperature", "seed"):
            body["extra_params"] = (request.get("extra_params") or {}) | extras
        return body
