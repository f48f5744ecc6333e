"""OpenAI's /v1/responses."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple, Self
from uuid import uuid4

from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.wire.base import Chunks, Delta, StreamKey, Streams
from ihtox_eval.wire.messages import add_block, tool_name
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, error_of, first_of
from ihtox_eval.wire.writing import MARK, End, GuardedApi, WritableStream, picked, readable, without

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_ID = ("item_id", "item.id")
_PLAIN_ITEMS = ("message", "reasoning", "function_call", "custom_tool_call")
_SIDE_EFFECTS = ("mcp", "code_interpreter", "image_generation")


class _Piece(NamedTuple):
    """Where in its item a kind of delta belongs."""

    key: str
    parts: str = ""
    """The item's list of parts, unless the item itself holds the text."""
    part_type: str = ""
    closer: str = ""

    def holder(self, item: Json, chunk: Json) -> Json:
        if not self.parts:
            return item
        parts: list[Json] = item.get(self.parts) or []
        item[self.parts] = parts
        if (chunk.get(f"{self.parts}_index") or 0) >= len(parts):
            more: Json = {"annotations": []} if self.part_type == "output_text" else {}
            parts.append({"type": self.part_type, self.key: "", **more})
        return parts[-1]


_PIECES = {
    "output_text": _Piece("text", "content", "output_text", "response.content_part.done"),
    "refusal": _Piece("refusal", "content", "refusal", "response.content_part.done"),
    "reasoning_text": _Piece("text", "content", "reasoning_text"),
    "reasoning_summary_text": _Piece(
        "text", "summary", "summary_text", "response.reasoning_summary_part.done"
    ),
    "function_call_arguments": _Piece("arguments"),
    "custom_tool_call_input": _Piece("input"),
}


def _piece_of(chunk: Json) -> _Piece | None:
    kind, _, step = chunk["type"].removeprefix("response.").partition(".")
    return _PIECES.get(kind) if step in ("delta", "done") else None


def _text(item: Json) -> str:
    parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
    return "".join(part.get("text") or "" for part in parts)


def _is_encrypted(item: Json) -> bool:
    """Ollama's `encrypted_content` is only the text again."""
    return item.get("encrypted_content") not in (None, "", _text(item))


def _read_response(body: Json) -> Turn:
    turn = Turn(ending=Ending.STOP if body.get("status") == "completed" else Ending.UNKNOWN)
    for item in body.get("output") or ():
        add_block(turn, item)
    turn.error = error_of(body)
    if body.get("status") in ("failed", "cancelled"):
        turn.error = turn.error or body["status"]
    return turn.read_metadata(body)


class ResponsesStream(WritableStream):
    def __init__(self) -> None:
        super().__init__()
        self.item_ids: set[object] = set()
        self._whole: Turn | None = None
        self._response: Json = {}
        self._items: dict[object, Json] = {}  # by id
        self._open: dict[object, Json] = {}
        """For each item that is not done, its latest delta if more of that may follow."""

    def _read(self, chunk: Json) -> Delta:
        kind = chunk["type"]
        self.item_ids.add(item := first_of(chunk, _ITEM_ID))
        self._follow(kind, chunk, item)
        if kind in _ENDS and isinstance(body := chunk.get("response"), dict):
            self.metadata = _read_response({"status": kind.removeprefix("response."), **body})
            # The last event repeats the whole reply, though some servers leave that out.
            self._whole = self.metadata if body.get("output") else None
            self.has_ended = self.is_closed = True
        elif kind == "error":  # response.failed follows
            self.metadata.error = error_of(chunk) or str(chunk.get("message") or kind)
        elif kind == "response.output_item.added" and first_of(chunk, ("item.name",)):
            call = chunk["item"]
            return Delta(calls=[self._add_call(item, call.get("call_id"), tool_name(call), "")])
        elif kind.endswith(("arguments.delta", "input.delta", "code.delta", "diff.delta")):
            return Delta(calls=[self._add_call(item, None, None, chunk["delta"])])
        elif kind.endswith(("text.delta", "refusal.delta")):
            return Delta(reasoning=chunk["delta"]) if "reasoning" in kind else Delta(chunk["delta"])
        elif item in self._numbers:  # a server may give the arguments only once they are whole
            is_new = not any(self._calls[self._numbers[item]].arguments)
            given = first_of(chunk, ("item.arguments", "item.input")) if is_new else None
            return Delta(calls=[self._add_call(item, None, None, given)])
        return Delta()

    def _follow(self, kind: str, chunk: Json, name: object) -> None:
        """Keep the items as the client has them."""
        if isinstance(chunk.get("response"), dict):
            self._response = chunk["response"]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[name], self._open[name] = deepcopy(chunk.get("item") or {}), {}
            self.has_provider_work |= self._items[name].get("type") not in _PLAIN_ITEMS
            if kind.endswith("done"):
                del self._open[name]
                self.has_provider_work |= bool(self._calls) and _is_encrypted(self._items[name])
        elif name in self._open and (piece := _piece_of(chunk)):
            self._open[name] = chunk if kind.endswith(".delta") else {}
            if self._open[name]:
                holder = piece.holder(self._items[name], chunk)
                holder[piece.key] = (holder.get(piece.key) or "") + chunk["delta"]

    def turn(self) -> Turn:
        return self._whole or self.streamed_turn()

    def streamed_turn(self) -> Turn:
        return super().turn()

    @property
    def raw_calls(self) -> list[Json]:
        return [self._items.get(name, {}) for name in self._numbers]

    @property
    def is_signed(self) -> bool:
        return any(_is_encrypted(self._items[name]) for name in self._items.keys() - self._open)

    def closes_text(self, chunk: Json) -> bool:
        item = self._items.get(first_of(chunk, _ITEM_ID), {})
        return item.get("type") == "message" and chunk["type"].endswith(".done")

    def response(self) -> Json:
        return self._response | {"output": self._response.get("output") or [*self._items.values()]}

    def write_text(self, part: str, text: str, source: Self) -> Iterator[Json]:
        kind, name = (
            "reasoning" if part == "reasoning" else "message",
            next(reversed(self._items), 0),
        )
        if (latest := self._open.get(name)) and self._items[name]["type"] == kind:
            yield without(latest, "obfuscation") | {"delta": text}
            return
        item: Json = {"id": f"rs_{uuid4().hex}", "type": kind, "summary": []}
        if kind == "message":
            item = {"id": f"msg_{uuid4().hex}", "type": kind, "role": "assistant"}
        yield from self._begin(item | {"content": []}, source)
        place = self._place(item["id"]) | {"content_index": 0}
        if kind == "message":
            empty = _PIECES["output_text"].holder({}, place)
            yield {"type": "response.content_part.added", **place, "part": empty}
            yield {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
        else:
            yield {"type": "response.reasoning_text.delta", **place, "delta": text}

    def write_call(self, call: ToolCall, raw: Json, source: Self) -> Iterator[Json]:
        is_custom = raw.get("type") == "custom_tool_call"
        kind = "custom_tool_call_input" if is_custom else "function_call_arguments"
        # Some servers number their items, so another attempt's id may be taken.
        name = raw["id"] if raw["id"] not in self._items else f"fc_{uuid4().hex}"
        yield from self._begin(raw | {"id": name, _PIECES[kind].key: ""}, source)
        yield {"type": f"response.{kind}.delta", **self._place(name), "delta": call.arguments}

    def write_end(self, end: End, source: Self) -> Iterator[Json]:
        status = "incomplete" if end.is_cut_off else "completed"
        yield from self._close(source, status)
        usage = {
            "input_tokens": end.prompt_tokens,
            "output_tokens": end.tokens,
            "total_tokens": end.prompt_tokens + end.tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        why = {"reason": "max_output_tokens"} if end.is_cut_off else None
        ending = {"status": status, "incomplete_details": why, "usage": usage, MARK: end.record}
        # llama.cpp names the model only in its last event.
        head = picked(source._response, "model created_at") | self._response
        response = head | {"output": [*self._items.values()]} | ending
        yield {"type": f"response.{status}", "response": response}

    def _place(self, name: object) -> Json:
        return {"item_id": name, "output_index": list(self._items).index(name)}

    def _begin(self, item: Json, source: Self) -> Iterator[Json]:
        yield from self._close(source, "completed")
        added = {"output_index": len(self._items), "item": item | {"status": "in_progress"}}
        yield {"type": "response.output_item.added", **added}

    def _close(self, source: Self, status: str) -> Iterator[Json]:
        if not self._response:
            empty = {"id": f"resp_{uuid4().hex}", "object": "response", "status": "in_progress"}
            yield {"type": "response.created", "response": empty | {"output": []}}
        for name, latest in list(self._open.items()):
            item, place = self._items[name], self._place(name)
            if latest and (piece := _piece_of(latest)):
                holder, at = piece.holder(item, latest), without(latest, "delta", "obfuscation")
                done = latest["type"].removesuffix("delta") + "done"
                yield at | picked(item, "name") | {"type": done, piece.key: holder[piece.key]}
                if piece.closer:
                    yield without(at, "logprobs") | {"type": piece.closer, "part": holder}
            if item.get("type") == "reasoning":
                # Encrypted reasoning goes only with the very text that it was made for.
                same = (other for other in source._items.values() if _text(other) == _text(item))
                sealed = picked(next(same, {}), "encrypted_content")
                item = without(item, "encrypted_content") | sealed
            last = {"output_index": place["output_index"], "item": item | {"status": status}}
            yield {"type": "response.output_item.done", **last}


class Responses(GuardedApi):
    routes, input_field = ("/v1/responses", "/responses"), "input"
    stream, output_field = ResponsesStream, "output"
    unreplayable = ("previous_response_id",)
    decoding = ("max_output_tokens",)

    def read_response(self, body: Json) -> list[Turn] | None:
        return [_read_response(body)] if body.get("object") == "response" else None

    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        kind = record.get("type")
        if kind == "error":
            latest = next(reversed(streams), None)
            return [(latest, record)] if latest and latest.api == "responses" else None
        if not (isinstance(kind, str) and kind.startswith("response.")):
            return None
        if isinstance(body := record.get("response"), dict):
            return [(StreamKey("responses", str(body.get("id"))), record)]
        # Other events name only their item. A new item belongs to the latest response.
        item, key = first_of(record, _ITEM_ID), None
        for known, stream in reversed(streams.items()):
            if isinstance(stream, ResponsesStream):
                if item in stream.item_ids:
                    return [(known, record)]
                key = key or known
        return [(key or StreamKey("responses"), record)]

    def to_chat(self, request: Json) -> Json:
        given = first_of(request, ("text.format",))
        return {"response_format": given} | request if given else request

    def as_chat(self, request: Json) -> Json:
        chat = without(request, "input", "instructions", "max_output_tokens", "text")
        names = {"system": "instructions", "max_tokens": "max_output_tokens"}
        names["response_format"] = "text.format"
        chat |= {k: v for k, own in names.items() if (v := first_of(request, (own,))) is not None}
        return chat | {"messages": readable(self._messages_in(request))}

    def why_unguarded(self, request: Json) -> str | None:
        """The server would keep each attempt, or run its own tools again."""
        if any(tool.get("type") in _SIDE_EFFECTS for tool in request.get("tools") or ()):
            return "tools"
        if "message.output_text.logprobs" in (request.get("include") or ()):
            return "logprobs"
        return next(filter(request.get, ("background", "conversation")), None)

    def _messages_in(self, request: Json) -> list[Json]:
        given = request["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)

    def _prefill(self, reasoning: str, text: str) -> list[Json]:
        """vLLM continues an item only if it is incomplete."""
        thought: Json = {"type": "reasoning", "id": "rs_prefill", "summary": []}
        thought["content"] = [{"type": "reasoning_text", "text": reasoning}]
        message: Json = {"type": "message", "id": "msg_prefill", "role": "assistant"}
        message["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        return [thought] * bool(reasoning) + [message | {"status": "incomplete"}]

    def _without_format(self, request: Json) -> Json:
        return request | {"text": without(request["text"], "format")}

    def _with_settings(self, request: Json, settings: Json) -> Json:
        """The API itself has no seed."""
        own = settings if "seed" in request else without(settings, "seed")
        return request | {
            "max_output_tokens" if k == "max_tokens" else k: v for k, v in own.items()
        }

    def ending_of(self, reported: Ending, has_used_budget: bool) -> Ending:
        """llama.cpp and Ollama call every response completed."""
        return Ending.LENGTH if has_used_budget and reported is Ending.STOP else reported

    def encode(self, chunk: Json, position: int | None = None) -> bytes:
        return super().encode(chunk if position is None else chunk | {"sequence_number": position})

    def error(self, error: Json) -> Json:
        """An event has the message at its top, and a body has it under `error`."""
        told = {"code": error["error"]["type"], "message": error["error"]["message"], "param": None}
        return super().error(error) | told

    def marked(self, last: Json, record: Json) -> Json:
        return last | {"response": last["response"] | {MARK: record}}
