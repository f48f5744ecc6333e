"""What a client's request asks for, and whether its reply can be followed."""

import json

from ihtox_eval.guard.joining import Json
from ihtox_eval.guard.schema_check import fits

BUDGETS = ("max_completion_tokens", "max_tokens", "n_predict")
# Their results belong to all the tokens as the server drew them, or cannot be streamed.
_UNFOLLOWED = (
    *("top_logprobs", "n_probs", "return_token_ids", "return_tokens", "echo", "suffix"),
    *("use_beam_search", "audio", "functions", "ignore_eos"),
)
_GRAMMARS = (
    *("grammar", "json_schema", "regex", "ebnf", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)


def why_unguarded(request: Json) -> str | None:
    """The field that keeps a request from being guarded, if there is one."""
    for name in ("n", "n_cmpl", "best_of"):
        if request.get(name) not in (None, 1):
            return name
    for name in ("logprobs", "prompt_logprobs"):
        if request.get(name) is not None and request[name] is not False:  # 0 asks for them too
            return name
    kinds = {"stream": bool, "stream_options": dict, "response_format": dict, "seed": int}
    for name, kind in (kinds | dict.fromkeys(BUDGETS, int)).items():
        if not isinstance(request.get(name), kind | None):
            return name
    if "messages" in request:
        messages = request["messages"]
        if not (isinstance(messages, list) and messages and isinstance(messages[-1], dict)):
            return "messages"
        if messages[-1].get("role") == "assistant":
            return "prefill"
    else:
        match request.get("prompt"):
            case str() | [str()]:
                pass
            case _:
                return "prompt"
    return next((name for name in _UNFOLLOWED if request.get(name)), None)


def budget_of(request: Json) -> int | None:
    return next((request[name] for name in BUDGETS if (request.get(name) or 0) > 0), None)


def prompt_of(request: Json) -> str:
    """All the text that the model may be quoting."""
    if "messages" not in request:
        return "".join(request["prompt"])
    contents = [m.get("content") for m in request["messages"] if isinstance(m, dict)]
    parts = [part for c in contents for part in (c if isinstance(c, list) else [c])]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def wants_json(request: Json) -> bool:
    return (request.get("response_format") or {}).get("type") in ("json_object", "json_schema")


def has_grammar(request: Json) -> bool:
    """Servers start a grammar afresh after a prefill, and we cannot check one as we can JSON."""
    kind = (request.get("response_format") or {}).get("type", "text")
    return any(map(request.get, _GRAMMARS)) or not (kind == "text" or wants_json(request))


def json_in(text: str, request: Json, by_schema: bool) -> str | None:
    """The JSON that `text` starts with, if it is what the request's format asks for."""
    wanted, start = request["response_format"], len(text) - len(text.lstrip())
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    holder = wanted["json_schema"] if isinstance(wanted.get("json_schema"), dict) else wanted
    if by_schema and holder.get("schema") and not fits(value, holder["schema"]):
        return None
    return text[:end] if text[end:].strip() else text
