"""When a request is tried again, and telling the user why a run is waiting."""

import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, InvalidHeader

from ihtox_eval.errors import is_loop_error
from ihtox_eval.messages import say

RETRIED_STATUSES = (408, 429, 500, 502, 503, 504, 529)
MAX_WAIT_SECONDS = 600
_QUIET_SECONDS = 30
_ERROR_BYTES = 4096


class LoopError(Exception):
    """The server's own detector ended a loop. Retrying would hide that loop from the count."""


class _WaitNotices:
    """Tells the user why requests are waiting: at the first wait, then at most every 30 s."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._due, self._lock = 0.0, threading.Lock()

    def note(self, status: int, seconds: float) -> None:
        with self._lock:
            self._counts[status] += 1
            if time.monotonic() < self._due:
                return
            self._due = time.monotonic() + _QUIET_SECONDS
        advice = " It is limiting the rate: lower num_concurrent in --model-args." * (status == 429)
        say(
            f"the server has answered HTTP {status} to {self._counts[status]:,} of our attempts, "
            f"so a request waits {seconds:.0f} s to try again.{advice}"
        )


class PatientRetry(Retry):
    """It waits as long as a Retry-After header says, and otherwise 0, 2, 4, ... seconds."""

    waits: _WaitNotices

    @classmethod
    def of(cls, attempts: int) -> "PatientRetry":
        options = {"allowed_methods": None, "backoff_factor": 1, "raise_on_status": False}
        retry = cls(attempts - 1, status_forcelist=RETRIED_STATUSES, **options)  # type: ignore[arg-type]
        retry.waits = _WaitNotices()
        return retry

    def new(self, **changes: Any) -> "PatientRetry":
        retry = super().new(**changes)
        retry.waits = self.waits
        return retry

    def increment(self, *arguments: Any, **named: Any) -> "PatientRetry":
        retry = super().increment(*arguments, **named)  # the last response stays unread
        if (response := named.get("response")) is not None:
            with suppress(HTTPError):
                body = response.read(_ERROR_BYTES, decode_content=True).decode(errors="replace")
                if is_loop_error(body):
                    raise LoopError(body)
        return retry

    def parse_retry_after(self, retry_after: str) -> float:
        """LiteLLM sends fractions of a second, which the standard does not allow."""
        seconds = 0.0
        with suppress(InvalidHeader):
            try:
                seconds = float(retry_after)
            except ValueError:
                seconds = super().parse_retry_after(retry_after)
        return min(seconds, MAX_WAIT_SECONDS) if seconds > 0 else 0

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        if response is not None:
            seconds = self.get_retry_after(response) or self.get_backoff_time()
            self.waits.note(response.status, seconds)
        super().sleep(response)
