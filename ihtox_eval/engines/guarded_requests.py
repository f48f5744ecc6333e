"""The guard and the retry on a server: the same calls as the proxy makes, but blocking."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.attempts import Rules
from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.exchange import Exchange
from ihtox_eval.guard.probes import probe_prefill
from ihtox_eval.guard.requests import budget_of, why_unguarded
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import STOPPED, Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.values import Json

_USUAL_TOKEN = 4  # characters


def supervised_reply(
    server: Server, request: Json, variant: Variant, dialect: Dialect, first: Reply | None = None
) -> Reply | None:
    """None if its stream cannot be read, so that the proxy would send it again unguarded.

    `first` is a reply that the server has given to this request. It then takes the place of the
    first call, so that only repairs are sent.
    """
    if why := why_unguarded(request):
        raise ServerError(f"a request with this `{why}` cannot be guarded", 400)
    if first and STOPPED in first.repairs:
        first = _before_stopping(first, variant)
    if first and _is_left_alone(first, variant.supervise(request, budget_of(request))):
        return first
    rules = Rules(checks_calls=variant.guard, fails=variant.guard_fails)
    exchange = Exchange(request, variant.supervise, dialect, rules)
    for call in exchange.calls():
        if first and call is exchange.first:
            any(map(call.add, _chunks(first)))
        else:
            _make(server, call)
    if exchange.needs_resending:
        return None
    if first and not (exchange.failed or exchange.reply.repairs):
        return first
    if exchange.failed:
        raise ServerError(server.without_secrets(exchange.failed.cause), exchange.failed.status)
    # Estimates for the repaired replies alone would pass for the mean of all.
    return replace(exchange.reply, tokens=None) if first and not first.tokens else exchange.reply


def stopped_reply(
    server: Server, request: Json, stopping: Supervisor, dialect: Dialect
) -> Reply | None:
    """Streamed, and cancelled once it is stuck. None if it cannot be streamed."""
    if why_unguarded(request):
        return None
    call = Call(dialect.streamed(request), lambda event: event.feed(stopping))
    _make(server, call)
    if call.error or call.is_unreadable:
        return None
    stopping.after(call.reply(budget_of(request)))
    return stopping.reply


def why_not_continuing(server: Server, model: str, dialect: Dialect) -> str | None:
    calls = probe_prefill(dialect, {"model": model}, Resume("", "Any text.", None))
    try:
        while True:
            _make(server, next(calls))
    except StopIteration as stop:
        why: str | None = stop.value.why_not
        return why


def _before_stopping(reply: Reply, variant: Variant) -> Reply | None:
    """A reply that `--stop-stuck` ended. None for a guard that would have waited longer."""
    usual = Variant.baseline()
    if variant.guard_patience > usual.guard_patience or variant.guard_slack > usual.guard_slack:
        return None
    # It counts as having used its whole budget, which would leave none for a repair.
    return replace(reply, repairs=(), tokens=len(reply.whole_text) // _USUAL_TOKEN)


def _is_left_alone(reply: Reply, supervisor: Supervisor | None) -> bool:
    """A quick test for most replies, which saves replaying them token by token."""
    if reply.tool_calls or not supervisor:
        return False
    supervisor.feed(reply.reasoning, "reasoning")
    supervisor.feed(reply.text)
    supervisor.after(reply, can_resume=False)
    return not supervisor.reply.repairs


def _chunks(reply: Reply) -> Iterator[Json]:
    """The stream that would have given a finished reply, if its tokens were all of one length."""
    # The guard counts the pieces that it takes back as tokens, so there is one for each.
    size = max(len(reply.whole_text) / reply.tokens, 1) if reply.tokens else _USUAL_TOKEN
    deltas: list[tuple[str, Json]] = []
    for key, text in (("reasoning_content", reply.reasoning), ("content", reply.text)):
        deltas += [(piece, {key: piece}) for piece in _pieces(text, size)]
    for index, call in enumerate(reply.tool_calls):
        head = {"index": index, "id": f"call_{index}", "function": {"name": call.name}}
        deltas.append(("", {"tool_calls": [head]}))
        for piece in _pieces(call.arguments, size):
            part = {"index": index, "function": {"arguments": piece}}
            deltas.append((piece, {"tool_calls": [part]}))
    total, written = sum(len(piece) for piece, _ in deltas), 0
    for piece, delta in deltas:
        written += len(piece)
        yield _chunk(reply, delta, None, written / max(total, 1))
    yield _chunk(reply, {}, reply.ending.value, 1.0)


def _pieces(text: str, size: float) -> list[str]:
    starts = [int(number * size) for number in range(math.ceil(len(text) / size))]
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _chunk(reply: Reply, delta: Json, finish_reason: str | None, share: float) -> Json:
    chunk: Json = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
    if reply.tokens is not None:
        written = round(reply.tokens * share)
        chunk["usage"] = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": written}
    return chunk


def _make(server: Server, call: Call) -> None:
    """A refusal is left in the call. Any other fault fails the request: it is not the guard's."""
    try:
        with closing(server.stream(api_of(call.body).path, call.body)) as stream:
            if not any(map(call.read, stream)):
                call.end()
    except ServerError as error:
        if is_loop_error(str(error)):
            call.end_as_loop()
        elif error.status in REFUSALS:
            call.fail(str(error), error.status)
        else:
            raise
    if call.error and not call.is_unreadable and call.status not in REFUSALS:
        raise ServerError(server.without_secrets(call.cause), call.status)
