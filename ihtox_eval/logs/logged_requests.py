"""The request that a record keeps beside its replies: to judge those by, and to replay."""

from collections.abc import Callable

from ihtox_eval.logs import harnesses, lm_eval_samples
from ihtox_eval.logs.conversations import asked_in
from ihtox_eval.logs.fields import steps_of
from ihtox_eval.logs.shapes import CONVERSATIONS, INSPECT_KEYS, LANGFUSE_KEYS
from ihtox_eval.text.watching.asked import Asked
from ihtox_eval.wire.messages import read_turn
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, decoded, first_of

_REQUESTS = ("request", "request.body", "request_body", "body")
_HISTORY = (
    *CONVERSATIONS,
    "input",
    *(f"{r}.{k}" for r in _REQUESTS for k in ("messages", "input")),
)
_PROMPTS = (
    *("prompt", "question", "instruction", "input", "query", "arguments.gen_args_0.arg_0"),
    *(f"{request}.prompt" for request in _REQUESTS),
)
_LOGGED_REQUESTS: tuple[tuple[set[str], Callable[[Json], Json | None]], ...] = (
    ({"doc", "arguments"}, lm_eval_samples.sample_request),
    (INSPECT_KEYS, harnesses.inspect_request),
    ({"instance", "request"}, harnesses.helm_request),
    *((keys, harnesses.langfuse_request) for keys in LANGFUSE_KEYS),
)
_REQUEST_FIELDS = frozenset(path.split(".")[0] for path in (*_REQUESTS, *_HISTORY, *_PROMPTS))


def may_hold_request(record: Json) -> bool:
    """A quick test, which spares a bare response the two searches below."""
    return not _REQUEST_FIELDS.isdisjoint(record)


def history_of(record: Json) -> list[Turn]:
    """The earlier turns that a request sent along. They are no outputs of this record."""
    messages = decoded(first_of(record, _HISTORY))
    if isinstance(messages, dict):
        messages = messages.get("messages")
    if not isinstance(messages, list):
        return []
    try:
        return [read_turn(message, "user") for message in messages]
    except (AttributeError, LookupError, TypeError, RecursionError):
        return []  # `input` may be any list


def lacks_earlier_calls(history: list[Turn]) -> bool:
    """A request holds results without their calls where the provider keeps the conversation."""
    return not history or (any(t.results for t in history) and not any(t.calls for t in history))


def request_of(record: Json, history: list[Turn], output: str) -> Asked | None:
    """The request behind the reply in the field `output`, where the record holds it."""
    holder = steps_of(output)[0]
    if holder in record.keys() & {*CONVERSATIONS, *_PROMPTS}:
        return None  # or the reply would pass for its own request
    body = first_of(record, _REQUESTS)
    if isinstance(body, dict) and body.get("messages") and holder not in _REQUESTS:
        return Asked.of(body)
    if isinstance(prompt := first_of(record, _PROMPTS), str) and not history:
        return Asked(prompt)
    if "doc" in record and isinstance(row := decoded(first_of(record, ("doc.row",))), dict):
        return Asked.of(row)  # our loop tasks keep the whole request there
    # A log may add the reply to the messages that led to it.
    last = max((n for n, turn in enumerate(history) if not turn.by_model), default=-1)
    return asked_in(history[: last + 1])


def logged_request(record: Json) -> Json | None:
    """The record itself if it is from no harness, and None for a span that called no model."""
    return next((read for keys, read in _LOGGED_REQUESTS if record.keys() >= keys), dict)(record)
