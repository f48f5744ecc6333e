"""HTTP to the one server behind the proxy. A client's headers go there and nowhere else."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from ihtox_eval.proxy.options import Options
from ihtox_eval.proxy.pacing import Pacer
from ihtox_eval.wire.servers import Dialect

Headers = list[tuple[str, str]]
FAULTS = (aiohttp.ClientError, TimeoutError)

_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer"),
    *("transfer-encoding", "upgrade", "host", "expect"),
}
_GET_SECONDS, _BUSY_GET_SECONDS = 5, 0.25
_PIECE_BYTES = 16 * 1024  # a few milliseconds of events
GATHERING_STREAMS = 16
_GATHER_SECONDS, _MAX_GATHER_SECONDS = 0.002, 0.1  # for each open stream, and in all
_PROMPT_READS = 8  # the first tokens never wait
_DIALECT_SECONDS = 300  # another server may come up at the same address


def forwarded(headers: Iterable[tuple[bytes, bytes]], *dropped: str) -> Headers:
    """Without those that describe one connection."""
    pairs = [(name.decode().lower(), value.decode(errors="replace")) for name, value in headers]
    named = {n.strip().lower() for k, v in pairs if k == "connection" for n in v.split(",")}
    unwanted = _HOP_BY_HOP.union(named, dropped)
    return [(name, value) for name, value in pairs if name not in unwanted]


def describe_fault(fault: Exception) -> tuple[str, int]:
    """A message and a status. The library's own words may quote an address with its query."""
    if isinstance(fault, TimeoutError):
        return "The server sent nothing for too long.", 504
    if isinstance(fault, aiohttp.ClientConnectorError):
        return "The server cannot be reached.", 502
    return "The connection to the server broke off.", 502


def is_stream(response: aiohttp.ClientResponse | web.StreamResponse, content_type: str) -> bool:
    is_compressed = response.headers.get("content-encoding", "identity") != "identity"
    return response.status == 200 and response.content_type == content_type and not is_compressed


async def read_start(response: aiohttp.ClientResponse, stream_type: str) -> bytes:
    """A server's error, or enough of a body to tell if it holds events under another type."""
    if response.status >= 500:
        return await response.content.read()
    begun = b""
    if response.status == 200 and not is_stream(response, stream_type):
        while len(begun.strip()) < len(b"\xef\xbb\xbfevent:"):
            if not (data := await response.content.readany()):
                break
            begun += data
    return begun


def _open_transport(response: aiohttp.ClientResponse) -> asyncio.Transport | None:
    transport = response.connection.transport if response.connection else None
    return None if transport is None or transport.is_closing() else transport


class Upstream:
    def __init__(self, options: Options, pacer: Pacer) -> None:
        self._options, self._pacer = options, pacer
        self._heard_at, self._streams = float("-inf"), 0
        self._paused: list[asyncio.Transport] = []
        self._dialect, self._stale_at = Dialect(probe=options.probe), 0.0
        self._asking = asyncio.Lock()

    async def opened(self, _: object) -> AsyncIterator[None]:
        """Holds the session open, as one of the application's `cleanup_ctx`."""
        async with aiohttp.ClientSession(
            # A connection for each request: closing it is what cancels, and none goes stale.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=self._options.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),  # or clients would share cookies
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        ) as self._session:
            yield

    def send(
        self, method: str, target: str, headers: Headers, body: bytes = b""
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """`target` is the path and query that the proxy was asked for."""
        root = self._options.upstream
        is_api = target.startswith("/v1/")
        url = URL(root + target[3:] if is_api else root.removesuffix("/v1") + target, encoded=True)
        return self._session.request(
            method, url, headers=headers, data=body or None, allow_redirects=False
        )

    async def pieces(
        self, response: aiohttp.ClientResponse, begun: bytes = b"", has_tokens: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Its body, taking turns with other requests. `begun` has been read of it already.

        Reading and writing a socket costs several times what watching a token does. So the more
        streams there are, the longer each lets its tokens gather in the kernel between two reads.
        """
        self._streams += has_tokens
        try:
            reads = 0
            while data := begun or await response.content.readany():
                begun, reads = b"", reads + 1
                if has_tokens and reads > _PROMPT_READS and len(data) < _PIECE_BYTES:
                    self._let_gather(response)
                for start in range(0, len(data), _PIECE_BYTES):
                    await self._pacer.wait()
                    self._heard_at = time.monotonic()
                    yield data[start : start + _PIECE_BYTES]
        finally:
            self._streams -= has_tokens

    def _let_gather(self, response: aiohttp.ClientResponse) -> None:
        """All are read again at once, so that the process wakes seldom and its caches stay warm."""
        transport = self._streams >= GATHERING_STREAMS and _open_transport(response)
        if transport and transport.is_reading():
            if not self._paused:
                seconds = min(self._streams * _GATHER_SECONDS, _MAX_GATHER_SECONDS)
                asyncio.get_running_loop().call_later(seconds, self._read_again)
            transport.pause_reading()
            self._paused.append(transport)

    def _read_again(self) -> None:
        while self._paused:
            if not (transport := self._paused.pop()).is_closing():  # under TLS it would raise
                transport.resume_reading()

    async def dialect(self, headers: Headers) -> Dialect:
        """Asked with a client's headers, since the proxy has no key of its own."""
        is_being_asked = self._asking.locked()
        if is_being_asked and self._stale_at:
            return self._dialect
        async with self._asking:
            # Those who waited share that answer, even a refusal, or they would ask one by one.
            if not is_being_asked and time.monotonic() >= self._stale_at:
                await self._ask_dialect(headers)
        return self._dialect

    async def _ask_dialect(self, headers: Headers) -> None:
        with suppress(aiohttp.ClientError):
            try:
                async with asyncio.timeout(_GET_SECONDS):
                    async with self.send("GET", "/v1/models", headers) as response:
                        if response.status in (401, 403) or response.status >= 500:
                            return  # a wrong key, or a model that is still loading
                        models = await response.json(content_type=None)
                self._dialect = Dialect.of(models, self._options.probe)
            except (TimeoutError, ValueError):
                pass
            self._stale_at = time.monotonic() + _DIALECT_SECONDS

    async def is_up(self) -> bool:
        """Whether it answers at all: without a key it may well refuse.

        One that is sending replies is up, even if it is too busy to take another request.
        """
        seconds = _BUSY_GET_SECONDS if self._is_sending else _GET_SECONDS
        try:
            async with asyncio.timeout(seconds), self.send("GET", "/v1/models", []) as got:
                return got.status < 500
        except TimeoutError:
            return self._is_sending
        except aiohttp.ClientError:
            return False

    @property
    def _is_sending(self) -> bool:
        return time.monotonic() < self._heard_at + _GET_SECONDS
