"""The proxy as an aiohttp application: its routes, and the life of each request."""

import asyncio
import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST

from ihtox_eval.proxy.event_log import describe_exception, log_event
from ihtox_eval.proxy.handler import ClientLeft, RequestHandler
from ihtox_eval.proxy.metrics import Metrics
from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.pacing import Pacer
from ihtox_eval.proxy.report import ID_HEADER, Report
from ihtox_eval.proxy.transcript import Transcript
from ihtox_eval.proxy.upstream import Upstream
from ihtox_eval.text.watching.number_words import lexicon

logger = logging.getLogger(__name__)
# aiohttp would log a malformed request by quoting it, and it may hold a key.
logger.addFilter(lambda line: not isinstance((line.exc_info or [0, 0])[1], HttpProcessingError))

_SERVER_OPTIONS = {
    "handler_cancellation": True,  # a client that leaves cancels its request to the server
    "auto_decompress": False,  # a body passes as it came
    "access_log": None,  # a query may hold a key
    "logger": logger,
    "keepalive_timeout": 5,
    "max_line_size": 2**16,
    "max_field_size": 2**16,  # room for a long bearer token
}
LAST_WRITE_SECONDS = 1
"""For a client to take its error event."""
_SHUTTING_DOWN = "The proxy is shutting down. Send the request again."
_UNEVENTFUL = ("healthy", "passed", "abandoned")


async def _break_off(request: web.Request, handler: RequestHandler, why: str, status: int) -> None:
    try:
        async with asyncio.timeout(LAST_WRITE_SECONDS):
            await handler.break_off(why, status)
    except (ClientLeft, TimeoutError):
        if request.transport:
            request.transport.abort()


class Proxy:
    def __init__(self, options: Options) -> None:
        lexicon()  # load it now, or the first stuck reply would hold up all other requests
        self._options, self._pacer, self._metrics = options, Pacer(), Metrics(options.workers)
        self._upstream = Upstream(options, self._pacer)
        self._transcript = options.transcript and Transcript(
            options.transcript, self._metrics.unrecorded.inc
        )
        self._deadlines: set[asyncio.Timeout] = set()  # one for each request in progress
        self._is_draining, self._is_idle = False, asyncio.Event()
        self._is_idle.set()

        self.app = app = web.Application(handler_args=_SERVER_OPTIONS)
        # Under a prefix, since /health and /metrics are the server's own.
        app.router.add_get("/ihtox/health", self._health)
        app.router.add_get("/ihtox/metrics", self._expose_metrics)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._forward)
        app.cleanup_ctx.append(self._upstream.opened)
        app.on_cleanup.append(self._close_transcript)

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and interrupt those that are not done after so many seconds."""
        self._is_draining, now = True, asyncio.get_running_loop().time()
        log_event("draining", {"running": len(self._deadlines), "seconds": seconds})
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(now + seconds)

    async def wait_until_idle(self) -> None:
        await self._is_idle.wait()

    async def _health(self, _: web.Request) -> web.Response:
        if self._is_draining:
            return web.json_response({"mode": "draining"}, status=503)
        is_up = await self._upstream.is_up()
        mode = "observing" if self._options.observe else "guarding"
        state = {"mode": mode, "upstream": "up" if is_up else "down"}
        return web.json_response(state, status=200 if is_up else 503)

    async def _expose_metrics(self, _: web.Request) -> web.Response:
        body = self._metrics.exposition()
        return web.Response(body=body, headers={"content-type": CONTENT_TYPE_LATEST})

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        report = Report.of(request, keeps_body=bool(self._transcript))
        handler = RequestHandler(request, self._options, self._upstream, report)
        try:  # if the client leaves, aiohttp cancels this task
            if self._is_draining or not await self._answer_in_time(handler, report):
                report.outcome = "interrupted"
                await _break_off(request, handler, _SHUTTING_DOWN, 503)
        except ClientLeft:
            pass
        except Exception as error:
            report.outcome = "failed"
            log_event("fault", {"id": report.id} | describe_exception(error), logging.ERROR)
            await _break_off(request, handler, "The proxy failed.", 500)
        finally:
            self._account(request, handler.response, report)
        if not handler.response.prepared:
            handler.response.headers[ID_HEADER] = report.id
        return handler.response

    async def _answer_in_time(self, handler: RequestHandler, report: Report) -> bool:
        """False if it was still running at the end of a drain."""
        self._deadlines.add(deadline := asyncio.timeout(None))
        self._is_idle.clear()
        try:
            async with deadline:
                with self._metrics.running.track_inprogress():
                    await self._pacer.wait()
                    report.outcome = await handler.handle()
        except TimeoutError:
            if not deadline.expired():
                raise
            return False
        finally:
            self._deadlines.remove(deadline)
            if not self._deadlines:
                self._is_idle.set()
        return True

    def _account(self, request: web.Request, response: web.StreamResponse, report: Report) -> None:
        is_post, is_whole = request.method == "POST", isinstance(response, web.Response)
        report.status = response.status if is_whole or response.prepared else None
        self._metrics.count(report, is_post)
        summary = report.summary()
        is_eventful = report.outcome not in _UNEVENTFUL or summary.keys() & {"kind", "repairs"}
        if is_post and is_eventful:
            log_event("request", summary)
        if self._transcript and report.request is not None:
            self._transcript.add(
                report, summary, [*request.headers.items(), *request.query.items()]
            )

    async def _close_transcript(self, _: web.Application) -> None:
        if self._transcript:
            self._transcript.close()
