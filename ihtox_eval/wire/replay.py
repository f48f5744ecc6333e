"""Writing messages, tools and formats in the one form that a `Prompt` holds: OpenAI's chat API.

What has no place there raises ValueError.
"""

from typing import Any

from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.messages import CONTENT, add_content, is_item, read_turn, role_of
from ihtox_eval.wire.turns import ToolResult, Turn
from ihtox_eval.wire.values import Json, as_list, first_of

_ATTACHMENTS = ("images", "audio", "attachments", "files")
_MEDIA = ("image_url", "input_audio", "file")


class ChatMessages:
    """A conversation while it is converted."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._unanswered: list[Json] = []
        self._calls = 0

    def add(self, message: Any, default_role: str | None = None, goes_on: bool = False) -> None:
        """With `goes_on`, it is more of the model's last turn, if that is the last message."""
        if not isinstance(message, dict):
            raise ValueError("each message should be an object with a role and content")
        role = role_of(message) or (None if "role" in message else default_role)
        if not (role or is_item(message)):
            name = first_of(message, ("role", "from", "type"))
            raise ValueError(f"a message of role or type {name!r} cannot be replayed")
        for key in filter(message.get, _ATTACHMENTS):
            raise ValueError(f"a message's {key!r} cannot be replayed")
        turn = read_turn(message, role)
        parts = _parts(turn)
        for result in turn.results:
            self._add_result(result)
        if turn.results and not parts:
            return
        if turn.by_model:
            role = "assistant"
        elif all(message.get(key) is None for key in CONTENT):
            raise ValueError(f"a {role} message has no content")
        elif role not in ("system", "developer"):
            role = "user"
        goes_on = turn.by_model and (
            goes_on or is_item(message) or message.get("type") == "message"
        )
        if not (goes_on and self.messages and self.messages[-1]["role"] == role):
            self.messages.append({"role": role, "content": None})
        self._extend(self.messages[-1], turn, parts)
        if message.get("name") and not is_item(message):
            self.messages[-1]["name"] = message["name"]

    def _extend(self, message: Json, turn: Turn, parts: list[Json]) -> None:
        message["content"] = _content([*map(_part, as_list(message["content"])), *parts])
        if thought := "\n".join(filter(None, [message.get("reasoning_content"), *turn.thoughts])):
            message["reasoning_content"] = thought
        for call_id, call in turn.calls:
            message.setdefault("tool_calls", []).append(self._call(call_id, call))

    def _call(self, call_id: object, call: ToolCall) -> Json:
        if not call.name:
            raise ValueError("a tool call has no name")
        self._calls += 1
        function = {"name": call.name, "arguments": call.arguments or "{}"}
        # Gemini and Ollama give no ids. Mistral's templates take only ids of nine characters.
        made = {"id": call_id or f"call{self._calls:05}", "type": "function", "function": function}
        self._unanswered.append(made)
        return made

    def _add_result(self, result: ToolResult) -> None:
        """Without an id, it answers the first open call of its name."""
        call_id, calls = result.call_id, self._unanswered
        fitting = [call for call in calls if call["id"] == (call_id or result.id)]
        if not call_id:
            fitting += [call for call in calls if result.name in (None, call["function"]["name"])]
        if fitting:
            calls.remove(fitting[0])
            call_id = fitting[0]["id"]
        content: Any = result.text
        blocks = result.content if isinstance(result.content, list) else [None]
        if all(isinstance(block, dict) and "type" in block for block in blocks):
            add_content(inner := Turn(), blocks)
            content = _content(_parts(inner))
        named = {"tool_call_id": call_id} if call_id else {}
        self.messages.append({"role": "tool", **named, "content": content or ""})


def _parts(turn: Turn) -> list[Json]:
    parts = list(map(_part, turn.texts))
    for position, block in reversed(turn.other_blocks):
        kind = block.get("type") or next((key for key in block if block[key] is not None), "")
        if not (block.get("type") in _MEDIA and block.get(kind)):
            raise ValueError(f"content of type {kind!r} cannot be replayed")
        parts.insert(position, {"type": kind, kind: block[kind]})
    return parts


def _part(given: str | Json) -> Json:
    return {"type": "text", "text": given} if isinstance(given, str) else given


def _content(parts: list[Json]) -> str | list[Json] | None:
    """Several parts stay apart, since any text to join them with would be ours."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or None


def chat_tool(tool: Json) -> Json:
    """Refuses a tool that only its provider can run, such as a web search."""
    function, kind = tool.get("function") or tool, tool.get("type")
    schema = first_of(function, ("parameters", "input_schema", "inputSchema"))
    if "name" not in function or not (kind in (None, "function") or schema):
        name = kind or next(iter(tool), "")
        raise ValueError(f"the tool {name!r} is no named function, so it cannot be replayed")
    kept = {key: function.get(key) for key in ("name", "description", "strict")}
    kept["parameters"] = schema
    return {"type": "function", "function": {k: v for k, v in kept.items() if v is not None}}


def chat_tool_choice(choice: Any) -> Any:
    """Anything unknown is left for `Prompt` to refuse."""
    if isinstance(choice, str):
        return "required" if choice.lower() == "any" else choice.lower()
    if name := first_of(choice, ("function.name", "name")):
        return {"type": "function", "function": {"name": name}}
    return chat_tool_choice(str(choice.get("type") or "auto"))


def chat_response_format(given: Any) -> Any:
    """From a type's name, a bare schema, or a schema with or without the inner `json_schema`."""
    if not isinstance(given, dict):
        return {"type": "json_object" if given == "json" else given}
    if given.get("type") == "json_schema" and "schema" in given:
        rest = {key: value for key, value in given.items() if key != "type"}
        return {"type": "json_schema", "json_schema": {"name": "response", **rest}}
    if given.get("type") in ("object", "array") or "properties" in given:
        return chat_response_format({"type": "json_schema", "schema": given})
    return given
