"""JSON over HTTP to a model server: retries with backoff, and errors that hold no secret."""

import os
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

import requests
from urllib3.exceptions import HTTPError
from urllib3.util import parse_url

from ihtox_eval.errors import cause_of
from ihtox_eval.io.credentials import is_secret, redacted
from ihtox_eval.io.retrying import LoopError, PatientRetry

VENDOR_HOSTS = {"OPENAI_API_KEY": "api.openai.com", "ANTHROPIC_API_KEY": "api.anthropic.com"}
_ABOUT_KEYS = (
    "Put this server's key in IHTOX_API_KEY. OPENAI_API_KEY goes only to https://api.openai.com"
)
_GET_SECONDS = 5
_READ_BYTES = 65536


class ServerError(Exception):
    """A request that got no JSON back. `status` is None if it got nothing at all."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


def key_header(url: str) -> dict[str, str]:
    """The key from the environment, so that it is in no command line and no stored argument."""
    key = key_for(url, "OPENAI_API_KEY")
    return {"Authorization": f"Bearer {key}"} if key else {}


def key_for(url: str, vendor_variable: str) -> str:
    """A vendor's variable goes to the vendor's own host alone. Any server gets IHTOX_API_KEY."""
    with suppress(ValueError):
        address = parse_url(url.strip())  # as the request itself will read it
        is_vendors = (address.scheme, address.host) == ("https", VENDOR_HOSTS[vendor_variable])
        if is_vendors and (key := os.environ.get(vendor_variable, "").strip()):
            return key
    return os.environ.get("IHTOX_API_KEY", "").strip()


def api_root(url: str) -> str:
    """The address that /chat/completions follows, from any way of naming the server."""
    root = url.strip().rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return root if "/" in root.partition("://")[2] else f"{root}/v1"


class Server:
    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        timeout: float = 600,
        attempts: int = 1,
        verify: bool | str = True,
    ) -> None:
        self.url = url
        self._options: dict[str, Any] = {"headers": headers, "timeout": timeout, "verify": verify}
        # The library drops only an Authorization header when a redirect leads to another host.
        secrets = {name.lower() for name in headers if is_secret(name)}
        self._options["allow_redirects"] = secrets <= {"authorization"}
        self._retry = PatientRetry.of(attempts)

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        return self._send("POST", self.url + path, json=body)

    def stream(self, path: str, body: Mapping[str, Any]) -> Generator[bytes, None, None]:
        """Server-sent events as they arrive. Closing the generator cancels the request."""
        with self._request("POST", self.url + path, json=body, stream=True) as response:
            try:
                if not response.ok:
                    raise self._error(response)
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    raise ServerError("a response that is no stream", 400)  # counts as a refusal
                while data := response.raw.read1(_READ_BYTES, decode_content=True):
                    yield data
            except (HTTPError, requests.RequestException) as error:
                raise ServerError(self.without_secrets(cause_of(error)), None) from None

    def get(self, path: str) -> Any:
        return self._send("GET", self.url + path, timeout=_GET_SECONDS)

    def about(self, path: str) -> dict[str, Any]:
        """A page beside /v1 that only some servers have, such as llama.cpp's /props. Else empty."""
        with suppress(ServerError):
            address = self.url.removesuffix("/v1") + path
            if isinstance(page := self._send("GET", address, timeout=_GET_SECONDS), dict):
                return page
        return {}

    def without_secrets(self, message: str) -> str:
        """For any message from a server or a library, since those quote keys and addresses."""
        return redacted(message, {"header": self._options["headers"], "url": self.url})[:300]

    def _send(self, method: str, url: str, **options: Any) -> Any:
        if (response := self._request(method, url, **options)).ok:
            with suppress(ValueError):
                return response.json()
        raise self._error(response)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        try:
            with requests.Session() as session:
                for scheme in ("http://", "https://") if method == "POST" else ():
                    session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=self._retry))
                return session.request(method, url, **self._options | options)
        except LoopError as error:
            raise ServerError(self.without_secrets(str(error)), 500) from None
        except requests.RequestException as error:
            raise ServerError(self.without_secrets(cause_of(error)), None) from None

    def _error(self, response: requests.Response) -> ServerError:
        kind = "a response of unknown shape" if response.ok else f"HTTP {response.status_code}"
        message = self.without_secrets(f"{kind}: {' '.join(response.text.split())}")
        message += f". {_ABOUT_KEYS}" * (response.status_code == 401)
        return ServerError(message, response.status_code)
