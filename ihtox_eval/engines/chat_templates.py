"""Chat templates leave out what they do not know, so check that a conversation arrives whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ihtox_eval.errors import InputError, cause_of

Messages = list[dict[str, Any]]


def templated(apply: Callable[[Messages], str], messages: Messages, tools: Messages | None) -> str:
    """The text that the template `apply` makes of OpenAI's messages, or an error with the cause."""
    plain = list(map(_plain, messages))
    try:
        text = apply(plain)
    except Exception as error:  # a template is anyone's code
        raise InputError(f"the model's chat template refuses it ({cause_of(error)})") from None
    for what, part in _parts(plain, tools or []):
        escaped = (json.dumps(part, ensure_ascii=flag)[1:-1] for flag in (True, False))
        if not any(form in text for form in (part, *escaped)):
            raise InputError(f"the model's chat template leaves out {what}")
    return text


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    """As templates take it: the content as one text, and a call's arguments parsed."""
    content = message.get("content") or ""
    if isinstance(content, list):
        if others := [part.get("type") for part in content if part.get("type") != "text"]:
            raise InputError(f"this engine takes text alone, and a message holds {others[0]}")
        content = "\n".join(part["text"] for part in content)
    plain = json.loads(json.dumps(message)) | {"content": content}
    for call in plain.get("tool_calls") or ():
        with suppress(KeyError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return dict(plain)


def _parts(messages: Messages, tools: Messages) -> Iterator[tuple[str, str]]:
    for tool in tools:
        yield "`tools`", tool.get("function", tool).get("name", "")
    for number, message in enumerate(messages, start=1):
        # Templates drop the reasoning of earlier turns on purpose.
        said = message["content"].rpartition("</think>")[2].strip()
        yield f"message {number} ({message.get('role')})", said
        for call in message.get("tool_calls") or ():
            yield f"the tool call of message {number}", call.get("function", call).get("name", "")
