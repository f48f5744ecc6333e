"""The one reader of messages. Logs and gateways mix the APIs' forms, so it takes all of them."""

from typing import Any

from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.turns import MODEL_ROLES, ToolResult, Turn
from ihtox_eval.wire.values import Json, ShapeError, as_list, as_text, decoded, first_of, words

ROLE = words("role from speaker sender author.role author type")
TOOL_ROLES = words("tool function observation ipython tool_result toolresult function_response")
_ROLES = {*MODEL_ROLES, *TOOL_ROLES, *words("user human prompter customer system developer exit")}

CONTENT = words("content parts value text message")
REASONING = words("reasoning_content reasoning thinking thinking_text")
_CALL_ID = words("tool_call_id tool_use_id call_id")
_ARGUMENTS = words("arguments input args action operation code server_tool_call")

# Types of blocks. A provider's own tools count as calls, but a chat request cannot carry them.
_TEXTS = (None, *words("text input_text output_text refusal"))
_THOUGHTS = words("thinking reasoning redacted_thinking")
_FUNCTION_CALLS = words("tool_use tool_call function_call")
_PROVIDER_CALLS = words(
    "server_tool_use mcp_tool_use custom_tool_call mcp_call local_shell_call shell_call "
    "apply_patch_call code_interpreter_call server_tool_call"
)
_FUNCTION_RESULTS = words("tool_result function_call_output tool_call_response")
_PROVIDER_RESULTS = words(
    "custom_tool_call_output local_shell_call_output shell_call_output apply_patch_call_output"
)
_CALLS, _RESULTS = _FUNCTION_CALLS + _PROVIDER_CALLS, _FUNCTION_RESULTS + _PROVIDER_RESULTS
_ITEMS = (*_CALLS, *_RESULTS, "reasoning")


class ContentError(TypeError, ValueError):
    """Content such as a number."""

    def __init__(self, content: object) -> None:
        super().__init__(f"a message's content is {as_text(content)[:30]}, not text")


def role_of(message: Json) -> str | None:
    """Who wrote `message`, if it says so in a word that we know."""
    for path in ROLE:
        role = first_of(message, (path,))
        if isinstance(role, str) and (role := role.strip().casefold()) in _ROLES:
            return role
    return None


def is_item(record: Json) -> bool:
    """A call, a result or reasoning that stands on its own, as in OpenAI's Responses."""
    return record.get("type") in _ITEMS and "value" not in record


def is_message(record: object) -> bool:
    if not isinstance(record, dict):
        return False
    return is_item(record) or (not record.keys().isdisjoint(CONTENT) and bool(role_of(record)))


def are_blocks(value: object) -> bool:
    """Whether `value` lists the parts of one reply, and not several replies."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    return any(item.get("type") in (*_CALLS, *_THOUGHTS, "text", "output_text") for item in value)


def read_turn(message: Json, default_role: str | None = None) -> Turn:
    if is_item(message):
        turn = Turn("tool" if message["type"] in _RESULTS else "assistant")
        add_block(turn, message)
        return turn
    if (role := role_of(message) or default_role) is None:
        name = str(first_of(message, ROLE))[:30]
        raise ShapeError(f"the role {name!r} is not known as the model's or another's; use --field")
    turn = Turn(role, given=message.get("source") == "input")
    content = next((message[key] for key in CONTENT if message.get(key) is not None), None)
    if role in TOOL_ROLES and "parts" not in message:
        _add_result(turn, message, first_of(message, (*CONTENT, "error.message")))
    elif role == "function_call":
        _add_sharegpt_calls(turn, content)
    else:
        add_content(turn, content)
    if turn.by_model:
        add_reasoning(turn, message)
        add_content(turn, message.get("refusal"))
        calls = first_of(message, ("tool_calls", "toolCalls")) or ()
        for call in filter(None, [message.get("function_call"), *calls]):
            add_call(turn, call)
        turn.read_metadata(message)
    return turn


def add_reasoning(turn: Turn, holder: Json) -> None:
    """Add the reasoning that stands beside a text."""
    if isinstance(thought := first_of(holder, ("thinking.text", *REASONING)), str):
        turn.thoughts.append(thought)
    elif holder.get("reasoning_content") == "":
        turn.thoughts.append("")


def add_content(turn: Turn, content: Any) -> None:
    """Add a string, a list of blocks, or an object."""
    if isinstance(content, str):
        turn.texts.append(content)
    elif isinstance(content, list):
        for block in content or [""]:
            add_block(turn, block)
    elif isinstance(content, dict) and "parts" in content:
        add_content(turn, content["parts"])
    elif isinstance(content, dict):  # a single block, or structured output that was parsed
        turn.texts.append(as_text(content.get("text", content.get("answer", content))))
        if "text" not in content:
            _add_other(turn, {"type": content.get("type") or next(iter(content), "")})
    elif content is not None:
        raise ContentError(content)


def add_block(turn: Turn, block: Any) -> None:
    if isinstance(block, str):
        turn.texts.append(block)
        return
    if not isinstance(block, dict):
        raise ContentError(block)
    kind = block.get("type")
    if kind in _CALLS:
        add_call(turn, block)
    elif call := first_of(block, ("functionCall", "function_call", "toolUse")):
        add_call(turn, call)
    elif kind in _RESULTS:
        _add_result(turn, block, first_of(block, ("content", "output", "response", "result")))
    elif result := first_of(block, ("functionResponse", "function_response")):
        _add_result(turn, result, result.get("response"))
    elif kind in _THOUGHTS or block.get("thought"):
        is_hidden = block.get("redacted")
        keys = ("summary",) if is_hidden else words("thinking reasoning text content summary")
        add_content(inner := Turn(), next(filter(None, map(block.get, keys)), None))
        turn.thoughts += inner.texts
    elif kind == "message" or (kind is None and isinstance(block.get("content"), list)):
        add_content(turn, block.get("content"))
    elif isinstance(text := _text_in(block), str):
        turn.texts.append(text)
        if kind not in _TEXTS:
            _add_other(turn, block)
    else:
        _add_other(turn, block)


def _text_in(block: Json) -> object:
    """OpenTelemetry and AgentDojo call a text block's text `content`."""
    other = block.get("content") if block.get("type") == "text" else block.get("refusal")
    return block.get("text", other)


def tool_name(call: Json) -> str:
    """In Responses, the tools of two namespaces may share a name."""
    return ".".join(str(part) for part in map(call.get, ("namespace", "name")) if part)


def add_call(turn: Turn, call: Json) -> None:
    function, kind = first_of(call, ("function", "custom")), call.get("type")
    inner = function if isinstance(function, dict) else call
    name = tool_name(inner) or (function if isinstance(function, str) else "")
    if kind in (*_PROVIDER_CALLS, "custom"):
        _add_other(turn, {"type": kind})
        name = name or kind
    arguments = as_text(first_of(inner, _ARGUMENTS))
    turn.calls.append((first_of(call, (*_CALL_ID, "id")), ToolCall(str(name), arguments)))


def _add_sharegpt_calls(turn: Turn, content: Any) -> None:
    calls = as_list(decoded(content))
    if calls and all(
        isinstance(call, dict) and call.keys() & {"name", "function"} for call in calls
    ):
        for call in calls:
            add_call(turn, call)
    else:  # such as JSON that a loop left unfinished
        turn.calls.append((None, ToolCall(turn.role, as_text(content))))
        _add_other(turn, {"type": turn.role})


def _add_result(turn: Turn, holder: Json, content: Any) -> None:
    name = first_of(holder, ("name", "tool_name"))
    turn.results.append(ToolResult(content, first_of(holder, _CALL_ID), holder.get("id"), name))
    if holder.get("type") in _PROVIDER_RESULTS:
        _add_other(turn, {"type": holder["type"]})


def _add_other(turn: Turn, block: Json) -> None:
    turn.other_blocks.append((len(turn.texts), block))
