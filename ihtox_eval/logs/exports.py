"""The model calls in the records of LiteLLM, promptfoo and Open WebUI, and the table of such tools.

Each tool's record becomes `LoggedCall`s, which are both scanned and replayed.
"""

import html
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ihtox_eval.logs.spans import SPAN_MARKS, LoggedCall, holds_spans, span_calls
from ihtox_eval.wire.apis import read_response
from ihtox_eval.wire.messages import add_call, read_turn, role_of
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, as_count, as_list, as_text, decoded, first_of

# LiteLLM also logs embeddings, images and so on. A request that it refuses has no type.
_LITELLM_GENERATES = re.compile(
    r"a?(|(text_)?completion|responses|anthropic_messages|generate_c.*)"
)
_LITELLM_REDACTED = '"redacted-by-litellm"'
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"([^<>]*)>\s*(?:<summary>[^<]*</summary>)?'
    r"(.*?)(?:</details>|\Z)",
    re.S,
)
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')


def _is_litellm(record: Json) -> bool:
    return record.keys() >= {"call_type", "messages", "response", "startTime"}


def _litellm_calls(row: Json) -> Iterator[LoggedCall]:
    """From its standard logging payload, or a row of its spend logs."""
    messages, response = (
        None if _LITELLM_REDACTED in as_text(value) else value
        for value in (decoded(row.get("messages")), decoded(row.get("response")))
    )
    found = read_response(response) if isinstance(response, dict) else None
    kind = row["call_type"] or ""
    is_fetched_again = re.match("a?(get|cancel)_", kind)
    if is_fetched_again or not (found or _LITELLM_GENERATES.fullmatch(kind)):
        return
    turns = found[1] if found else [Turn(texts=[response] if isinstance(response, str) else [])]
    if row.get("status") == "failure":
        paths = ("error_str", "error_information.error_message")
        turns[-1].error = str(first_of(row, paths) or "the request failed")[:300]
    request = dict(decoded(row.get("model_parameters")) or {})
    if messages:
        request["prompt" if isinstance(messages, str) else "messages"] = messages
    yield LoggedCall(request, turns, row)


def _is_promptfoo(record: Json) -> bool:
    """Its JSON export, or one line of its JSON Lines."""
    is_whole = "evalId" in record and isinstance(record.get("results"), dict)
    return is_whole or ("promptIdx" in record and "testIdx" in record)


def _promptfoo_calls(record: Json) -> Iterator[LoggedCall]:
    summary = {"results": [record]} if "promptIdx" in record else record["results"]
    for result in summary["results"]:
        response = result.get("response") or {}
        turn = _promptfoo_turn(response.get("output")).read_metadata(response)
        turn.tokens = as_count(first_of(response, ("tokenUsage.completion",))) or None
        # Beside an output, the result's `error` is that of an assertion.
        if cause := response.get("error") or (not turn.reply() and result.get("error")):
            turn.error = str(cause)[:300]
        prompt = result["prompt"]["raw"]
        is_chat = isinstance(chat := decoded(prompt), list) and all(map(_has_role, chat))
        request = {"messages": chat} if is_chat else {"prompt": prompt}
        model = first_of(result, ("provider.label", "provider.id"))
        labels = {"model": model, "timestamp": summary.get("timestamp"), "prompt": prompt}
        yield LoggedCall(request, [turn], result | labels)


def _has_role(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and role_of(value) is not None


def _promptfoo_turn(output: Any) -> Turn:
    """An output is a text, a whole message, tool calls, or JSON that it has parsed."""
    if _has_role(output) and "content" in output:
        return read_turn(output)
    turn, items = Turn(), as_list(output)
    if items and all(isinstance(item, dict) and item.get("type") == "function" for item in items):
        for call in items:
            add_call(turn, call)
    elif output is not None:
        turn.texts.append(as_text(output))
    return turn


def _open_webui_tree(record: Json) -> Any:
    return first_of(record, ("chat.history.messages", "history.messages"))


def _is_open_webui(record: Json) -> bool:
    return isinstance(_open_webui_tree(record), dict)


def _open_webui_calls(record: Json) -> Iterator[LoggedCall]:
    """Every branch of a chat, since a reply that looped is just what a user regenerates."""
    tree = _open_webui_tree(record)
    system = first_of(record.get("chat") or record, ("params.system", "system"))
    converted = {name: _open_webui_messages(node) for name, node in tree.items()}
    for name, node in tree.items():
        if node.get("role") != "assistant":
            continue
        path, parent = {name: None}, node.get("parentId")
        while parent in tree and parent not in path:
            path[parent], parent = None, tree[parent].get("parentId")
        history = [message for above in [*path][:0:-1] for message in converted[above]]
        own = converted[name]
        steps = [n for n, message in enumerate(own) if message.get("role") == "assistant"]
        for n in steps:
            turn = read_turn(own[n])
            if len(steps) == 1:
                turn.read_metadata({"usage": node.get("usage")})
            if n == steps[-1] and node.get("error"):
                cause = first_of(node, ("error.content",)) or "the request failed"
                turn.error = as_text(cause)[:300]
            request = {"system": system, "messages": history + own[:n]}
            yield LoggedCall(request, [turn], record | node)


def _open_webui_messages(node: Json) -> list[Json]:
    """One reply holds all rounds of tool calls. Each round becomes a message of its own."""
    if node.get("role") != "assistant":
        return [node]
    items = [
        item | {"type": "code_interpreter_call"} if "code" in item else item
        for item in node.get("output") or _items_in(node.get("content") or "")
        if "code" in item or not item["type"].startswith("open_webui:")
    ]
    messages: list[Json] = []
    for is_result, group in itertools.groupby(items, lambda i: i["type"] == "function_call_output"):
        run = list(group)
        messages += run if is_result else [{"role": "assistant", "content": run}]
    return messages or [{"role": "assistant"}]


def _items_in(content: str) -> Iterator[Json]:
    """Older versions write reasoning and calls into the text, as HTML."""
    end = 0
    for match in _DETAILS.finditer(content):
        if text := content[end : match.start()].strip():
            yield {"type": "text", "text": text}
        end, body = match.end(), html.unescape(match[3]).strip()
        given = {key: html.unescape(value) for key, value in _ATTRIBUTE.findall(match[2])}
        if match[1] == "reasoning":
            yield {"type": "reasoning", "text": re.sub("(?m)^> ?", "", body)}
            continue
        call = {"call_id": given.get("id"), "name": given.get("name")}
        yield {"type": "function_call", "arguments": decoded(given.get("arguments")), **call}
        if given.get("done") == "true":
            result = decoded(given.get("result", body))
            yield {"type": "function_call_output", "output": result, **call}
    if text := content[end:].strip() if end else content:
        yield {"type": "text", "text": text}


class Export(NamedTuple):
    field: str
    """Where the replies are, for the scan's summary."""
    marks: tuple[str, ...]
    """Its records have one of these keys, which is quick to test."""
    matches: Callable[[Json], bool]
    calls: Callable[[Json], Iterator[LoggedCall]]


_EXPORTS = (
    Export("spans", SPAN_MARKS, holds_spans, span_calls),
    Export("response", ("call_type",), _is_litellm, _litellm_calls),
    Export("response.output", ("evalId", "promptIdx"), _is_promptfoo, _promptfoo_calls),
    Export("history.messages", ("chat", "history"), _is_open_webui, _open_webui_calls),
)
_MARKS = frozenset(mark for export in _EXPORTS for mark in export.marks)


def export_of(record: object) -> Export | None:
    """The tool that wrote `record`, if it is one of these."""
    if not isinstance(record, dict) or _MARKS.isdisjoint(record):
        return None
    return next((export for export in _EXPORTS if export.matches(record)), None)
