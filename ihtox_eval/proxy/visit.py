"""One request through the proxy: passed on as it is, or guarded."""

import json
import logging
from contextlib import suppress
from urllib.parse import quote

from aiohttp import ClientResponse
from starlette.requests import Request
from starlette.types import Send

from ihtox_eval.proxy.metrics import Metrics
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.upstream import FAULTS, Headers, Upstream, described, forwarded
from ihtox_eval.relay.calls import REFUSALS, Call, Json
from ihtox_eval.relay.exchange import Exchange
from ihtox_eval.relay.observing import Observer
from ihtox_eval.relay.outbox import encoded
from ihtox_eval.relay.requests import why_unguarded

logger = logging.getLogger(__name__)

HEADER = "x-ihtox-guard"
_FIELD_BY_PATH = {
    "/v1/chat/completions": "messages",
    "/chat/completions": "messages",
    "/v1/completions": "prompt",
}
_JSON = ("content-type", "application/json")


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
        self.is_answered = False

    async def answer(self, body: bytes) -> str:
        if (asked := self._completion_in(body)) is None:
            return await self._pass(body)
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
        if why:
            return await self._pass_unguarded(body, why)
        self._state = [(HEADER, "on")]
        return await self._guard(Exchange(asked, variant, dialect, self._options.hold_calls), body)

    def _completion_in(self, body: bytes) -> Json | None:
        field = _FIELD_BY_PATH.get(self._request.scope["path"])
        with suppress(ValueError, RecursionError):
            asked = json.loads(body) if field and self._request.method == "POST" else None
            if isinstance(asked, dict) and asked.keys() & {"messages", "prompt"} == {field}:
                return asked
        return None

    async def _pass_unguarded(self, body: bytes, why: str) -> str:
        self._metrics.unguarded.labels(why).inc()
        self._state = [(HEADER, f"off ({why})")]
        return await self._pass(body)

    async def _pass(self, body: bytes, observer: Observer | None = None) -> str:
        try:
            method = self._request.method
            async with self._upstream.send(method, self._target, self._headers, body) as response:
                return await self._copy(response, observer)
        except FAULTS as fault:
            await self.refuse(*described(fault))
            return "failed"

    async def _copy(self, response: ClientResponse, observer: Observer | None = None) -> str:
        await self._start(response.status, forwarded(response.raw_headers))
        try:
            async for data in response.content.iter_any():
                await self._write(data)
                if observer:
                    observer.read(data)
        except FAULTS as fault:
            # Any other body is left unfinished, which is how HTTP says that it broke off.
            if _is_stream(response):
                await self._write(b"\n\n" + encoded(_error(*described(fault))), is_last=True)
            return "failed"
        await self._write(b"", is_last=True)
        if not response.ok:
            return "failed"
        if observer and observer.is_stuck():
            logger.info("A reply was stuck, and passed as it was.")
            return "stuck"
        return "healthy" if observer else "passed"

    async def _guard(self, exchange: Exchange, body: bytes) -> str:
        head: Headers = []
        for call in exchange.calls():
            sent = json.dumps(call.body).encode()
            try:
                async with self._upstream.send("POST", self._target, self._headers, sent) as got:
                    if call is exchange.first:
                        if got.status in REFUSALS and call.body != json.loads(body):
                            break
                        if not _is_stream(got):
                            self._state = [(HEADER, "off (no stream)")]
                            return await self._copy(got)
                        head = forwarded(got.raw_headers, "content-length")
                        if exchange.outbox:
                            await self._start(got.status, head)
                    await self._follow(got, call, exchange)
            except FAULTS as fault:
                call.fail(*described(fault))
            # A gateway would answer the next call with the reply to this one.
            self._headers = [pair for pair in self._headers if pair[0] != "idempotency-key"]
        else:
            return await self._finish(exchange, head)
        # It may object to what we added. If not, the client gets the error for its own request.
        return await self._pass_unguarded(body, "refused")

    async def _follow(self, response: ClientResponse, call: Call, exchange: Exchange) -> None:
        if not _is_stream(response):
            return call.fail("The server sent no stream.", max(response.status, 400))
        async for data in response.content.iter_any():
            is_over = call.read(data)
            if exchange.outbox and (ready := exchange.outbox.take()):
                await self._write(ready)
            if is_over:
                return None
        return call.end()

    async def _finish(self, exchange: Exchange, head: Headers) -> str:
        if exchange.outbox and head:
            await self._write(exchange.outbox.take(), is_last=True)
        elif exchange.failed:
            await self._whole(exchange.failed.status, exchange.failed.error, head)
        else:
            await self._whole(200, exchange.response(), head)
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
    return response.status == 200 and response.content_type == "text/event-stream"


def _error(message: str, status: int) -> Json:
    kind = "upstream_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}
