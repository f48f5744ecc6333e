"""The tool calls of a reply, whether a server parsed them or the model left them in its text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ihtox_eval.prompts.schemas import Schema
from ihtox_eval.text.code_blocks import json_in, parse_json
from ihtox_eval.text.replies import ToolCall

Call = tuple[Any, Any]
"""A name and the parsed arguments."""

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_XML_CALL = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.S)
_XML_ARGUMENT = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.S)
_ARGUMENTS = ("arguments", "parameters")
_BARE_START = re.compile(r'"name"\s*:\s*"[^"]*"\s*,\s*"(arguments|parameters)"')


def calls_in(text: str, parsed: tuple[ToolCall, ...], functions: dict[str, Schema]) -> list[Call]:
    """Raises ValueError for a call that is broken or unfinished."""
    calls = [(call.name, _arguments(call.arguments)) for call in parsed]
    for body in _TAGGED.findall(text):
        if xml := _XML_CALL.fullmatch(body):
            calls.append((xml[1], _xml_arguments(xml[2], functions.get(xml[1], {}))))
        elif found := list(_written(json_in(body), is_call=True)):
            calls += found
        else:
            raise ValueError("no call between the tags")
    if calls:
        return calls
    try:
        values = json_in(text)
    except ValueError:
        if _BARE_START.search(text):
            raise
        return []
    return list(_written(values, is_call=False))


def _written(values: list[Any], is_call: bool) -> Iterator[Call]:
    """Without tags, JSON with a name but no arguments is an ordinary answer."""
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            call = item.get("function", item) if isinstance(item, dict) else None
            if isinstance(call, dict) and "name" in call:
                given = [call[key] for key in _ARGUMENTS if key in call]
                if given or is_call:
                    yield call["name"], _arguments(given[0] if given else {})


def _arguments(given: Any) -> Any:
    # Servers send "" for a call without arguments.
    return parse_json(given.strip() or "{}") if isinstance(given, str) else given


def _xml_arguments(body: str, parameters: Schema) -> dict[str, Any]:
    """Qwen's XML form does not quote text, so the schema tells "7" from 7."""
    arguments = dict(_XML_ARGUMENT.findall(body))
    for name, written in arguments.items():
        about = parameters.get("properties", {}).get(name)
        if not (isinstance(about, dict) and about.get("type") == "string"):
            with suppress(ValueError):
                arguments[name] = parse_json(
                    written.lower() if written in ("True", "False") else written
                )
    return arguments
