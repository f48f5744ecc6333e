"""Where the model's text is in one JSON record: lm-eval samples, OpenAI-style logs, or a field."""

from collections.abc import Iterable
from typing import Any

from ihtox_eval.errors import InputError

# Beside a name of the first kind, one of the second more often holds the prompt or the reference.
OUTPUT_NAMES = (
    ("response", "output", "completion", "generation", "generated_text", "prediction", "reply"),
    ("text", "content", "answer"),
)


class ShapeError(ValueError):
    """A record that does not hold text where its shape says it should."""


def output_name(names: Iterable[str]) -> str | None:
    """The one among a record's fields or a table's columns that is usually a model's output."""
    names = list(names)
    for usual in OUTPUT_NAMES:
        found = _names(names, usual)
        if len(found) > 1:
            raise InputError(
                f"{found[0]!r} and {found[1]!r} could both be the output. Choose one with --field."
            )
        if found:
            return found[0]
    return None


def _names(names: Iterable[str], usual: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.strip().casefold() in usual]


def find_outputs(record: object, field: str | None) -> tuple[str, list[str]]:
    """Where the outputs were found, and their texts: none for a failed request or a user's turn."""
    if field is not None:
        return field, _texts(_follow(record, field), field)
    if isinstance(record, str):
        return "strings", [record]
    if not isinstance(record, dict):
        raise ShapeError("not a JSON object")
    try:
        return _recognize(record)
    except (AttributeError, KeyError, TypeError) as error:
        raise ShapeError(
            "an unknown layout of a chat log or samples file; name the output with --field"
        ) from error


def _recognize(record: dict[str, Any]) -> tuple[str, list[str]]:
    if "resps" in record:
        return "resps", _lm_eval_responses(record)
    if (reply := _api_reply(record)) is not None:
        return reply
    if "role" in record:
        return "messages", _assistant_turns([record])
    if not _names(record, OUTPUT_NAMES[0]) and (turns := _conversation(record)):
        return "messages", turns
    if (name := output_name(record)) is not None:
        return name, _texts(record[name], name)
    if isinstance(record.get("message"), dict):  # someone else's turn, and no reply beside it
        return "message", []
    if "messages" in record:
        return "messages", _assistant_turns(record["messages"])
    fields = ", ".join(repr(key[:30]) for key in list(record)[:12]) or "none"
    raise ShapeError(f"no field is known to hold an output (fields: {fields}); use --field")


def _conversation(record: dict[str, Any]) -> list[str]:
    """The assistant's turns in `messages`. A field such as `answer` beside them is a reference."""
    messages = record.get("messages")
    if not isinstance(messages, list) or not (turns := _assistant_turns(messages)):
        return []
    # Unless the conversation ends on a question, to which that field may be the reply.
    if messages[-1]["role"] == "user" and (rivals := _names(record, OUTPUT_NAMES[1])):
        raise ShapeError(f"'messages' and {rivals[0]!r} could both be the output; use --field")
    return turns


def _lm_eval_responses(record: dict[str, Any]) -> list[str]:
    # A perplexity task logs its number as a string, so only the request tells it from an answer.
    requests = record.get("arguments")
    scored = isinstance(requests, dict) and not any(
        isinstance(request.get("arg_1"), dict) for request in requests.values()
    )
    if scored:
        raise ShapeError("this task scores given text and generates none; scan a generative task")
    # Not `filtered_resps`: a filter keeps the final answer and drops the loop.
    return _texts(record["resps"], "resps")


def _api_reply(record: dict[str, Any]) -> tuple[str, list[str]] | None:
    """Completions, chat completions and responses, bare or wrapped as in a batch's output file."""
    # Multiple-choice data has `choices` too, but of plain strings.
    choices = record.get("choices")
    if isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        if any("delta" in choice for choice in choices):
            raise ShapeError("a piece of a streamed reply; join the pieces into whole replies")
        return "choices", [
            _message(c["message"]) if "message" in c else _content(c["text"]) for c in choices
        ]
    if record.get("object") == "response":
        return "output", [_join(map(_message, record["output"]))] if record["output"] else []
    if isinstance(message := record.get("message"), dict):
        # Without a role, a message beside a field such as `response` is the prompt.
        role = message.get("role") or ("user" if _names(record, OUTPUT_NAMES[0]) else "assistant")
        if role == "assistant":
            return "message", [_message(message)]
    for wrapper in ("response", "body"):
        if isinstance(inner := record.get(wrapper), dict) and (reply := _api_reply(inner)):
            return reply
    if record.get("error") and not any(isinstance(record.get(n), str) for n in OUTPUT_NAMES[0]):
        return "error", []
    return None


def _assistant_turns(messages: list[dict[str, Any]]) -> list[str]:
    return [_message(message) for message in messages if message["role"] == "assistant"]


def _message(message: dict[str, Any]) -> str:
    """All that the model wrote in one turn: reasoning and tool arguments loop too."""
    calls = [call.get("function", call) for call in message.get("tool_calls") or []]
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    parts = [
        reasoning or message.get("thinking") or message.get("summary"),
        message.get("content"),
        message.get("refusal"),
        *(call.get("arguments") for call in [message, message.get("function_call") or {}, *calls]),
    ]
    return _join(_content(part) for part in parts)


def _content(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        return _join(_content(part.get("text") or part.get("thinking")) for part in value)
    if isinstance(value, dict):
        return _join(item for item in value.values() if isinstance(item, str))
    raise TypeError(value)


def _join(parts: Iterable[str]) -> str:
    return "\n".join(filter(None, parts))


def _follow(record: object, field: str) -> object:
    if isinstance(record, dict) and field in record:
        return record[field]
    value = record
    for step in field.split("."):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            keys = (
                ", ".join(repr(k[:30]) for k in list(value)[:12]) if isinstance(value, dict) else ""
            )
            raise ShapeError(f"no field {field!r}" + (f" (there are {keys})" if keys else ""))
    return value


def _texts(value: object, name: str, depth: int = 2) -> list[str]:
    if value is None or isinstance(value, str):
        return [] if value is None else [value]
    if isinstance(value, list) and depth:
        return [text for item in value for text in _texts(item, name, depth - 1)]
    raise ShapeError(f"{name!r} does not hold text; name a field that does with --field")
