"""The model calls in traces, by the conventions of OpenTelemetry GenAI and of OpenInference."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ihtox_eval.wire.apis import read_response
from ihtox_eval.wire.messages import read_turn
from ihtox_eval.wire.turns import Turn, share_usage
from ihtox_eval.wire.values import Json, ShapeError, as_list, decoded, first_of, words

_MODEL_OPERATIONS = words("chat text_completion generate_content completion")
# Libraries may name operations as they like. These hold the output of a span inside them again.
_OUTER_SPAN = re.compile("agent|workflow|chain|tool|plan", re.IGNORECASE)
_OTLP_LEVELS = (
    ("resourceSpans", "scopeSpans", "spans"),
    ("resourceLogs", "scopeLogs", "logRecords"),
)
_SPAN_IDS = words("spanId span_id context context.span_id")
SPAN_MARKS = ("resourceSpans", "resourceLogs", *_SPAN_IDS)
_TIMES = words("startTimeUnixNano timeUnixNano start_time")
_GEN_AI_SETTINGS = words("stop_sequences temperature max_tokens top_p")
_REDACTED = "__REDACTED__"


class LoggedCall(NamedTuple):
    """One request to a model and its replies, out of a tool's own record."""

    request: Json
    """Without `messages` if the tool did not keep them."""
    turns: list[Turn]
    labels: Json
    """Its `model` and `timestamp`, and anything else to group by."""


def holds_spans(record: Json) -> bool:
    """An OTLP export, or one span as an SDK prints it or Phoenix exports it."""
    if "resourceSpans" in record or "resourceLogs" in record:
        return True
    if record.keys().isdisjoint(_SPAN_IDS):
        return False
    has_attributes = "attributes" in record or any("attributes." in key for key in record)
    return has_attributes and "name" in record and not record.keys().isdisjoint(_TIMES)


def span_calls(record: Json) -> Iterator[LoggedCall]:
    for span, resource in _spans(record):
        given = _attributes(span)
        llm = _subtree(given, "llm")
        kind = _get(given, "openinference.span.kind") or span.get("span_kind")
        operation = _get(given, "gen_ai.operation.name") or first_of(llm, ("request.type",))
        has_output = _get(given, "gen_ai.output.messages") or "completion" in _subtree(
            given, "gen_ai"
        )
        is_outer = _OUTER_SPAN.search(f"{operation} {kind}")
        if kind == "LLM" and not has_output:
            request, turns = _openinference(given, llm)
        elif operation in _MODEL_OPERATIONS or (has_output and not is_outer):
            request, turns = _gen_ai(given)
        else:
            continue
        turns = turns or [Turn()]
        if cause := _failure(span, given):
            turns[-1].error = cause
        model = _get(given, "gen_ai.response.model") or _get(given, "gen_ai.request.model")
        labels = {"model": model or llm.get("model_name"), "timestamp": first_of(span, _TIMES)}
        yield LoggedCall(request, turns, resource | given | labels)


def _spans(record: Json) -> Iterator[tuple[Json, Json]]:
    """Each span, with the attributes of the service that made it."""
    if record.keys().isdisjoint(levels[0] for levels in _OTLP_LEVELS):
        yield record, _attributes(record.get("resource") or {})
    for resources, scopes, spans in _OTLP_LEVELS:
        for group in record.get(resources) or ():
            resource = _attributes(group.get("resource") or {})
            for scope in group.get(scopes) or ():
                yield from ((span, resource) for span in scope.get(spans) or ())


def _attributes(holder: Json) -> Json:
    """With those of its events, where some libraries put the messages."""
    found = {k.removeprefix("attributes."): v for k, v in holder.items() if "attributes." in k}
    for one in [*(holder.get("events") or ()), holder]:
        given = decoded(one.get("attributes")) or {}
        found |= (
            _otlp_value({"kvlistValue": {"values": given}}) if isinstance(given, list) else given
        )
    return {key: value for key, value in found.items() if value is not None}


def _get(attributes: Json, name: str) -> Any:
    """Phoenix nests the attributes that others keep flat."""
    return attributes[name] if name in attributes else first_of(attributes, (name,))


def _otlp_value(value: Json) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if "arrayValue" in value:
        return list(map(_otlp_value, value["arrayValue"].get("values", ())))
    if "kvlistValue" in value:
        pairs = value["kvlistValue"].get("values", ())
        return {pair["key"]: _otlp_value(pair.get("value") or {}) for pair in pairs}
    if "intValue" in value:
        return int(value["intValue"])
    return next(iter(value.values()), None)


def _subtree(attributes: Json, root: str) -> Json:
    """The attributes under `root` as nested objects, whether they are flattened or not."""
    own = {key: value for key, value in attributes.items() if key.partition(".")[0] == root}
    found = _nested(own).get(root) if own else None
    return found if isinstance(found, dict) else {}


def _nested(value: Any) -> Any:
    """{"a.0.b": 1} becomes {"a": [{"b": 1}]}."""
    if isinstance(value, list):
        return list(map(_nested, value))
    if not isinstance(value, dict):
        return value
    groups: Json = {}
    for key, inner in value.items():
        first, dot, rest = key.partition(".")
        if inner is not None and dot:
            groups[first] = groups[first] if isinstance(groups.get(first), dict) else {}
            groups[first][rest] = inner
        elif inner is not None:
            groups[first] = dict(inner) if isinstance(inner, dict) else inner
    if groups and all(map(str.isdecimal, groups)):
        return [_nested(groups[key]) for key in sorted(groups, key=int)]
    return {key: _nested(inner) for key, inner in groups.items()}


def _failure(span: Json, attributes: Json) -> str | None:
    code = first_of(span, ("status.code", "status.status_code", "status_code"))
    if code not in (2, "STATUS_CODE_ERROR", "ERROR") and "error.type" not in attributes:
        return None
    cause = first_of(span, ("status.message", "status.description", "status_message"))
    return str(cause or attributes.get("error.type") or "the request failed")[:300]


def _gen_ai(attributes: Json) -> tuple[Json, list[Turn]]:
    def get(name: str) -> Any:
        return decoded(_get(attributes, f"gen_ai.{name}"))

    messages, outputs = get("input.messages"), get("output.messages")
    if outputs is None:  # older libraries write gen_ai.completion.0.content and so on
        older = _subtree(attributes, "gen_ai")
        messages, outputs = (
            messages or decoded(older.get("prompt")),
            decoded(older.get("completion")),
        )
    outputs = [{"content": one} if isinstance(one, str) else one for one in as_list(outputs)]
    turns = [read_turn(output, "assistant") for output in outputs]
    for turn, reason in zip(turns, as_list(get("response.finish_reasons")), strict=False):
        turn.read_metadata({"finish_reason": reason})
    request = {name: get(f"request.{name}") for name in _GEN_AI_SETTINGS}
    request |= {"system": get("system_instructions"), "tools": get("tool.definitions")}
    usage = {"usage": _subtree(attributes, "gen_ai").get("usage") or {}}
    return request | {"messages": messages}, share_usage(turns, usage)


def _openinference(attributes: Json, llm: Json) -> tuple[Json, list[Turn]]:
    outputs = _openinference_messages(llm.get("output_messages"))
    outputs += [{"content": choice["completion"]["text"]} for choice in llm.get("choices") or ()]
    turns = [read_turn(output, "assistant").read_metadata(llm) for output in outputs]
    counts = llm.get("token_count") or {}
    usage = {"input": counts.get("prompt"), "output": counts.get("completion")}
    turns = share_usage(turns, {"usage": usage})
    # The server's own response, where it is kept, also has the reasoning and each finish reason.
    with suppress(AttributeError, LookupError, TypeError, ShapeError):
        found = read_response(decoded(_subtree(attributes, "output").get("value")))
        if found and sum(map(Turn.size, found[1])) >= sum(map(Turn.size, turns)):
            turns = found[1]
    request = decoded(llm.get("invocation_parameters"))
    request = dict(request) if isinstance(request, dict) else {}
    if messages := _openinference_messages(llm.get("input_messages")):
        request["messages"] = messages
    elif prompts := as_list(llm.get("prompts")):
        request["prompt"] = [p if isinstance(p, str) else p["prompt"]["text"] for p in prompts]
    if tools := llm.get("tools"):
        request["tools"] = [decoded(tool["tool"]["json_schema"]) for tool in tools]
    return request, turns


def _openinference_messages(given: Any) -> list[Json]:
    """In OpenAI's form. None at all if their text was hidden, which must not pass for healthy."""
    messages = []
    for message in (dict(item["message"]) for item in given or ()):
        # A block of type tool_use repeats one of the message's tool calls.
        blocks = [block.get("message_content") or {} for block in message.get("contents", ())]
        if blocks := [block for block in blocks if block and block.get("type") != "tool_use"]:
            message["content"] = [*as_list(message.get("content")), *blocks]
        if _REDACTED in (message.get("content"), *(block.get("text") for block in blocks)):
            return []
        message["tool_calls"] = [call["tool_call"] for call in message.get("tool_calls", ())]
        if name := message.get("function_call_name"):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
        messages.append(message)
    return messages
