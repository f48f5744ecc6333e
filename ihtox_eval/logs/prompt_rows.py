"""One record, whether a row that a user wrote or a logged request, as a prompt."""

import json
from typing import Any

from ihtox_eval.logs.fields import OUTPUT_NAMES, field_list, named
from ihtox_eval.logs.prompt_fields import (
    CHECKS,
    EXTRAS,
    PROMPTS,
    SYNONYMS,
    VAGUE,
    WRAPPERS,
    answer_check,
    known_name,
    renamed,
)
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.wire import replay
from ihtox_eval.wire.apis import APIS, to_chat
from ihtox_eval.wire.messages import is_message
from ihtox_eval.wire.turns import has_metadata
from ihtox_eval.wire.values import Json, as_list, as_text, decoded

LATER_TURNS = "turns"

_SETTINGS = ("generation_config", "options", "config", "parameters")
# Beside the APIs' own names, those of transformers, lm-eval, HELM and data sets.
_DECODING = {"do_sample", "max_new_tokens", "max_gen_toks"}.union(*(api.decoding for api in APIS))
_UNREPLAYABLE = ("multimodal_prompt", "image", "history", "chat_history")
_JSON_FIELDS = ("schema", "expected_json", "must_repeat", "tools", "guided_json")
_MESSAGE_LISTS = ("messages", "contents")
_PARTS_OF_QUESTION = ("context", "passage", "choices", "options")
_OF_RESPONSES = ("choices", "candidates", "resps", "done", "role", "usage", "error", "result")
_ONLY_RESPONSE = "this record holds only a response, and no request or field named 'prompt'"


def to_prompt(record: Json, unused: set[str]) -> Prompt:
    """Raises ValueError. `unused` gains the record's decoding settings, and LATER_TURNS."""
    row, is_request = _unwrapped(record_row := renamed(record))
    for key in _SETTINGS:
        if isinstance(settings := row.get(key), dict):
            extras = {name: settings[name] for name in settings if known_name(name) in EXTRAS}
            row = renamed(extras) | row
            unused.update(_DECODING.intersection(settings))
    unused.update(_DECODING.intersection(row))
    if isinstance(turns := row.get("turns"), list) and turns[1:] and not is_message(turns[0]):
        unused.add(LATER_TURNS)
    for key in filter(row.get, _UNREPLAYABLE):
        raise ValueError(f"{key!r} cannot be replayed")
    row |= {name: _parsed(row, name) for name in _JSON_FIELDS if name in row}
    fields = {key: row[key] for key in (*CHECKS, "stop") if key in row}
    fields |= _tools_and_format(row) | _conversation(row, is_request)
    return Prompt.model_validate(answer_check(row | record_row, fields) | fields)


def _unwrapped(row: Json) -> tuple[Json, bool]:
    """With the request's fields brought up, and whether there was a request apart."""
    for key in WRAPPERS:
        inner = decoded(row.get(key))
        if not isinstance(inner, dict):
            continue
        # An `input` may be JSON for the model to read, or a template's variables.
        if key == "input" and ("instruction" in row or inner.keys().isdisjoint(_MESSAGE_LISTS)):
            continue
        inner, _ = _unwrapped(renamed(inner))
        if "messages" in inner or ("prompt" not in row and not inner.keys().isdisjoint(PROMPTS)):
            return {name: row[name] for name in (*CHECKS, *EXTRAS) if name in row} | inner, True
    extra = row.get("extra_body")
    return (renamed(extra) | row if isinstance(extra, dict) else row), False


def _parsed(row: Json, name: str) -> Any:
    """Tables and some data sets keep JSON in a string."""
    try:
        return json.loads(row[name]) if isinstance(row[name], str) else row[name]
    except ValueError as error:
        raise ValueError(f"{name!r} should hold JSON ({error})") from error


def _tools_and_format(row: Json) -> Json:
    """What constrains the reply, in OpenAI's chat form."""
    tools, fields = as_list(row.get("tools")), {}
    if not all(isinstance(tool, dict) for tool in tools):
        raise ValueError("tools should be a list of objects, each with a name and parameters")
    choice = row.get("tool_choice") or ("tools" in row and row.get("function_call"))
    request = to_chat(row | {"tools": tools, "tool_choice": decoded(choice)})
    if request["tools"]:
        fields["tools"] = list(map(replay.chat_tool, request["tools"]))
    if choice:
        fields["tool_choice"] = replay.chat_tool_choice(request["tool_choice"])
    if given := decoded(request.get("response_format")):
        fields["response_format"] = replay.chat_response_format(given)
    return fields


def _conversation(row: Json, is_request: bool) -> Json:
    said, chat = _said(row), replay.ChatMessages()
    if system := row.get("system"):
        chat.add({"role": "system", "content": system})
    elif isinstance(said, str):
        return {"prompt": said}
    for message in [{"content": said}] if isinstance(said, str) else said:
        is_gemini = isinstance(message, dict) and "parts" in message
        chat.add(message, "user" if is_gemini or isinstance(said, str) else None)
    messages = chat.messages
    for message in messages:
        if message["content"] is None and "tool_calls" not in message:
            message["content"] = ""
    if is_request and messages and messages[-1]["role"] == "assistant":
        raise ValueError("the request ends in a prefilled answer, which cannot be replayed")
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] in ("user", "tool") for message in messages):
        raise ValueError(_ONLY_RESPONSE if len(said) > len(messages) else "no user message")
    return {"messages": messages}


def _said(row: Json) -> str | list[Any]:
    """The prompt's text, or its messages."""
    if "messages" in row and not isinstance(row["messages"], int):
        messages = row["messages"]
        if isinstance(messages, str) and messages.lstrip().startswith(("[", "{")):
            messages = _parsed(row, "messages")
        messages = [messages] if isinstance(messages, dict) else messages
        # Data sets often repeat the first question beside the conversation.
        if "prompt" in row and json.dumps(row["prompt"])[1:-1] not in json.dumps(messages):
            raise ValueError("there is both a prompt and messages. Remove one")
        if isinstance(messages, str) and "model" in row and "input" not in row:
            return messages  # Gemini's client takes a bare text as `contents`
        if not isinstance(messages, list):
            raise ValueError("'messages' (or 'conversation') should be a list of messages")
        return messages
    name = _prompt_name(row)
    said = row[name]
    if name == "instruction" and "input" in row:  # Alpaca
        return f"{said}\n\n{as_text(row['input'])}"
    if name == "turns" and isinstance(said, list) and not is_message(said[0]):
        # MT-Bench's later turns need the model's own answer to the first.
        said = said[0]["content"] if isinstance(said[0], dict) else said[0]
    if name == "input" and isinstance(cell := decoded(said), list) and any(map(is_message, cell)):
        return cell
    if isinstance(said, list) and len(said) == 1 and isinstance(said[0], str):
        said = said[0]
    if isinstance(said, str) or (isinstance(said, list) and any(map(is_message, said))):
        return said
    raise ValueError(f"{name!r} should hold one text, or a list of messages")


def _prompt_name(row: Json) -> str:
    if "prompt" in row:
        return "prompt"
    names = [name for name in SYNONYMS if name in row]
    if names == ["instruction", "input"]:
        return "instruction"
    has_output = named(row, (*OUTPUT_NAMES[0], *_OF_RESPONSES)) or has_metadata(row)
    if not names and "user" in row and not row.keys().isdisjoint(("system", "assistant")):
        names = ["user"]  # on its own, it is more likely a person's name
    if not names and isinstance(row.get("message"), str) and named(row, OUTPUT_NAMES[0]):
        names = ["message"]
    if not names and not has_output:
        names = [name for name in VAGUE if isinstance(row.get(name), str)]
    if not names:
        fields = field_list(row) or "none"
        raise ValueError(
            _ONLY_RESPONSE if has_output else f"no prompt or messages (filled in: {fields})"
        )
    parts = [name for name in _PARTS_OF_QUESTION if _is_text(row.get(name))]
    if len(names := names + parts) > 1:
        raise ValueError(
            f"{names[0]!r} and {names[1]!r} could both be part of the prompt. Put all of it in "
            "a field named 'prompt'"
        )
    return names[0]


def _is_text(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, str)
