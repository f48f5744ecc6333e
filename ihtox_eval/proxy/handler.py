"""One request through the proxy: passed on as it is, or guarded."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from aiohttp import ClientResponse, web

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.attempts import Rules
from ihtox_eval.guard.calls import EVENT_START, REFUSALS, Call
from ihtox_eval.guard.exchange import STUCK_STATUS, Exchange
from ihtox_eval.guard.observer import Observer
from ihtox_eval.guard.requests import budget_of, why_unguarded
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.report import ID_HEADER, Report
from ihtox_eval.proxy.upstream import (
    FAULTS,
    Headers,
    Upstream,
    describe_fault,
    forwarded,
    is_stream,
    read_start,
)
from ihtox_eval.wire.apis import CHAT, GUARDED
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import EVENT_STREAM

HEADER = "x-ihtox-guard"
_JSON = ("content-type", "application/json")
_NOT_ABOUT_STREAMING = (401, 403, 429)
_QUICK_BYTES, _USUAL_EVENT = 8192, 512
# Long work goes to a thread, so that other requests go on. There are enough that none has to wait.
_THREADS = ThreadPoolExecutor(1024)

Result = TypeVar("Result")


async def _in_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


def _is_long(data: bytes, unread: int = 0) -> bool:
    """Whether it may hold more text than can be watched in a few milliseconds."""
    size = len(data) + unread
    return size > _QUICK_BYTES and size > min(data.count(b"}\n"), 256) * _USUAL_EVENT


class _Resend(Exception):
    """The request must be sent again as it came, for the reason that this holds."""


class ClientLeft(Exception):
    """aiohttp's own error for this would pass for a fault of the server."""


class RequestHandler:
    """Each way of answering returns its outcome, for the metrics."""

    def __init__(
        self, request: web.Request, options: Options, upstream: Upstream, report: Report
    ) -> None:
        self._request, self._options, self._upstream = request, options, upstream
        self._report, self._api = report, GUARDED.get(request.path, CHAT)
        target = request.rel_url.raw_path_qs.encode(errors="surrogateescape")
        self._target = quote(target, safe="%/?&=:@!$'()*+,;[]")
        self._headers = forwarded(request.raw_headers, "content-length", HEADER)
        self._own_headers: Headers = []  # our own header, which says whether the reply is guarded
        self._stream_headers: Headers = []  # of the server's first stream, once that has begun
        self.response = web.StreamResponse()
        """Its end is left for aiohttp to send, so that the metrics are up to date by then."""

    async def handle(self) -> str:
        if ".." in unquote(self._request.path).split("/"):  # it would leave the upstream's path
            self._refuse("A path may not hold `..`.", 400)
        elif (body := await self._read_body()) is None:
            self._refuse(f"The body is over {self._options.max_body} bytes.", 413)
        else:
            return await self._answer(body)
        return "refused"

    async def _read_body(self) -> bytes | None:
        """None if it is too large."""
        if (self._request.content_length or 0) > self._options.max_body:
            return None
        body = bytearray()
        async for data in self._request.content.iter_any():
            body += data
            if len(body) > self._options.max_body:
                return None
        return bytes(body)

    async def _answer(self, body: bytes) -> str:
        if (parsed := self._completion_in(body)) is None:
            is_ours = self._request.path in GUARDED
            return await self._pass_unguarded(body, "body" if is_ours else "route")
        self._report.request = dict(parsed)
        # We read the answer, so it must not be compressed.
        self._headers = [pair for pair in self._headers if pair[0] != "accept-encoding"]
        is_off = self._request.headers.get(HEADER, "").lower() == "off"
        if "ihtox" in parsed:
            is_off |= parsed.pop("ihtox") is False
            body = json.dumps(parsed).encode()
        if is_off:
            return await self._pass_unguarded(body, "opted out")
        try:
            chat = self._api.as_chat(parsed)
            why = why_unguarded(chat) or self._api.why_unguarded(parsed)
        except (AttributeError, LookupError, TypeError, RecursionError):
            return await self._pass_unguarded(body, "body")
        if self._options.observe and not why:
            return await self._observe(chat, body)
        dialect = await self._upstream.dialect(self._headers)
        if not self._options.observe and (fields := self._penalties(dialect)):
            given = parsed | chat | (parsed.get("options") or {})
            fields = {name: value for name, value in fields.items() if given.get(name) is None}
            parsed = self._api.from_chat(parsed, chat | fields)
            body = json.dumps(parsed).encode()
        if why or not (chat.get("stream") or dialect.can_join(self._model_on_route(parsed))):
            return await self._pass_unguarded(body, why or "unknown shape")
        return await self._guard(parsed, body, dialect)

    def _model_on_route(self, parsed: Json) -> str:
        return f"{self._request.path} {parsed.get('model')}"

    async def _observe(self, chat: Json, body: bytes) -> str:
        self._own_headers = [(HEADER, "observing")]
        self._report.supervisor = supervisor = self._options.variant.supervise(
            chat, budget_of(chat)
        )
        assert supervisor, "the options always have the guard or the retry"
        return await self._pass(body, Observer(chat, supervisor, self._api))

    def _penalties(self, dialect: Dialect) -> Json:
        """Those of the settings, as the server's own samplers."""
        fields: Json = {}
        for remedy in self._options.variant.remedies.values():
            if remedy.on_servers:
                fields |= remedy.as_request(dialect.sampler_name(remedy.on_servers))
        return fields

    def _completion_in(self, body: bytes) -> Json | None:
        is_ours = self._request.path in GUARDED and self._request.method == "POST"
        with suppress(ValueError, RecursionError):
            parsed, field = json.loads(body) if is_ours else None, self._api.input_field
            if isinstance(parsed, dict) and parsed.keys() & {"messages", "prompt", field} == {
                field
            }:
                return parsed
        return None

    async def _pass_unguarded(self, body: bytes, why: str) -> str:
        self._mark_unguarded(why)
        return await self._pass(body)

    def _mark_unguarded(self, why: str) -> None:
        self._own_headers = [(HEADER, f"off ({why})")]
        self._report.why_unguarded = why

    async def _pass(self, body: bytes, observer: Observer | None = None) -> str:
        try:
            method = self._request.method
            async with self._upstream.send(method, self._target, self._headers, body) as response:
                return await self._copy(response, observer)
        except FAULTS as fault:
            self._refuse(*describe_fault(fault))
            return "failed"

    async def _copy(
        self, response: ClientResponse, observer: Observer | None = None, begun: bytes = b""
    ) -> str:
        """`begun` is what has been read of it already."""
        await self._start(response.status, forwarded(response.raw_headers))
        observer, last, outcome = observer if response.ok else None, b"", None
        try:
            async for data in self._upstream.pieces(response, begun):
                if observer and not outcome:
                    outcome = await self._show(observer, data)
                if observer and response.content.at_eof():
                    last += data  # with that the client may leave, before the reply is judged
                else:
                    await self._write(data)
        except FAULTS as fault:
            await self.break_off(*describe_fault(fault))
            return "failed"
        outcome = outcome or (await _in_thread(observer.outcome) if observer else "passed")
        await self._write(last)
        return outcome if response.ok else "failed"

    async def _show(self, observer: Observer, data: bytes) -> str | None:
        """The outcome, once it is settled. A client may hang up as soon as it has this data."""
        if _is_long(data):
            await _in_thread(observer.read, data)
        else:
            observer.read(data)
        if not observer.is_over:
            return None
        self._report.outcome = await _in_thread(observer.outcome)
        return self._report.outcome

    async def _guard(self, parsed: Json, body: bytes, dialect: Dialect) -> str:
        self._own_headers = [(HEADER, "on")]
        options, variant = self._options, self._options.variant
        rules = Rules(variant.guard, options.hold_calls, variant.guard_fails, options.fallback)
        exchange = Exchange(parsed, variant.supervise, dialect, rules, self._api)
        self._report.supervisor = exchange.supervisor
        self._report.exchange, calls = exchange, exchange.calls()
        call: Call | None = next(calls)
        try:
            while call:
                if outcome := await self._make(call, exchange, is_changed=call.body != parsed):
                    return outcome
                call = await _in_thread(next, calls, None)
            if exchange.needs_resending:
                if exchange.is_unjoinable:  # or each of its prompts would be paid twice
                    dialect.note_unjoinable(self._model_on_route(parsed))
                raise _Resend("refused" if exchange.record else "unknown shape")
            # Some servers fail only while they stream. One that has stalled would stall again.
            if (
                not exchange.to_client
                and exchange.failed
                and self._may_work_unstreamed(exchange.failed)
            ):
                raise _Resend("refused")
        except _Resend as resend:
            return await self._pass_unguarded(body, str(resend))
        return await self._finish(exchange)

    def _may_work_unstreamed(self, failed: Call) -> bool:
        has_stalled = failed.has_broken_off and failed.status == 504
        return (
            bool(self._stream_headers)
            and not has_stalled
            and failed.status not in _NOT_ABOUT_STREAMING
        )

    async def _make(self, call: Call, exchange: Exchange, is_changed: bool) -> str | None:
        """Make one call. Returns an outcome only if the answer was passed on unguarded."""
        sent, headers = json.dumps(call.body).encode(), self._headers
        # With the same idempotency key, a gateway would answer the next call from its cache.
        self._headers = [pair for pair in headers if pair[0] != "idempotency-key"]
        try:
            async with self._upstream.send("POST", self._target, headers, sent) as got:
                begun = await read_start(got, self._api.stream_type)
                is_loop = got.status >= 500 and is_loop_error(begun.decode(errors="replace"))
                has_events = got.status == 200 and EVENT_START.match(begun)
                if not (is_stream(got, self._api.stream_type) or has_events or is_loop):
                    if call is exchange.first:
                        return await self._without_stream(got, begun, exchange, is_changed)
                    call.fail("The server sent no stream.", max(got.status, 400))
                    return None
                if call is exchange.first:
                    head = forwarded(got.raw_headers, "content-length")
                    own = [("content-type", self._api.stream_type)]
                    self._stream_headers = own if is_loop else head
                    if exchange.to_client:
                        await self._start(200, self._stream_headers)
                if is_loop:
                    call.end_as_loop()
                else:
                    await self._follow(got, begun, call, exchange)
        except FAULTS as fault:
            call.fail(*describe_fault(fault))
        return None

    async def _without_stream(
        self, response: ClientResponse, begun: bytes, exchange: Exchange, is_changed: bool
    ) -> str:
        if exchange.to_client:  # the client asked for a stream too, so we added only a few fields
            is_ours = is_changed and response.status in REFUSALS
        elif response.status == 200:  # a whole response, if the server ignores `stream`
            begun += await response.content.read()
            is_ours = not _is_json(begun) or b'"delta"' in begun
        else:
            is_ours = response.status >= 400 and response.status not in _NOT_ABOUT_STREAMING
        if is_ours:
            raise _Resend("no stream" if response.ok else "refused")
        self._mark_unguarded("no stream")
        return await self._copy(response, begun=begun)

    async def _follow(
        self, response: ClientResponse, begun: bytes, call: Call, exchange: Exchange
    ) -> None:
        async with aclosing(self._upstream.pieces(response, begun, has_tokens=True)) as pieces:
            async for data in pieces:
                is_long = _is_long(data, call.unread)
                is_over = await _in_thread(call.read, data) if is_long else call.read(data)
                if exchange.to_client and (ready := exchange.to_client.take()):
                    await self._write(ready)
                if is_over:
                    return
        await _in_thread(call.end)

    async def _finish(self, exchange: Exchange) -> str:
        if exchange.to_client and self._stream_headers:
            await self._write(exchange.to_client.take())
        elif exchange.failed:
            self._respond_with(exchange.failed.status, exchange.failed.error, self._stream_headers)
        else:
            status = STUCK_STATUS if exchange.is_failed_as_stuck else 200
            self._respond_with(status, exchange.response, self._stream_headers)
        if not exchange.is_understood:
            self._mark_unguarded("unknown shape")
            return "passed"
        if not (record := exchange.record):
            return "failed" if exchange.failed else "healthy"
        return str(record["outcome"])

    async def break_off(self, message: str, status: int) -> None:
        """End the response with an error, however much of it has been sent."""
        if not self.response.prepared:
            self._refuse(message, status)
        elif is_stream(self.response, self._api.stream_type):
            # An event may be unfinished. Between lines of JSON, a blank one would be an error.
            gap = b"\n\n" if self._api.stream_type == EVENT_STREAM else b""
            await self._write(gap + self._api.encode(self._api.error(_error(message, status))))
        elif self._request.transport:  # an unfinished body is how HTTP says that it broke off
            self._request.transport.close()

    def _refuse(self, message: str, status: int) -> None:
        self._respond_with(status, self._api.error(_error(message, status)), [])
        self.response.force_close()

    def _respond_with(self, status: int, document: object, head: Headers) -> None:
        headers = [*(pair for pair in head if pair[0] != "content-type"), _JSON, *self._own_headers]
        body = json.dumps(document).encode()
        self.response = web.Response(status=status, body=body, headers=headers)
        if self._report.sent is not None:
            self._report.sent = [body]

    async def _start(self, status: int, head: Headers) -> None:
        headers = [*head, *self._own_headers, (ID_HEADER, self._report.id)]
        self.response = web.StreamResponse(status=status, headers=headers)
        try:
            await self.response.prepare(self._request)
        except ConnectionError:
            raise ClientLeft from None

    async def _write(self, data: bytes) -> None:
        if self._report.sent is not None:
            self._report.sent.append(data)
        try:
            await self.response.write(data)
        except ConnectionError:
            raise ClientLeft from None


def _is_json(body: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(body), dict)
    return False


def _error(message: str, status: int) -> Json:
    kind = "upstream_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}
