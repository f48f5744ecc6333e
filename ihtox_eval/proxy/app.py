"""The proxy's routes, and serving them."""

import asyncio
import logging
import socket
from urllib.parse import unquote

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.proxy.handler import Visit
from ihtox_eval.proxy.metrics import Metrics
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.upstream import Upstream
from ihtox_eval.text.watching.number_words import lexicon

_DRAINING_SECONDS = 30


class Proxy:
    def __init__(self, options: Options) -> None:
        self._options, self._upstream, self._metrics = options, Upstream(options), Metrics()
        lexicon()  # now, or the first stuck reply would hold up all others for it
        # Under a prefix, since /health and /metrics are the server's own.
        routes = [Route("/ihtox/health", self._health), Route("/ihtox/metrics", self._figures)]
        self.app = Starlette(
            routes=[*routes, Route("/{path:path}", self)], lifespan=self._upstream.opened
        )

    async def _health(self, _: Request) -> Response:
        is_up = await self._upstream.is_up()
        mode = "observing" if self._options.observe else "guarding"
        state = {"mode": mode, "upstream": "up" if is_up else "down"}
        return JSONResponse(state, 200 if is_up else 503)

    async def _figures(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, outcome = Request(scope, receive), "failed"
        visit = Visit(request, send, self._options, self._upstream, self._metrics)
        with self._metrics.running.track_inprogress(), self._metrics.seconds.time():
            try:
                outcome = await self._serve(request, visit)
            except ClientDisconnect:
                outcome = "abandoned"
            finally:
                self._metrics.requests.labels(outcome).inc()

    async def _serve(self, request: Request, visit: Visit) -> str:
        if ".." in unquote(request.scope["path"]).split("/"):  # it would leave the upstream's path
            await visit.refuse("A path may not hold `..`.", 400)
            return "refused"
        if (body := await self._body_of(request)) is None:
            await visit.refuse(f"The body is over {self._options.max_body} bytes.", 413)
            return "refused"
        answering = asyncio.create_task(visit.answer(body))
        # After the body, the only thing left to receive is that the client has gone.
        leaving = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            return await answering if answering.done() or visit.is_answered else "abandoned"
        finally:
            answering.cancel()
            leaving.cancel()

    async def _body_of(self, request: Request) -> bytes | None:
        if int(request.headers.get("content-length", 0)) > self._options.max_body:
            return None
        body = bytearray()
        async for data in request.stream():
            body += data
            if len(body) > self._options.max_body:
                return None
        return bytes(body)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {cause_of(error)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or tokens wait for each other
    return listener


def server_for(options: Options) -> uvicorn.Server:
    config = uvicorn.Config(
        Proxy(options).app,
        log_config=None,
        log_level=logging.WARNING,
        access_log=False,  # a query may hold a key
        server_header=False,
        date_header=False,
        ws="none",
        timeout_graceful_shutdown=_DRAINING_SECONDS,
    )
    return uvicorn.Server(config)
