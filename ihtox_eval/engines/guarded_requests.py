"""The guard and the retry on a server: the same calls as the proxy makes, but blocking."""

from collections.abc import Iterator
from contextlib import closing

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.attempts import Rules
from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.exchange import Exchange
from ihtox_eval.guard.probes import probe_prefill
from ihtox_eval.guard.requests import budget_of, why_unguarded
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.values import Json

_PIECE = 64  # characters: the watcher judges a stream no more often than this


def supervised_reply(
    server: Server, request: Json, variant: Variant, dialect: Dialect, first: Reply | None = None
) -> Reply | None:
    """None if its stream cannot be read, so that the proxy would send it again unguarded.

    `first` is a reply that the server has given to this request. It then takes the place of the
    first call, so that only repairs are sent.
    """
    if why := why_unguarded(request):
        raise ServerError(f"a request with this `{why}` cannot be guarded", 400)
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
    return exchange.reply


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


def _chunks(reply: Reply) -> Iterator[Json]:
    """The stream that would have given a finished reply. Its tokens are spread evenly over it."""
    deltas: list[tuple[str, Json]] = []
    for key, text in (("reasoning_content", reply.reasoning), ("content", reply.text)):
        deltas += [(piece, {key: piece}) for piece in _pieces(text)]
    for index, call in enumerate(reply.tool_calls):
        head = {"index": index, "id": f"call_{index}", "function": {"name": call.name}}
        deltas.append(("", {"tool_calls": [head]}))
        for piece in _pieces(call.arguments):
            part = {"index": index, "function": {"arguments": piece}}
            deltas.append((piece, {"tool_calls": [part]}))
    total, written = sum(len(piece) for piece, _ in deltas), 0
    for piece, delta in deltas:
        written += len(piece)
        yield _chunk(reply, delta, None, written / max(total, 1))
    yield _chunk(reply, {}, reply.ending.value, 1.0)


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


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
