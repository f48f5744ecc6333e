"""OpenAI's /v1/responses."""

from ihtox_eval.text.replies import Ending
from ihtox_eval.wire.base import Api, Chunks, Delta, Stream, StreamKey, Streams
from ihtox_eval.wire.messages import add_block
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, error_of, first_of

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_ID = ("item_id", "item.id")


def _read_response(body: Json) -> Turn:
    turn = Turn(ending=Ending.STOP if body.get("status") == "completed" else Ending.UNKNOWN)
    for item in body.get("output") or ():
        add_block(turn, item)
    turn.error = error_of(body)
    if body.get("status") in ("failed", "cancelled"):
        turn.error = turn.error or body["status"]
    return turn.read_metadata(body)


class ResponsesStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self.item_ids: set[object] = set()
        self._whole: Turn | None = None

    def _read(self, chunk: Json) -> Delta:
        kind = chunk["type"]
        self.item_ids.add(item := first_of(chunk, _ITEM_ID))
        if kind in _ENDS and isinstance(body := chunk.get("response"), dict):
            self.metadata = _read_response({"status": kind.removeprefix("response."), **body})
            # The last event repeats the whole reply, though some servers leave that out.
            self._whole = self.metadata if body.get("output") else None
            self.has_ended = self.is_closed = True
        elif kind == "error":  # response.failed follows
            self.metadata.error = error_of(chunk) or str(chunk.get("message") or kind)
        elif kind == "response.output_item.added" and (name := first_of(chunk, ("item.name",))):
            return Delta(calls=[self._add_call(item, chunk["item"].get("call_id"), name, "")])
        elif kind.endswith(("arguments.delta", "input.delta", "code.delta", "diff.delta")):
            return Delta(calls=[self._add_call(item, None, None, chunk["delta"])])
        elif kind.endswith(("text.delta", "refusal.delta")):
            return Delta(reasoning=chunk["delta"]) if "reasoning" in kind else Delta(chunk["delta"])
        return Delta()

    def turn(self) -> Turn:
        return self._whole or super().turn()


class Responses(Api):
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
