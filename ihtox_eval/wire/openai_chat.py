"""OpenAI's /v1/chat/completions, which most servers speak."""

from collections.abc import Iterator
from typing import ClassVar, Self

from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.wire.base import EQUAL_TOKENS, Chunks, Delta, StreamKey, Streams
from ihtox_eval.wire.merging import MergedDeltas, keep_latest
from ihtox_eval.wire.messages import REASONING, read_turn
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, ShapeError, as_count, as_list, error_of, first_of, words
from ihtox_eval.wire.writing import MARK, End, GuardedApi, WritableStream, compact, picked

_LONGEST_TOKEN = 24  # characters
_IDENTITY = "id object created model system_fingerprint"
_SIGNED = ("reasoning_details", "thinking_blocks")  # OpenRouter's, LiteLLM's


class ChatStream(WritableStream):
    def __init__(self) -> None:
        super().__init__()
        self.envelope: Json = {}
        """The fields beside `choices`."""
        self.choice: Json = {}
        """The fields beside `delta`."""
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
            function = given.get("function") or given.get("custom") or given
            name, arguments = function.get("name"), function.get("arguments", function.get("input"))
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
    def raw_calls(self) -> list[Json]:
        return [call.value() for call in self._raw_calls.values()]

    @property
    def is_signed(self) -> bool:
        """Gateways pass a provider's signed blocks on in a field of their own."""
        return any(first_of(b, ("signature", "data")) for n in _SIGNED for b in self._blocks(n))

    def _blocks(self, name: str) -> list[Json]:
        return [block for block in as_list(self.message.get(name)) if isinstance(block, dict)]

    def response(self) -> Json:
        message, calls = {"role": "assistant", **self.message}, self.raw_calls
        message["role"] = message["role"] or "assistant"
        has_more = calls or message.get("refusal")
        message["content"] = message.get("content") or (None if has_more else "")
        message |= {"tool_calls": calls} if calls else {}
        choices = [{**self.choice, "message": message}]
        return {**self.envelope, "object": "chat.completion", "choices": choices}

    def write_text(self, part: str, text: str, source: Self) -> Iterator[Json]:
        names = ["content"]
        if part == "reasoning":
            names = [name for name in REASONING if source._message.has(name)] or [REASONING[0]]
        yield self._chunk(dict.fromkeys(names, text), source)

    def write_call(self, call: ToolCall, raw: Json, source: Self) -> Iterator[Json]:
        kind, key = ("custom", "input") if raw.get("custom") else ("function", "arguments")
        taken = [index + 1 for index in self._numbers if isinstance(index, int)]
        index = max([len(self._calls), *taken])  # some gateways do not count from 0
        made = {"index": index, **raw, kind: {"name": call.name, key: call.arguments}}
        yield self._chunk({"tool_calls": [made]}, source)

    def write_end(self, end: End, source: Self) -> Iterator[Json]:
        for name in _SIGNED if self._calls else ():  # a call's own seal comes with it, or after it
            had = self._blocks(name)
            if lacking := [b for b in source._blocks(name) if b.get("data") and b not in had]:
                yield self._chunk({name: lacking}, source)
        reason = "length" if end.is_cut_off else source.choice.get("finish_reason")
        yield self._chunk({}, source, reason) | {MARK: end.record}
        if end.with_usage:
            usage = {"prompt_tokens": end.prompt_tokens, "completion_tokens": end.tokens}
            usage["total_tokens"] = end.prompt_tokens + end.tokens
            yield picked(self.envelope, _IDENTITY) | {"choices": [], "usage": usage}

    def _chunk(self, delta: Json, source: Self, finish_reason: str | None = None) -> Json:
        delta = delta if self._message.has("role") else {"role": "assistant", **delta}
        choice = {"index": 0, **self._holding(delta), "finish_reason": finish_reason}
        return picked(self.envelope or source.envelope, _IDENTITY) | {"choices": [choice]}

    def _holding(self, delta: Json) -> Json:
        return {"delta": delta}


class Chat(GuardedApi):
    path: ClassVar[str] = "/chat/completions"
    routes: ClassVar[tuple[str, ...]] = ("/v1/chat/completions", "/chat/completions")
    stream, output_field, last_event = ChatStream, "choices", b"data: [DONE]\n\n"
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

    def as_chat(self, request: Json) -> Json:
        return request

    def from_chat(self, request: Json, chat: Json) -> Json:
        return chat

    def encode(self, chunk: Json, position: int | None = None) -> bytes:
        return b"data: %s\n\n" % compact(chunk)

    def error(self, error: Json) -> Json:
        return error

    def partial(self, response: Json) -> Json:
        choice: Json = response["choices"][0]
        return choice


def _ends_in_a_run(turn: Turn) -> bool:
    """Whether the text ends as it would if older Ollama had stopped it for equal tokens."""
    text = "".join(turn.texts or turn.thoughts)
    if len(text) - len(text.rstrip()) < EQUAL_TOKENS:  # or the run is of white space itself
        text = text.rstrip()
    tail = text[-EQUAL_TOKENS * _LONGEST_TOKEN :]
    runs = final_runs(tail, len(tail), EQUAL_TOKENS, _LONGEST_TOKEN)
    return any(end - start + 1 >= EQUAL_TOKENS * period for start, end, period in runs)
