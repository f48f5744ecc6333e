"""The guard and the retry on a server: the same calls as the proxy makes, but blocking."""

from contextlib import closing

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.continuation import probe_prefill
from ihtox_eval.guard.exchange import Exchange
from ihtox_eval.guard.requests import budget_of, why_unguarded
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.io.server import Server, ServerError
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.values import Json


def supervised_reply(
    server: Server, request: Json, variant: Variant, dialect: Dialect
) -> Reply | None:
    """None if its stream cannot be read, so that the proxy would send it again unguarded."""
    if why := why_unguarded(request):
        raise ServerError(f"a request with this `{why}` cannot be guarded", 400)
    supervisor = variant.supervise(request, budget_of(request))
    assert supervisor, "the variant has neither the guard nor the retry"
    exchange = Exchange(request, supervisor, dialect)
    for call in exchange.calls():
        _make(server, call)
    if exchange.needs_resending:
        return None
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
    calls = probe_prefill(dialect, model)
    try:
        while True:
            _make(server, next(calls))
    except StopIteration as stop:
        why: str | None = stop.value.why_not
        return why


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
