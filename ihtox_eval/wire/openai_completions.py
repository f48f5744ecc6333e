"""OpenAI's older /v1/completions. It is the chat API with a bare text in place of messages."""

from ihtox_eval.wire.base import StreamKey, Streams, is_open
from ihtox_eval.wire.messages import add_content, add_reasoning
from ihtox_eval.wire.openai_chat import Chat, ChatStream
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json


class CompletionsStream(ChatStream):
    def response(self) -> Json:
        choice = {"text": "".join(self._texts), **self.choice}
        return {**self.envelope, "choices": [choice]}

    def _holding(self, delta: Json) -> Json:
        return {"text": delta.get("content", "")}


class Completions(Chat):
    path, routes = "/completions", ("/v1/completions",)
    stream, input_field = CompletionsStream, "prompt"
    unreplayable = ("suffix",)

    def _is_own(self, choice: Json) -> bool:
        if choice.keys().isdisjoint(("text", "message", "finish_reason", "error")):
            raise KeyError("message")  # an unknown layout
        return True

    def _read_choice(self, choice: Json) -> Turn:
        add_content(turn := Turn(), choice.get("text"))
        add_reasoning(turn, choice)
        return turn

    def _is_chunk(self, record: Json, choice: Json, is_event: bool, streams: Streams) -> bool:
        """Outside of server-sent events, only its lack of an ending tells a chunk from a reply."""
        if record.get("object") != "text_completion" or not record.get("id") or "message" in choice:
            return False
        is_midway = choice.get("finish_reason", "") is None and not record.get("usage")
        key = StreamKey("openai", str(record["id"]), choice.get("index") or 0)
        return is_midway or is_open(streams, key)

    def prompt_text(self, request: Json) -> str:
        return "".join(request["prompt"])
