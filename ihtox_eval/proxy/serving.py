"""Running the proxy: its socket, its worker processes, and stopping on a signal."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from aiohttp import web
from prometheus_client.multiprocess import mark_process_dead

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.io.files import write_atomic
from ihtox_eval.proxy.app import LAST_WRITE_SECONDS, Proxy
from ihtox_eval.proxy.event_log import log_event, start_logging
from ihtox_eval.proxy.metrics import SHARED_FOLDER, pid_file
from ihtox_eval.proxy.options import Options

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {cause_of(error)}.") from None


def serve(options: Options, listener: socket.socket) -> int:
    """Until SIGINT or SIGTERM, and then for `options.drain` at most. Returns the exit status."""
    _allow_all_files()
    if options.workers == 1:
        _work(options, listener)
        return 0
    start_logging()
    with tempfile.TemporaryDirectory(prefix="ihtox-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        return _Workers(options, listener, folder).run()


def _allow_all_files() -> None:
    """A stream takes two sockets, so the usual soft limit of 1,024 would allow only 500."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _work(options: Options, listener: socket.socket) -> None:
    start_logging()
    asyncio.run(_serve(options, listener))


async def _serve(options: Options, listener: socket.socket) -> None:
    loop, proxy, stopping = asyncio.get_running_loop(), Proxy(options), asyncio.Event()
    interrupts = 0

    def on_interrupt() -> None:
        nonlocal interrupts
        if (interrupts := interrupts + 1) == 2:
            proxy.drain(0)
        stopping.set()

    with suppress(NotImplementedError):  # on Windows, Ctrl-C stops it at once
        loop.add_signal_handler(signal.SIGINT, on_interrupt)
        loop.add_signal_handler(signal.SIGTERM, stopping.set)
    if parent := multiprocessing.parent_process():  # if it is killed, none may keep its port
        loop.add_reader(parent.sentinel, stopping.set)
    runner = web.AppRunner(proxy.app, shutdown_timeout=2 * LAST_WRITE_SECONDS)
    await runner.setup()
    await (site := web.SockSite(runner, listener, backlog=_BACKLOG)).start()
    await stopping.wait()

    if parent:
        loop.remove_reader(parent.sentinel)
    await site.stop()
    proxy.drain(options.drain if interrupts < 2 else 0)
    await proxy.wait_until_idle()
    await runner.cleanup()


class _Workers:
    """Processes that accept from one socket. One that is killed is replaced."""

    def __init__(self, options: Options, listener: socket.socket, folder: str) -> None:
        self._options, self._listener, self._folder = options, listener, folder
        self._running: dict[int, BaseProcess] = {}
        self._is_stopping = False

    def run(self) -> int:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._request_stop)
        status = 0
        while not self._is_stopping:
            for worker in set(range(self._options.workers)).difference(self._running):
                self._start(worker)
            wait([process.sentinel for process in self._running.values()], timeout=0.1)
            for worker, process in list(self._running.items()):
                if (code := process.exitcode) is not None and not self._is_stopping:
                    log_event("worker ended", {"worker": worker, "status": code}, logging.ERROR)
                    mark_process_dead(self._running.pop(worker).pid)  # type: ignore[no-untyped-call]
                    if code > 0:  # it failed by itself, and would again
                        self._is_stopping, status = True, 1
        self._listener.close()  # so that a successor can listen while these drain
        for process in self._running.values():
            process.terminate()
        for process in self._running.values():
            process.join()
        return status

    def _request_stop(self, *_: object) -> None:
        self._is_stopping = True

    def _start(self, worker: int) -> None:
        # Not forked: prometheus_client chooses where to keep its values when it is imported.
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_work, args=(self._options, self._listener))
        process.start()
        self._running[worker] = process
        write_atomic(pid_file(self._folder, worker), str(process.pid))
