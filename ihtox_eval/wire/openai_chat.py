"""OpenAI's /v1/chat/completions, which most servers speak."""

from typing import ClassVar

from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.base import EQUAL_TOKENS, Api, Chunks, Delta, Stream, StreamKey, Streams
from ihtox_eval.wire.merging import MergedDeltas, keep_latest
from ihtox_eval.wire.messages import REASONING, read_turn
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, ShapeError, as_count, as_list, error_of, words

_LONGEST_TOKEN = 24  # characters


class ChatStream(Stream):
    """It also keeps every other field, so that the proxy can rebuild the server's response."""

    def __init__(self) -> None:
        super().__init__()
        self.envelope: Json = {}
        """The fields beside `choices`."""
        self.choice: Json = {}
        """The fields beside `delta`."""
        self.is_lossless = True
        """False once a chunk has come whose form in a whole response we do not know."""
        self._message = MergedDeltas()
        self._raw_calls: dict[int, MergedDeltas] = {}

    def _read(self, chunk: Json) -> Delta:
        keep_latest(self.envelope, chunk, without=("choices", "obfuscation"))
        choice, *others = chunk.get("choices") or [{}]
        keep_latest(self.choice, choice, without=("delta", "message", "text"))
        self.has_ended |= bool(choice.get("finish_reason"))
        delta = choice.get("delta" if "delta" in choice else "message") or {}
        # Some servers send the whole message again, after its pieces.
        is_repeat = delta and "delta" not in choice and self._message.has("content")
        if is_repeat or others or choice.get("index"):
            self.is_lossless = False
        if is_repeat:
            return Delta()
        self._message.add(delta, without="tool_calls")
        text = delta.get("content") or choice.get("text", delta.get("content"))
        reasoning = next(filter(None, map(delta.get, REASONING)), None)
        if not (isinstance(text, str | None) and isinstance(reasoning, str | None)):
            self.is_lossless = False  # such as Mistral's lists of blocks
            piece = read_turn({**delta, "tool_calls": None, "function_call": None}, "assistant")
            text, reasoning, _ = self._delta_of(piece)
        calls = []
        for given in delta.get("tool_calls") or ():
            function = given.get("function") or given
            name, arguments = function.get("name"), function.get("arguments")
            calls.append(
                call := self._add_call(given.get("index"), given.get("id"), name, arguments)
            )
            self._raw_calls.setdefault(call.number, MergedDeltas()).add(given, without="index")
        if older := delta.get("function_call"):
            calls.append(self._add_call("older", None, older.get("name"), older.get("arguments")))
        return Delta(text, reasoning, calls)

    def starts_another(self, chunk: Json) -> bool:
        """The token counts, and empty chunks, may follow the finish reason."""
        return self.has_ended and any(ChatStream().add(chunk))

    def turn(self) -> Turn:
        turn = super().turn()
        turn.error = error_of(self.envelope) or turn.error
        turn.read_metadata(self.choice).read_metadata({"usage": self.envelope.get("usage")})
        # Ollama's chunks count 0 tokens. llama.cpp can count in each chunk, under `timings`.
        turn.tokens = turn.tokens or None
        if not turn.tokens and isinstance(timings := self.envelope.get("timings"), dict):
            read = sum(as_count(timings.get(name)) or 0 for name in ("prompt_n", "cache_n"))
            turn.prompt_tokens, turn.tokens = read or None, as_count(timings.get("predicted_n"))
        if self._message.has("refusal") and not any(turn.texts):
            turn.texts = [str(self.message["refusal"])]
        return turn

    @property
    def message(self) -> Json:
        """Without its tool calls."""
        return self._message.value()

    @property
    def tool_calls(self) -> list[Json]:
        return [call.value() for call in self._raw_calls.values()]

    @property
    def reasoning_names(self) -> list[str]:
        """What this server calls the reasoning."""
        return [name for name in REASONING if self._message.has(name)]


class Chat(Api):
    """We send requests in this API and the proxy answers in it, so it can write too."""

    path: ClassVar[str] = "/chat/completions"
    stream, output_field = ChatStream, "choices"
    unreplayable = words(
        "grammar guided_regex guided_choice guided_grammar structured_outputs "
        "continue_final_message"
    )
    decoding = words(
        "temperature top_p top_k min_p seed n max_tokens max_completion_tokens n_predict "
        "logit_bias presence_penalty frequency_penalty repetition_penalty repeat_penalty "
        "reasoning_effort chat_template_kwargs parallel_tool_calls dry_multiplier"
    )

    def read_response(self, body: Json) -> list[Turn] | None:
        choices = body.get("choices")
        # Multiple-choice data has `choices` too, but of plain strings.
        if not isinstance(choices, list) or not all(isinstance(c, dict) for c in choices):
            return None
        if choices and not any(map(self._is_own, choices)):
            return None
        turns = []
        for choice in choices:
            turns.append(turn := self._read_choice(choice).read_metadata(choice))
            turn.error = turn.error or error_of(choice)
            if choice.get("finish_reason", "absent") in (None, "") and _ends_in_a_run(turn):
                turn.ending = Ending.REPETITION
        return share_usage(turns, body)

    def _is_own(self, choice: Json) -> bool:
        if choice.get("message") is None and "delta" in choice:
            raise ShapeError("a piece of a streamed reply, wrapped in a way that is not known")
        return choice.get("message") is not None

    def _read_choice(self, choice: Json) -> Turn:
        return read_turn(choice.get("message") or {}, "assistant")

    def chunks_in(self, record: Json, is_event: bool, streams: Streams) -> Chunks | None:
        if not isinstance(choices := record.get("choices"), list):
            return None
        name, is_chunk = str(record.get("id")), record.get("object") == "chat.completion.chunk"
        if not choices:  # the token counts after the last piece, or Azure's first chunk
            if (key := StreamKey("openai", name)) in streams:
                return [(key, record)]
            return [] if is_chunk or is_event or "prompt_filter_results" in record else None
        first = choices[0] if isinstance(choices[0], dict) else {}
        if not (is_chunk or self._is_chunk(record, first, is_event, streams)):
            return None
        return [
            (StreamKey("openai", name, choice.get("index") or 0), record | {"choices": [choice]})
            for choice in choices
        ]

    def _is_chunk(self, record: Json, choice: Json, is_event: bool, streams: Streams) -> bool:
        return choice.get("delta") is not None or (is_event and "message" not in choice)

    def to_chat(self, request: Json) -> Json:
        if "guided_json" not in request:  # vLLM's older field
            return request
        return request | {
            "response_format": {"type": "json_schema", "schema": request["guided_json"]}
        }

    def prompt_text(self, request: Json) -> str:
        """The text of all messages."""
        contents = [m.get("content") for m in request["messages"] if isinstance(m, dict)]
        parts = [part for content in contents for part in as_list(content)]
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        return "\n".join(text for text in texts if isinstance(text, str))

    def write_response(self, stream: ChatStream) -> Json:
        """What the server would have answered without streaming."""
        message, calls = {"role": "assistant", **stream.message}, stream.tool_calls
        message["role"] = message["role"] or "assistant"
        has_more = calls or message.get("refusal")
        message["content"] = message.get("content") or (None if has_more else "")
        message |= {"tool_calls": calls} if calls else {}
        choices = [{**stream.choice, "message": message}]
        return {**stream.envelope, "object": "chat.completion", "choices": choices}

    def write_reply(self, reply: Reply, stream: ChatStream, raw_calls: list[Json]) -> Json:
        """A choice's fields for `reply`, with the server's own fields and the calls' ids kept."""
        calls = [
            {**raw, "function": {"name": call.name, "arguments": call.arguments}}
            for raw, call in zip(raw_calls, reply.tool_calls, strict=False)
        ]
        message = {key: value for key, value in stream.message.items() if key not in REASONING}
        message |= {"role": "assistant", "content": reply.text or (None if calls else "")}
        message |= dict.fromkeys(stream.reasoning_names, reply.reasoning)
        return {"message": message | ({"tool_calls": calls} if calls else {})}

    def write_delta(self, delta: Json) -> Json:
        """A choice's fields in a chunk."""
        return {"delta": delta}


def _ends_in_a_run(turn: Turn) -> bool:
    """Whether the text ends as it would if older Ollama had stopped it for equal tokens."""
    text = "".join(turn.texts or turn.thoughts)
    if len(text) - len(text.rstrip()) < EQUAL_TOKENS:  # or the run is of white space itself
        text = text.rstrip()
    tail = text[-EQUAL_TOKENS * _LONGEST_TOKEN :]
    runs = final_runs(tail, len(tail), EQUAL_TOKENS, _LONGEST_TOKEN)
    return any(end - start + 1 >= EQUAL_TOKENS * period for start, end, period in runs)
