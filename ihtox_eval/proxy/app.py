"""The proxy as an aiohttp application: its routes and metrics, and serving it."""

import logging
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.proxy.handler import ClientLeft, RequestHandler
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.upstream import Upstream
from ihtox_eval.text.watching.number_words import lexicon

logger = logging.getLogger(__name__)
# aiohttp would log a malformed request by quoting it, and it may hold a key.
logger.addFilter(lambda line: not isinstance((line.exc_info or [0, 0])[1], HttpProcessingError))

_OUTCOMES = (
    *("healthy", "repaired", "ended", "rejected", "stuck"),
    *("passed", "failed", "abandoned", "refused"),
)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_DRAINING_SECONDS = 30
_SERVER_OPTIONS = {
    "handler_cancellation": True,  # a client that leaves cancels its request to the server
    "auto_decompress": False,  # a body passes as it came
    "access_log": None,  # a query may hold a key
    "logger": logger,
    "keepalive_timeout": 5,
    "max_line_size": 2**16,
    "max_field_size": 2**16,  # room for a long bearer token
}


class _Metrics:
    """No label holds anything that a client or a model wrote."""

    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("ihtox_requests", "Requests.", ["outcome"], registry=own)
        self.repairs = Counter("ihtox_repairs", "What the guard did.", ["repair"], registry=own)
        self.unguarded = Counter(
            "ihtox_unguarded", "POST requests that passed unwatched.", ["reason"], registry=own
        )
        self.running = Gauge("ihtox_requests_running", "Requests in progress.", registry=own)
        self.seconds = Histogram(
            "ihtox_request_seconds", "Time to the last byte.", buckets=_SECONDS, registry=own
        )
        for outcome in _OUTCOMES:  # Prometheus needs a zero to compute the first rate from
            self.requests.labels(outcome)


class _Proxy:
    def __init__(self, options: Options) -> None:
        self._options, self.upstream, self._metrics = options, Upstream(options), _Metrics()

    async def health(self, _: web.Request) -> web.Response:
        is_up = await self.upstream.is_up()
        mode = "observing" if self._options.observe else "guarding"
        state = {"mode": mode, "upstream": "up" if is_up else "down"}
        return web.json_response(state, status=200 if is_up else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"content-type": CONTENT_TYPE_LATEST})

    async def forward(self, request: web.Request) -> web.StreamResponse:
        handler, metrics = RequestHandler(request, self._options, self.upstream), self._metrics
        outcome = "abandoned"  # if the client leaves, aiohttp cancels this task
        try:
            with metrics.running.track_inprogress(), metrics.seconds.time():
                outcome = await handler.handle()
        except ClientLeft:
            pass
        except Exception:
            outcome = "failed"
            raise
        finally:
            metrics.requests.labels(outcome).inc()
            for repair in handler.repairs:
                metrics.repairs.labels(repair).inc()
            if handler.why_unguarded and request.method == "POST":  # only that makes a model write
                metrics.unguarded.labels(handler.why_unguarded).inc()
        return handler.response


def application(options: Options) -> web.Application:
    lexicon()  # load it now, or the first stuck reply would hold up all other requests
    proxy, app = _Proxy(options), web.Application(handler_args=_SERVER_OPTIONS)
    # Under a prefix, since /health and /metrics are the server's own.
    app.router.add_get("/ihtox/health", proxy.health)
    app.router.add_get("/ihtox/metrics", proxy.metrics)
    app.router.add_route("*", r"/{path:[\s\S]*}", proxy.forward)
    app.cleanup_ctx.append(proxy.upstream.opened)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {cause_of(error)}.") from None


def serve(options: Options, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM, after which requests in progress get some time to finish."""
    # aiohttp waits for its timeout twice before it cancels a request.
    timeout = _DRAINING_SECONDS / 2
    app = application(options)
    web.run_app(app, sock=listener, backlog=2048, shutdown_timeout=timeout, print=None)
