"""Messages of any provider in OpenAI's chat form. What has no place there raises ValueError."""

import json
from typing import Any

from ihtox_eval.logs.fields import Json, first_of
from ihtox_eval.wire.messages import (
    MODEL_ROLES,
    TOOL_ROLES,
    as_text,
    decoded,
    read_turn,
    role_of,
)

_CONTENT = ("content", "parts", "value", "text", "message")
_TEXTS = (None, "text", "input_text", "output_text")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "function_call_output")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_ATTACHED = ("images", "audio", "attachments", "files")


def is_message(record: object) -> bool:
    """A chat message, or an item of OpenAI's Responses."""
    if not isinstance(record, dict):
        return False
    is_item = record.get("type") in (*_CALLS, *_RESULTS, "reasoning")
    return is_item or bool(role_of(record) and not record.keys().isdisjoint(_CONTENT))


class Chat:
    """A conversation while it is converted."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._waiting: list[Json] = []  # the calls that have no result yet
        self._calls = 0

    def add(self, message: Any, default_role: str | None = None, goes_on: bool = False) -> None:
        """With `goes_on`, it is more of the model's last turn, if that is the last message."""
        if not isinstance(message, dict):
            raise ValueError("each message should be an object with a role and content")
        if message.get("type") in (*_CALLS, *_RESULTS, "reasoning") and "value" not in message:
            self._add("assistant", [message], {}, goes_on=True)
            return
        if (role := role_of(message) or (None if "role" in message else default_role)) is None:
            name = first_of(message, ("role", "from", "type"))
            raise ValueError(f"a message of role or type {name!r} cannot be replayed")
        for key in filter(message.get, _ATTACHED):
            raise ValueError(f"a message's {key!r} cannot be replayed")
        content = next((message[key] for key in _CONTENT if message.get(key) is not None), None)
        if isinstance(content, dict) and "parts" in content:
            content = content["parts"]
        if role == "function_call":  # ShareGPT
            calls = decoded(content)
            self._add("assistant", None, {"tool_calls": _listed(calls)}, goes_on=False)
        elif role in TOOL_ROLES and "parts" not in message:
            self._add_result(message, content or first_of(message, ("error.message",)))
        elif role in MODEL_ROLES:
            self._add("assistant", content, message, goes_on or message.get("type") == "message")
        else:
            role = role if role in ("system", "developer") else "user"
            self._add(role, content, message, goes_on=False)

    def _add(self, role: str, content: Any, about: Json, goes_on: bool) -> None:
        parts: list[Json] = []
        calls = [*(first_of(about, ("tool_calls", "toolCalls")) or ())]
        calls += filter(None, [about.get("function_call")])
        thought = first_of(about, ("reasoning_content", "reasoning", "thinking"))
        thoughts, had_result = [thought] if isinstance(thought, str) else [], False
        for block in _listed(about.get("refusal") if content is None else content):
            kind = block.get("type") if isinstance(block, dict) else None
            if not isinstance(block, dict):
                parts.append(_part(block))
            elif call := first_of(block, ("functionCall", "function_call", "toolUse")):
                calls.append(call)
            elif kind in _CALLS:
                calls.append(block)
            elif result := first_of(block, ("functionResponse", "function_response")):
                had_result = self._add_result(result, result.get("response"))
            elif kind in _RESULTS:
                had_result = self._add_result(block, first_of(block, ("content", "output")))
            elif kind in _THOUGHTS or block.get("thought"):
                thoughts += read_turn({"content": [block]}, "assistant").thoughts
            else:
                parts.append(_part(block))
        if had_result and not parts:
            return
        if role != "assistant" and content is None:
            raise ValueError(f"a {role} message has no content")
        if not (goes_on and self.messages and self.messages[-1]["role"] == role):
            self.messages.append({"role": role, "content": None})
        message = self.messages[-1]
        message["content"] = _content([*map(_part, _listed(message["content"])), *parts])
        if about.get("name"):
            message["name"] = about["name"]
        if thought := "\n".join(filter(None, [message.get("reasoning_content"), *thoughts])):
            message["reasoning_content"] = thought
        if calls:
            message.setdefault("tool_calls", []).extend(map(self._call, calls))

    def _call(self, given: Json) -> Json:
        if given.get("type") == "custom":
            raise ValueError("a call of type 'custom' cannot be replayed")
        ((name, call),) = read_turn({"tool_calls": [given]}, "assistant").calls
        if not call.name:
            raise ValueError("a tool call has no name")
        self._calls += 1
        function = {"name": call.name, "arguments": call.arguments or "{}"}
        # Gemini and Ollama give no ids. Mistral's templates take only ids of nine characters.
        made = {"id": name or f"call{self._calls:05}", "type": "function", "function": function}
        self._waiting.append(made)
        return made

    def _add_result(self, about: Json, content: Any) -> bool:
        """Without an id, it answers the first open call of its name."""
        call_id = first_of(about, ("tool_call_id", "tool_use_id", "call_id"))
        name = first_of(about, ("name", "tool_name"))
        fitting = [call for call in self._waiting if call["id"] == (call_id or about.get("id"))]
        if not call_id:
            fitting += [call for call in self._waiting if name in (None, call["function"]["name"])]
        if fitting:
            self._waiting.remove(fitting[0])
            call_id = fitting[0]["id"]
        is_blocks = isinstance(content, list) and all(
            isinstance(block, dict) and "type" in block for block in content
        )
        said = _content(list(map(_part, content))) if is_blocks else as_text(content)
        named = {"tool_call_id": call_id} if call_id else {}
        self.messages.append({"role": "tool", **named, "content": said or ""})
        return True


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _part(block: Any) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if not isinstance(block, dict):
        raise ValueError(f"a message's content is {json.dumps(block)[:30]}, not text")
    kind = block.get("type")
    if kind in _TEXTS and isinstance(block.get("text"), str):
        return {"type": "text", "text": block["text"]}
    if kind in ("image_url", "input_audio", "file", "refusal") and block.get(kind):
        return {"type": kind, kind: block[kind]}
    name = kind or next((key for key in block if block[key] is not None), "")
    raise ValueError(f"content of type {name!r} cannot be replayed")


def _content(parts: list[Json]) -> str | list[Json] | None:
    """Several parts stay apart, since any text to join them with would be ours."""
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or None
