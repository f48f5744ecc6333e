"""Ollama's /api/chat and /api/generate. llama.cpp's own /completion streams much alike."""

from ihtox_eval.wire.base import Api, Chunks, Delta, Stream, StreamKey, Streams, is_open
from ihtox_eval.wire.messages import read_turn, role_of
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, first_of

# The last chunk is empty or nearly so. A long one is the next reply, after one that broke off.
_MAX_LAST_CHUNK = 200
_CHUNK_FIELDS = {"done", "response", "thinking", "message"}


def _read_chunk(chunk: Json) -> Turn:
    message = chunk.get("message") or {"content": chunk.get("response"), **chunk}
    return read_turn(message, "assistant")


def _is_ollama(record: Json) -> bool:
    """The steps of a training environment have a `done` too, beside whole replies."""
    if record["done"] or "created_at" in record or record.keys() <= _CHUNK_FIELDS:
        return True
    return "model" in record and "reward" not in record


class OllamaStream(Stream):
    def _read(self, chunk: Json) -> Delta:
        if chunk["done"]:
            self.metadata.read_metadata(chunk)
            self.has_ended = self.is_closed = True
        return self._delta_of(_read_chunk(chunk))


class Ollama(Api):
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
