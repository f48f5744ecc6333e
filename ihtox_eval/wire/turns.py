"""One message while it is read, and the words for endings and token counts that APIs share."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ihtox_eval.errors import is_loop_error
from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.wire.values import Json, as_count, as_text, error_of, first_of, words

MODEL_ROLES = words("assistant model gpt chatgpt ai bot chatbot agent gemini bard function_call")

_FINISH = words(
    "ending finish_reason.reason finish_reason.type finish_reason finishReason stop_reason "
    "stopReason done_reason stop_type incomplete_details.reason"
)
_REASONS = {
    Ending.STOP: "stop end_turn stop_sequence tool_calls tool_call tool_use function_call eos "
    "eos_token endoftext word refusal",
    Ending.LENGTH: "length max_tokens max_output_tokens model_length limit "
    "model_context_window_exceeded",
    Ending.REPETITION: "repetition",  # vLLM's own detector
    Ending.ERROR: "error abort malformed_function_call unexpected_tool_call content_filter safety "
    "recitation blocklist prohibited_content spii",
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in words(reasons)}
_USAGE = words("usage usageMetadata usage_metadata usageDetails usage_details")
_TOKENS = words(
    "completion_tokens output_tokens eval_count candidatesTokenCount candidates_token_count "
    "completionTokens tokens_predicted"
)
_THOUGHT_TOKENS = words("thoughtsTokenCount thoughts_token_count")
_PROMPT_TOKENS = words(
    "prompt_tokens input_tokens prompt_eval_count promptTokenCount prompt_token_count "
    "promptTokens tokens_evaluated"
)
_METADATA = frozenset(path.split(".")[0] for path in _FINISH + _USAGE + _TOKENS + _PROMPT_TOKENS)


class ToolResult(NamedTuple):
    content: Any
    call_id: object = None
    id: object = None
    """Its own id, which in some APIs is that of the call."""
    name: object = None

    @property
    def text(self) -> str:
        return as_text(self.content)


@dataclass
class Turn:
    """A message by anyone. Unlike a `Reply`, it can be added to, and it keeps what replay needs."""

    role: str = "assistant"
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[tuple[object, ToolCall]] = field(default_factory=list)
    """Pairs of a call's id and the call."""
    results: list[ToolResult] = field(default_factory=list)
    other_blocks: list[tuple[int, Json]] = field(default_factory=list)
    """Images and the like, each with the number of `texts` before it."""
    ending: Ending = Ending.UNKNOWN
    error: str | None = None
    prompt_tokens: int | None = None
    tokens: int | None = None
    id: object = None
    """Shared by the lines of a transcript that make up one turn."""
    given: bool = False
    """Part of the prompt, though in the model's role."""

    @property
    def by_model(self) -> bool:
        return self.role in MODEL_ROLES

    def size(self) -> int:
        """The characters that the model wrote."""
        arguments = [call.arguments for _, call in self.calls]
        return sum(map(len, self.texts + self.thoughts + arguments))

    def reply(self) -> Reply | None:
        """None if the model's output is missing. An empty string is an output."""
        if not (self.texts or self.thoughts or self.calls or self.error):
            return None
        if self.error and is_loop_error(self.error):
            self.ending, self.error = Ending.REPETITION, None
        return Reply(
            "\n".join(filter(None, self.texts)),
            "\n".join(filter(None, self.thoughts)),
            tuple(call for _, call in self.calls),
            Ending.ERROR if self.error else self.ending,
            self.error,
            self.prompt_tokens,
            self.tokens,
        )

    def read_metadata(self, holder: Json) -> "Turn":
        """Take the finish reason and token counts from an object around the message."""
        if _METADATA.isdisjoint(holder):
            return self
        if isinstance(reason := first_of(holder, _FINISH), str):
            self.ending = _ENDINGS.get(reason.strip().casefold(), self.ending)
            if self.ending is Ending.ERROR:
                self.error = self.error or error_of(holder) or f"finish reason {reason}"
        usage = first_of(holder, _USAGE)
        if isinstance(usage, dict):  # Langfuse calls the counts input and output
            written, read = (*_TOKENS, "output"), (*_PROMPT_TOKENS, "input")
        else:
            usage, written, read = holder, _TOKENS, _PROMPT_TOKENS
        if (tokens := as_count(first_of(usage, written))) is not None:
            self.tokens = tokens + (as_count(first_of(usage, _THOUGHT_TOKENS)) or 0)
        self.prompt_tokens = as_count(first_of(usage, read)) or self.prompt_tokens
        return self


def has_metadata(record: Json) -> bool:
    """Whether it holds a finish reason or a token count, as the log of a reply does."""
    return Turn().read_metadata(record) != Turn()


def share_usage(turns: list[Turn], body: Json) -> list[Turn]:
    """Give the turns the body's error and tokens. Several choices share the tokens by length."""
    whole, cause = Turn().read_metadata(body), error_of(body)
    if not turns:
        return [Turn(error=cause)]
    sizes = [turn.size() for turn in turns]
    for turn, size in zip(turns, sizes, strict=True):
        turn.prompt_tokens = whole.prompt_tokens or turn.prompt_tokens
        if whole.tokens is not None:
            share = size / sum(sizes) if any(sizes) else 1 / len(turns)
            turn.tokens = round(whole.tokens * share)
        if not size:
            turn.error = turn.error or cause
    return turns
