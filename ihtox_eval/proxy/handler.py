"""One request through the proxy: passed on as it is, or guarded."""

import asyncio
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import ClientResponse
from starlette.requests import Request
from starlette.types import Send

from ihtox_eval.errors import is_loop_error
from ihtox_eval.guard.calls import EVENT_START, REFUSALS, Call
from ihtox_eval.guard.client_stream import encoded
from ihtox_eval.guard.exchange import STUCK_STATUS, Exchange
from ihtox_eval.guard.joining import Json
from ihtox_eval.guard.observing import Observer
from ihtox_eval.guard.requests import why_unguarded
from ihtox_eval.proxy.metrics import Metrics
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.upstream import FAULTS, Headers, Upstream, described, forwarded
from ihtox_eval.wire.servers import Dialect

logger = logging.getLogger(__name__)

HEADER = "x-ihtox-guard"
_FIELD_BY_PATH = {
    "/v1/chat/completions": "messages",
    "/chat/completions": "messages",
    "/v1/completions": "prompt",
}
_JSON = ("content-type", "application/json")
_EVENTS = ("content-type", "text/event-stream")
_NOT_ABOUT_STREAMING = (401, 403, 429)
_QUICK_BYTES, _USUAL_EVENT = 8192, 512
# Long work goes to a thread, so that other requests go on. None may have to wait for a free one.
_THREADS = ThreadPoolExecutor(1024)

Result = TypeVar("Result")


async def _in_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)


def _is_long(data: bytes, unread: int = 0) -> bool:
    """Whether it may hold more text than can be watched in a few milliseconds."""
    events = min(data.count(b"data:"), 256)
    return len(data) + unread > max(_QUICK_BYTES, events * _USUAL_EVENT)


class _Resend(Exception):
    """The request must be sent again as it came, for the reason that this holds."""


class Visit:
    """Each way of answering returns its outcome, for the metrics."""

    def __init__(
        self, request: Request, send: Send, options: Options, upstream: Upstream, metrics: Metrics
    ) -> None:
        self._request, self._send = request, send
        self._options, self._upstream, self._metrics = options, upstream, metrics
        path, query = request.scope["raw_path"], request.scope["query_string"]
        self._target = quote(path + b"?" * bool(query) + query, safe="%/?&=:@!$'()*+,;[]")
        self._headers = forwarded(request.headers.raw, "content-length", HEADER)
        self._state: Headers = []
        self._head: Headers = []  # of the server's first stream, once that has begun
        self.is_answered = False

    async def answer(self, body: bytes) -> str:
        if (asked := self._completion_in(body)) is None:
            is_ours = self._request.scope["path"] in _FIELD_BY_PATH
            return await self._pass_unguarded(body, "body" if is_ours else "route")
        is_off = self._request.headers.get(HEADER, "").lower() == "off"
        if "ihtox" in asked:
            is_off |= asked.pop("ihtox") is False
            body = json.dumps(asked).encode()
        if is_off:
            return await self._pass_unguarded(body, "opted out")
        # We read the answer, so it must not be compressed.
        self._headers = [pair for pair in self._headers if pair[0] != "accept-encoding"]
        why, variant = why_unguarded(asked), self._options.variant
        if self._options.observe and not why:
            self._state = [(HEADER, "observing")]
            return await self._pass(body, Observer(asked, variant))
        dialect = await self._upstream.dialect(self._headers)
        if not self._options.observe and (fields := dialect.fields_of(variant)):
            asked |= {name: value for name, value in fields.items() if asked.get(name) is None}
            body = json.dumps(asked).encode()
        if why or not (asked.get("stream") or dialect.can_join(asked.get("model"))):
            return await self._pass_unguarded(body, why or "unknown shape")
        return await self._guard(asked, body, dialect)

    def _completion_in(self, body: bytes) -> Json | None:
        field = _FIELD_BY_PATH.get(self._request.scope["path"])
        with suppress(ValueError, RecursionError):
            asked = json.loads(body) if field and self._request.method == "POST" else None
            if isinstance(asked, dict) and asked.keys() & {"messages", "prompt"} == {field}:
                return asked
        return None

    async def _pass_unguarded(self, body: bytes, why: str) -> str:
        self._mark_unguarded(why)
        return await self._pass(body)

    def _mark_unguarded(self, why: str) -> None:
        self._state = [(HEADER, f"off ({why})")]
        if self._request.method == "POST":  # nothing else makes a model write
            self._metrics.unguarded.labels(why).inc()

    async def _pass(self, body: bytes, observer: Observer | None = None) -> str:
        try:
            method = self._request.method
            async with self._upstream.send(method, self._target, self._headers, body) as response:
                return await self._copy(response, observer)
        except FAULTS as fault:
            await self.refuse(*described(fault))
            return "failed"

    async def _copy(
        self, response: ClientResponse, observer: Observer | None = None, begun: bytes = b""
    ) -> str:
        """`begun` is what has been read of it already."""
        await self._start(response.status, forwarded(response.raw_headers))
        try:
            while data := begun or await response.content.readany():
                begun = b""
                await self._write(data)
                if observer and _is_long(data):
                    await _in_thread(observer.read, data)
                elif observer:
                    observer.read(data)
        except FAULTS as fault:
            # Any other body is left unfinished, which is how HTTP says that it broke off.
            if _is_stream(response):
                await self._write(b"\n\n" + encoded(_error(*described(fault))), is_last=True)
            return "failed"
        is_stuck = response.ok and observer and await _in_thread(observer.is_stuck)
        await self._write(b"", is_last=True)
        if not response.ok:
            return "failed"
        if is_stuck:
            logger.info("A reply was stuck, and passed as it was.")
            return "stuck"
        return "healthy" if observer else "passed"

    async def _guard(self, asked: Json, body: bytes, dialect: Dialect) -> str:
        self._state = [(HEADER, "on")]
        exchange = Exchange(asked, self._options.variant, dialect, self._options.hold_calls)
        calls = exchange.calls()
        call: Call | None = next(calls)
        try:
            while call:
                if outcome := await self._make(call, exchange, is_changed=call.body != asked):
                    return outcome
                call = await _in_thread(next, calls, None)
            if exchange.needs_resending:
                if exchange.is_unjoinable:  # or each of its prompts would be paid twice
                    dialect.note_unjoinable(asked.get("model"))
                raise _Resend("refused" if exchange.record else "unknown shape")
            # Some servers fail only while they stream. One that has stalled would stall again.
            if not exchange.outbox and exchange.failed and self._may_work(exchange.failed):
                raise _Resend("refused")
        except _Resend as resend:
            return await self._pass_unguarded(body, str(resend))
        return await self._finish(exchange)

    def _may_work(self, failed: Call) -> bool:
        has_stalled = failed.has_broken_off and failed.status == 504
        return bool(self._head) and not has_stalled and failed.status not in _NOT_ABOUT_STREAMING

    async def _make(self, call: Call, exchange: Exchange, is_changed: bool) -> str | None:
        """Gives an outcome only if it has passed the server's answer on unguarded."""
        sent, headers = json.dumps(call.body).encode(), self._headers
        # A gateway would answer the next call with the reply to this one.
        self._headers = [pair for pair in headers if pair[0] != "idempotency-key"]
        try:
            async with self._upstream.send("POST", self._target, headers, sent) as got:
                begun = await _start_of(got)
                is_loop = got.status >= 500 and is_loop_error(begun.decode(errors="replace"))
                is_stream = _is_stream(got) or (got.status == 200 and EVENT_START.match(begun))
                if not (is_stream or is_loop):
                    if call is exchange.first:
                        return await self._without_stream(got, begun, exchange, is_changed)
                    call.fail("The server sent no stream.", max(got.status, 400))
                    return None
                if call is exchange.first:
                    head = forwarded(got.raw_headers, "content-length")
                    self._head = [_EVENTS] if is_loop else head
                    if exchange.outbox:
                        await self._start(200, self._head)
                if is_loop:
                    call.end_as_loop()
                else:
                    await self._follow(got, begun, call, exchange)
        except FAULTS as fault:
            call.fail(*described(fault))
        return None

    async def _without_stream(
        self, response: ClientResponse, begun: bytes, exchange: Exchange, is_changed: bool
    ) -> str:
        if exchange.outbox:  # the client asked for a stream too, so we added only a few fields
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
        while data := begun or await response.content.readany():
            begun, is_long = b"", _is_long(data, call.unread)
            is_over = await _in_thread(call.read, data) if is_long else call.read(data)
            if exchange.outbox and (ready := exchange.outbox.take()):
                await self._write(ready)
            if is_over:
                return
        await _in_thread(call.end)

    async def _finish(self, exchange: Exchange) -> str:
        if exchange.outbox and self._head:
            await self._write(exchange.outbox.take(), is_last=True)
        elif exchange.failed:
            await self._whole(exchange.failed.status, exchange.failed.error, self._head)
        else:
            status = STUCK_STATUS if exchange.is_failed_as_stuck else 200
            await self._whole(status, exchange.response(), self._head)
        if not exchange.is_understood:
            self._mark_unguarded("unknown shape")
            return "passed"
        if not (record := exchange.record):
            return "failed" if exchange.failed else "healthy"
        for repair in record["repairs"]:
            self._metrics.repairs.labels(repair).inc()
        logger.info("A reply was stuck: %s", json.dumps(record))
        return str(record["outcome"])

    async def refuse(self, message: str, status: int) -> None:
        await self._whole(status, _error(message, status), [("connection", "close")])

    async def _whole(self, status: int, document: object, head: Headers) -> None:
        body = json.dumps(document).encode()
        kept = [pair for pair in head if pair[0] != "content-type"]
        await self._start(status, [*kept, _JSON, ("content-length", str(len(body)))])
        await self._write(body, is_last=True)

    async def _start(self, status: int, head: Headers) -> None:
        raw = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in head + self._state]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _write(self, data: bytes, is_last: bool = False) -> None:
        self.is_answered = is_last
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


def _is_stream(response: ClientResponse) -> bool:
    is_compressed = response.headers.get("content-encoding", "identity") != "identity"
    is_events = response.content_type == "text/event-stream"
    return response.status == 200 and is_events and not is_compressed


async def _start_of(response: ClientResponse) -> bytes:
    """A server's error, or enough of a body to tell if it holds events under another type."""
    if response.status >= 500:
        return await response.content.read()
    begun = b""
    if response.status == 200 and not _is_stream(response):
        while len(begun.strip()) < len(b"\xef\xbb\xbfevent:"):
            if not (data := await response.content.readany()):
                break
            begun += data
    return begun


def _is_json(body: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(body), dict)
    return False


def _error(message: str, status: int) -> Json:
    kind = "upstream_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}
