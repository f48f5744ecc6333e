"""One message of any provider as a turn: its text, reasoning, tool calls, results and ending."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ihtox_eval.errors import is_loop_error
from ihtox_eval.logs.fields import Json, ShapeError, first_of
from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.replies import Ending, Reply, ToolCall


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


ROLE = _words("role from speaker sender author.role author type")
MODEL_ROLES = _words("assistant model gpt chatgpt ai bot chatbot agent gemini bard function_call")
TOOL_ROLES = _words("tool function observation ipython tool_result toolresult function_response")
_ROLES = {*MODEL_ROLES, *TOOL_ROLES, *_words("user human prompter customer system developer exit")}

_TEXT = _words("content parts value text")
_REASONING = _words("reasoning_content reasoning thinking.text thinking thinking_text")
_FINISH = _words(
    "ending finish_reason.reason finish_reason.type finish_reason finishReason stop_reason "
    "stopReason done_reason stop_type incomplete_details.reason"
)
_ENDINGS = {
    **dict.fromkeys(
        _words(
            "stop end_turn stop_sequence tool_calls tool_use function_call eos eos_token "
            "endoftext word refusal"
        ),
        Ending.STOP,
    ),
    **dict.fromkeys(
        _words("length max_tokens max_output_tokens model_length model_context_window_exceeded"),
        Ending.LENGTH,
    ),
    "limit": Ending.LENGTH,
    "repetition": Ending.REPETITION,  # vLLM's
    **dict.fromkeys(
        _words(
            "error abort malformed_function_call content_filter safety recitation blocklist "
            "prohibited_content"
        ),
        Ending.ERROR,
    ),
}
_USAGE = _words("usage usageMetadata usage_metadata usageDetails usage_details")
_TOKENS = _words(
    "completion_tokens output_tokens eval_count candidatesTokenCount candidates_token_count "
    "completionTokens tokens_predicted"
)
_THOUGHT_TOKENS = _words("thoughtsTokenCount thoughts_token_count")
_PROMPT_TOKENS = _words(
    "prompt_tokens input_tokens prompt_eval_count promptTokenCount prompt_token_count "
    "promptTokens tokens_evaluated"
)
_ABOUT = frozenset(path.split(".")[0] for path in _FINISH + _USAGE + _TOKENS + _PROMPT_TOKENS)
_ERROR = _words("error Error error_message errorMessage exception err")
_FAILED = _words("error errored failed timeout expired canceled cancelled")
_NO_ERROR = _words("none null nan false no 0 - n/a {} []")
_EQUAL_TOKENS, _LONGEST_TOKEN = 30, 24

_CALL_BLOCKS = _words(
    "tool_use server_tool_use mcp_tool_use tool_call function_call custom_tool_call mcp_call "
    "local_shell_call"
)
_BLOCKS = (*_CALL_BLOCKS, *_words("text output_text thinking redacted_thinking reasoning"))
_RESULT_BLOCKS = _words("tool_result function_call_output custom_tool_call_output")
_CALLS = _words("tool_calls toolCalls")
_CALL_ID = _words("tool_call_id tool_use_id call_id id")


@dataclass
class Turn:
    """One message while it is read. A stream or a transcript adds to it line by line."""

    role: str = "assistant"
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[tuple[object, ToolCall]] = field(default_factory=list)
    """Each call, after the id by which its result names it."""
    results: list[tuple[object, str]] = field(default_factory=list)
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
        """None if the model's output is missing, which an empty string is not."""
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

    def end_unfinished(self) -> bool:
        """It has no finish reason. True if that is how older Ollama ends a run of equal tokens."""
        text = "".join(self.texts or self.thoughts)
        if len(text) - len(text.rstrip()) < _EQUAL_TOKENS:  # or the run is of white space itself
            text = text.rstrip()
        tail = text[-_EQUAL_TOKENS * _LONGEST_TOKEN :]
        runs = final_runs(tail, len(tail), _EQUAL_TOKENS, _LONGEST_TOKEN)
        if is_cut := any(end - start + 1 >= _EQUAL_TOKENS * period for start, end, period in runs):
            self.ending = Ending.REPETITION
        return is_cut

    def describe(self, holder: Json) -> "Turn":
        """Take the finish reason and token counts from an object around the message."""
        if _ABOUT.isdisjoint(holder):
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
        if (tokens := _count(first_of(usage, written))) is not None:
            self.tokens = tokens + (_count(first_of(usage, _THOUGHT_TOKENS)) or 0)
        self.prompt_tokens = _count(first_of(usage, read)) or self.prompt_tokens
        return self


def role_of(message: Json) -> str | None:
    """Who wrote `message`, if it says so in a word that we know."""
    for path in ROLE:
        role = first_of(message, (path,))
        if isinstance(role, str) and (role := role.strip().casefold()) in _ROLES:
            return role
    return None


def error_of(record: Json) -> str | None:
    """What a record's `error` says, if it holds one."""
    error = first_of(record, _ERROR)
    while isinstance(error, dict) and (inner := first_of(error, ("message", "error", "code"))):
        error = inner
    if not error or str(error).strip().casefold() in ("", *_NO_ERROR):
        return None
    return str(error)[:300]


def failure_of(record: Json) -> str | None:
    """Why a record has no output: its error, or else a status that says that the request failed."""
    if cause := error_of(record):
        return cause
    for status in map(record.get, ("status_code", "status", "type")):
        if 400 <= (code := _count(status) or 0) < 600:
            return f"HTTP {code}"
        if isinstance(status, str) and status.casefold() in _FAILED:
            return status
    return "the request failed" if record.get("success") is False else None


def are_blocks(value: object) -> bool:
    """Whether `value` lists the parts of one reply, and not several replies."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    return any(item.get("type") in _BLOCKS for item in value)


def read_turn(message: Json, default_role: str | None = None) -> Turn:
    """A chat message, or an item of OpenAI's Responses."""
    if (kind := message.get("type")) in (*_CALL_BLOCKS, *_RESULT_BLOCKS, "reasoning"):
        turn = Turn("tool" if kind in _RESULT_BLOCKS else "assistant")
        add_block(turn, message)
        return turn
    if (role := role_of(message) or default_role) is None:
        name = str(first_of(message, ROLE))[:30]
        raise ShapeError(f"the role {name!r} is not known as the model's or another's; use --field")
    turn = Turn(role, given=message.get("source") == "input")
    content = next((message[key] for key in _TEXT if message.get(key) is not None), None)
    if role in TOOL_ROLES and "parts" not in message:
        turn.results.append((first_of(message, _CALL_ID[:3]), as_text(content)))
    elif role == "function_call":  # ShareGPT
        turn.calls.append((None, ToolCall(role, as_text(content))))
    else:
        add_content(turn, content)
    if turn.by_model:
        add_reasoning(turn, message)
        add_content(turn, message.get("refusal"))
        for call in [message.get("function_call"), *(first_of(message, _CALLS) or ())]:
            if call:
                _add_call(turn, call)
        turn.describe(message)
    return turn


def add_reasoning(turn: Turn, holder: Json) -> None:
    """Add the reasoning that stands beside a text."""
    if isinstance(thought := first_of(holder, _REASONING), str):
        turn.thoughts.append(thought)
    elif holder.get("reasoning_content") == "":
        turn.thoughts.append("")


def add_content(turn: Turn, content: Any) -> None:
    """Add a string, or a list of blocks."""
    if isinstance(content, str):
        turn.texts.append(content)
    elif isinstance(content, list):
        if not content:
            turn.texts.append("")
        for block in content:
            add_block(turn, block)
    elif isinstance(content, dict):
        if "parts" in content:
            add_content(turn, content["parts"])
        else:
            turn.texts.append(as_text(content.get("text", content.get("answer", content))))
    elif content is not None:
        raise TypeError(content)


def add_block(turn: Turn, block: Any) -> None:
    """Add one block of content. Images, signatures and the like are passed over."""
    if isinstance(block, str):
        turn.texts.append(block)
    elif (kind := block.get("type")) in _CALL_BLOCKS:
        _add_call(turn, block)
    elif call := first_of(block, ("functionCall", "function_call", "toolUse")):
        _add_call(turn, call)
    elif kind in _RESULT_BLOCKS:
        result = as_text(first_of(block, ("content", "output")))
        turn.results.append((first_of(block, _CALL_ID), result))
    elif answer := first_of(block, ("functionResponse", "function_response")):
        turn.results.append((answer.get("id"), as_text(answer.get("response"))))
    elif kind in ("thinking", "reasoning") or block.get("thought"):
        hidden = block.get("redacted")
        keys = ("summary",) if hidden else ("thinking", "reasoning", "text", "content", "summary")
        inner = Turn()
        add_content(inner, next(filter(None, map(block.get, keys)), None))
        turn.thoughts += inner.texts
    elif kind == "message":
        add_content(turn, block.get("content"))
    elif isinstance(text := block.get("text", block.get("refusal")), str):
        turn.texts.append(text)
    elif kind is None and isinstance(block.get("content"), list):
        add_content(turn, block["content"])


def _add_call(turn: Turn, call: Json) -> None:
    function = first_of(call, ("function", "custom"))
    inner = function if isinstance(function, dict) else call
    name = inner.get("name") or (function if isinstance(function, str) else "")
    arguments = as_text(first_of(inner, ("arguments", "input", "args", "action")))
    turn.calls.append((first_of(call, _CALL_ID), ToolCall(str(name), arguments)))


def as_text(value: object) -> str:
    """A string as it is, and a parsed value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def decoded(value: object) -> Any:
    """JSON that a table or an export keeps in a string, parsed; anything else as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _count(value: object) -> int | None:
    if value is None:
        return None
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 12 else None
