"""Ollama's /api/chat and /api/generate. llama.cpp's own /completion streams much alike."""

from collections.abc import Iterator
from typing import Self

from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.base import Chunks, Delta, StreamKey, Streams, is_open
from ihtox_eval.wire.merging import MergedDeltas
from ihtox_eval.wire.messages import read_turn, role_of
from ihtox_eval.wire.replay import chat_response_format
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, first_of
from ihtox_eval.wire.writing import (
    MARK,
    End,
    GuardedApi,
    WritableStream,
    arguments_of,
    compact,
    picked,
    readable,
    without,
)

# The last chunk is empty or nearly so. A long one is the next reply, after one that broke off.
_MAX_LAST_CHUNK = 200
_CHUNK_FIELDS = {"done", "response", "thinking", "message"}
_OPTIONS = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"}
_SAMPLERS = "num_predict temperature seed repeat_penalty presence_penalty frequency_penalty"
_PENALTY_WINDOW = 2048  # tokens. The default of 64 would not reach the copy that was kept.


def _read_chunk(chunk: Json) -> Turn:
    message = chunk.get("message") or {"content": chunk.get("response"), **chunk}
    return read_turn(message, "assistant")


def _is_ollama(record: Json) -> bool:
    """The steps of a training environment have a `done` too, beside whole replies."""
    if record["done"] or "created_at" in record or record.keys() <= _CHUNK_FIELDS:
        return True
    return "model" in record and "reward" not in record


class OllamaStream(WritableStream):
    def __init__(self) -> None:
        super().__init__()
        self._envelope: Json = {}
        self._message = MergedDeltas()
        self._raw_calls: list[Json] = []

    def _read(self, chunk: Json) -> Delta:
        if chunk["done"]:
            self.metadata.read_metadata(chunk)
            self.has_ended = self.is_closed = True
        self._envelope |= chunk
        if isinstance(message := chunk.get("message"), dict):
            self._message.add(message, without="tool_calls")
            self._raw_calls += message.get("tool_calls") or ()
        return self._delta_of(_read_chunk(chunk))

    @property
    def raw_calls(self) -> list[Json]:
        return self._raw_calls

    def response(self) -> Json:
        calls = {"tool_calls": self._raw_calls} if self._raw_calls else {}
        return self._envelope | {"message": self._message.value() | calls}

    def write_text(self, part: str, text: str, source: Self) -> Iterator[Json]:
        yield self._chunk(source, {"thinking" if part == "reasoning" else "content": text})

    def write_call(self, call: ToolCall, raw: Json, source: Self) -> Iterator[Json]:
        if (arguments := arguments_of(call)) is not None:
            function = raw["function"] | {"arguments": arguments}
            function |= {"index": len(self._calls)} if "index" in function else {}
            yield self._chunk(source, {"tool_calls": [raw | {"function": function}]})

    def write_end(self, end: End, source: Self) -> Iterator[Json]:
        reason = "length" if end.is_cut_off else source._envelope.get("done_reason")
        last = {"done": True, "done_reason": reason, MARK: end.record}
        counts = {"prompt_eval_count": end.prompt_tokens, "eval_count": end.tokens}
        yield self._chunk(source, {}) | last | counts

    def _chunk(self, source: Self, said: Json) -> Json:
        head = picked(self._envelope or source._envelope, "model created_at")
        return head | {"message": {"role": "assistant", "content": "", **said}, "done": False}


class Ollama(GuardedApi):
    routes, stream_type = ("/api/chat",), "application/x-ndjson"
    stream, output_field = OllamaStream, "message"
    unreplayable = ("images",)
    decoding = ("num_predict", "think")

    def read_response(self, body: Json) -> list[Turn] | None:
        """A response of /api/generate is flat, so logs read it by its field's name."""
        if isinstance(message := body.get("message"), dict) and role_of(message) == "assistant":
            return share_usage([read_turn(message).read_metadata(body)], body)
        return None

    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        if is_event and "done" not in record and isinstance(record.get("stop"), bool):
            record = {**record, "model": None, "done": record["stop"]}  # llama.cpp
        elif not (isinstance(record.get("done"), bool) and _is_ollama(record)):
            return None
        if record.get("done_reason") in ("load", "unload"):
            return []
        name = first_of(record, ("id", "request_id"))
        key = StreamKey("ollama", f"{record.get('model')} {name}")
        if record["done"] and not is_open(streams, key):
            return None  # a whole reply
        if record["done"] and len("".join(_read_chunk(record).texts)) > _MAX_LAST_CHUNK:
            streams[key].close()
            return None
        return [(key, record)]

    def to_chat(self, request: Json) -> Json:
        """Without `model`, these names are more likely a data set's own columns."""
        # `context` is the conversation so far, as tokens. Beside a response, it came with that.
        if "model" in request and "response" not in request:
            for key in filter(request.get, ("context", "raw")):
                raise ValueError(f"{key!r} cannot be replayed")
        given = first_of(request, ("format", "output_format"))
        is_format = isinstance(given, dict) or (given == "json" and "model" in request)
        return {"response_format": given} | request if is_format else request

    def as_chat(self, request: Json) -> Json:
        options = request.get("options") or {}
        chat = picked(request, "model tools logprobs") | picked(options, _SAMPLERS)
        chat |= {ours: options[own] for ours, own in _OPTIONS.items() if own in options}
        if think := picked(request, "think"):
            chat["chat_template_kwargs"] = think
        if given := request.get("format"):
            chat["response_format"] = chat_response_format(given)
        stream = True if request.get("stream") is None else request["stream"]
        return chat | {"messages": readable(request["messages"]), "stream": stream}

    def _prefill(self, reasoning: str, text: str) -> list[Json]:
        thinking = {"thinking": reasoning} if reasoning else {}
        return [{"role": "assistant", "content": text, **thinking}]

    def _without_format(self, request: Json) -> Json:
        return without(request, "format")

    def _with_settings(self, request: Json, settings: Json) -> Json:
        request = request | dict(settings.get("chat_template_kwargs", {}))
        options = {_OPTIONS.get(name, name): value for name, value in settings.items()}
        options = picked(options, _SAMPLERS)
        if "continue_final_message" in settings and "repeat_penalty" in options:
            options["repeat_last_n"] = _PENALTY_WINDOW
        if options:
            request["options"] = (request.get("options") or {}) | options
        return request

    def encode(self, chunk: Json, position: int | None = None) -> bytes:
        return compact(chunk) + b"\n"

    def error(self, error: Json) -> Json:
        """Here `error` is only the message."""
        return error | without(error["error"], "message") | {"error": error["error"]["message"]}
