"""What a client's request asks for, and whether its reply can be guarded."""

from ihtox_eval.wire.values import Json

BUDGETS = ("max_completion_tokens", "max_tokens", "n_predict")
# These ask for data about the tokens as first drawn, which a repair would spoil, or cannot stream.
_UNGUARDABLE = (
    *("top_logprobs", "n_probs", "return_token_ids", "return_tokens", "echo", "suffix"),
    *("use_beam_search", "audio", "functions", "ignore_eos"),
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
    return next((name for name in _UNGUARDABLE if request.get(name)), None)


def budget_of(request: Json) -> int | None:
    return next((request[name] for name in BUDGETS if (request.get(name) or 0) > 0), None)
