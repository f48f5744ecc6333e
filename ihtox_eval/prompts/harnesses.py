"""The requests in the records of evaluation harnesses and tracing tools."""

import json
import re
from typing import Any

from ihtox_eval.logs.fields import Json, first_of
from ihtox_eval.wire.messages import decoded

_SCORES_ONLY = "this task scores given text and generates none, so there is nothing to replay"
_TEMPLATED = re.compile(r"<[|｜][\w▁]+[|｜]>|<start_of_turn>|\[INST\]")
# ChatML, Llama 3 and Gemma.
_TEMPLATED_TURN = re.compile(
    r"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>)(\w+)(?:<\|end_header_id\|>\n)?\n"
    r"(.*?)(?:<\|im_end\|>|<end_of_turn>|<\|eot_id\|>|\Z)",
    re.S,
)
_ATTACHMENT = "attachment://"


def harness_request(record: Json) -> Json | None:
    """The record itself if it is from no harness, and None for a span that called no model."""
    keys = record.keys()
    if keys >= {"doc", "arguments"}:
        return _lm_eval(record)
    if keys >= {"epoch", "target", "messages"}:
        return _inspect(record)
    if keys >= {"instance", "request"}:
        if record["request"].get("echo_prompt") and not record["request"].get("max_tokens"):
            raise ValueError(_SCORES_ONLY)
        return {"request": record["request"]}
    if keys >= {"type", "traceId", "startTime"} or keys >= {"type", "trace_id", "start_time"}:
        return _langfuse(record) if record["type"].upper() == "GENERATION" else None
    return record


def _lm_eval(sample: Json) -> Json:
    requests, doc = sample["arguments"], sample["doc"]
    first = next(iter(requests.values())).values() if isinstance(requests, dict) else requests[0]
    given: list[Any] = [*first, None]
    text, settings = given[:2]
    if not isinstance(settings, dict):
        raise ValueError(_SCORES_ONLY)
    request = {key: value for key, value in settings.items() if key != "until"}
    request["stop"] = [stop for stop in _listed(settings.get("until")) if stop]
    if "row" in doc and "prompt" in doc:  # our own tasks keep the whole prompt, with its checks
        return {**request, "stop": [], **json.loads(doc["row"])}
    text = text[0] if isinstance(text, list) and len(text) == 1 else text
    if isinstance(messages := decoded(text), list):
        return request | {"messages": messages}
    turns = _TEMPLATED_TURN.findall(text)
    asked = [said.strip() for role, said in turns if role == "user"]
    # Any other field, such as `question`, is only a part of what the task asks.
    if isinstance(own := doc.get("prompt"), str) and asked in ([], [own.strip()]):
        return request | {"prompt": own}
    if not _TEMPLATED.search(text):
        return request | {"prompt": text}
    if not turns:
        raise ValueError("the prompt is logged only inside a chat template that is not known")
    return request | {"messages": [{"role": role, "content": said} for role, said in turns]}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _inspect(sample: Json) -> Json:
    """The model's last request has the tools. Later ones are a scorer's."""
    events = [event for event in sample.get("events") or () if event.get("event") == "model"]
    said = {message.get("id") for message in sample["messages"]} - {None}
    own = [
        event
        for event in events
        if any(message.get("id") in said for message in event.get("input") or ())
    ]
    last = (own or events[:1] or [{}])[-1]
    config = last.get("config") or {}
    request = {key: config.get(key) for key in ("temperature", "max_tokens", "top_p", "seed")}
    request["stop"] = config.get("stop_seqs")
    if schema := first_of(config, ("response_schema.json_schema",)):
        request["response_format"] = {"type": "json_schema", "schema": _whole(schema, {})}
    if last.get("tools"):
        request |= {"tools": last["tools"], "tool_choice": last.get("tool_choice")}
    messages = sample["messages"] or sample.get("input")
    request["messages" if isinstance(messages, list) else "prompt"] = messages
    return dict(_whole(request, sample.get("attachments") or {}))


def _whole(value: Any, attachments: Json) -> Any:
    """With Inspect's long texts put back, and without its nulls, which no schema allows."""
    if isinstance(value, dict):
        return {k: _whole(inner, attachments) for k, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_whole(inner, attachments) for inner in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments[value.removeprefix(_ATTACHMENT)]
    return value


def _langfuse(row: Json) -> Json:
    given = decoded(row.get("input"))
    settings = decoded(first_of(row, ("modelParameters", "model_parameters"))) or {}
    request = given if isinstance(given, dict) else {"input": given}
    return {"request": {**settings, **request}, "output": row.get("output")}
