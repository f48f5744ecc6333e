"""`--transcript`: each request with its reply before and after a repair, as a line of JSON."""

import json
import logging
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import is_secret, redacted
from ihtox_eval.io.files import cannot_write
from ihtox_eval.logs.streams import DONE, LoggedStreams
from ihtox_eval.proxy.event_log import describe_exception, log_event, timestamp
from ihtox_eval.proxy.report import Report
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.apis import read_replies
from ihtox_eval.wire.values import Json, error_of, words

_START = b'{"ihtox_transcript": '
_VERSION = 1
_MAX_WAITING = 10_000  # lines, so that a disk that hangs cannot use up the memory
_EVENT = re.compile(rb"^(?:\xef\xbb\xbf)?(?:data: ?)?(\{.*|\[DONE\])", re.M)
# What the model reads. A tool may well have a parameter called `key` or `password`.
_CONTENT = words(
    "messages input prompt system instructions parameters input_schema response_format format "
    "output_format guided_json structured_outputs json_schema"
)
_LONGEST_WORD = 16


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _opened(path: Path) -> BinaryIO:
    """Opened anew for each line, so that the file can be rotated by renaming it."""
    file = open(path, "a+b", buffering=0, opener=_private)  # noqa: SIM115
    try:
        file.seek(0)
        mode = os.fstat(file.fileno()).st_mode
        if not (stat.S_ISREG(mode) and _START.startswith(file.read(len(_START)))):
            raise InputError(f"{path} is not a transcript. Move it, or choose another path.")
        if mode & (stat.S_IRWXG | stat.S_IRWXO):
            path.chmod(0o600)
    except BaseException:
        file.close()
        raise
    return file


def check_transcript(path: Path) -> None:
    """Create it, or fail before the proxy starts."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _opened(path).close()
    except OSError as error:
        raise cannot_write(path, error) from error


class Transcript:
    """It writes in a thread of its own. A line that cannot be written fails no request."""

    def __init__(self, path: Path, on_failure: Callable[[], object]) -> None:
        self._path, self._on_failure = path, on_failure
        self._writer, self._room = ThreadPoolExecutor(1), threading.Semaphore(_MAX_WAITING)

    def add(self, report: Report, summary: Json, arguments: Iterable[tuple[str, str]]) -> None:
        """`arguments` are the request's headers and query. They only tell what to leave out."""
        if self._room.acquire(blocking=False):
            head = {"ihtox_transcript": _VERSION, "time": timestamp(time.time())} | summary
            self._writer.submit(self._write, report, head, list(arguments))
        else:
            self._fail(report, {"detail": "The disk does not keep up."})

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, report: Report, head: Json, arguments: list[tuple[str, str]]) -> None:
        try:
            self._append(json.dumps(head | _entry(report, arguments)).encode() + b"\n")
        except (OSError, InputError) as error:
            self._fail(report, {"detail": str(error)})
        except Exception as error:
            self._fail(report, describe_exception(error))
        finally:
            self._room.release()

    def _append(self, line: bytes) -> None:
        with _opened(self._path) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line  # after a full disk
            if file.write(line) < len(line):  # in one write, so that workers' lines do not mix
                raise OSError("The disk took only a part of the line.")

    def _fail(self, report: Report, cause: Json) -> None:
        self._on_failure()
        log_event("transcript failed", {"id": report.id} | cause, logging.ERROR)


def _entry(report: Report, arguments: list[tuple[str, str]]) -> Json:
    request = report.request or {}
    keys = [value for name, value in (*arguments, *request.items()) if is_secret(name)]
    keys = [key.split()[-1] for key in keys if isinstance(key, str) and key.strip()]
    # Clients of a server without keys send a word such as "ollama", which a prompt may also hold.
    real = {"key": [key for key in keys if not key.isalpha() or len(key) > _LONGEST_WORD]}
    after = _as_response(_replies_in(b"".join(report.sent or ()), report.outcome))
    if "error" in after:
        after["error"]["message"] = redacted(after["error"]["message"], {"key": keys})
    first = report.first_attempt
    return {
        "request": _cleaned(request, real),
        "response": _cleaned(after, real, is_content=True),
        "before": _cleaned(_as_response([first]) if first else after, real, is_content=True),
    }


def _cleaned(value: Any, secrets: Json, is_content: bool = False) -> Any:
    """A copy without fields that hold credentials, and with none in its strings."""
    if isinstance(value, dict):
        return {
            name: _cleaned(inner, secrets, is_content or name in _CONTENT)
            for name, inner in value.items()
            if is_content or not is_secret(name)
        }
    if isinstance(value, list):
        return [_cleaned(item, secrets, is_content) for item in value]
    return redacted(value, secrets) if isinstance(value, str) else value


def _replies_in(body: bytes, outcome: str) -> list[Reply]:
    """What the client got, in any API, streamed or not."""
    with suppress(ValueError):
        return read_replies(json.loads(body))
    streams, cause = LoggedStreams(), None
    for data in _EVENT.findall(body.replace(b"\r", b"\n")):
        with suppress(ValueError, AttributeError, LookupError, TypeError):
            chunk = DONE if data == b"[DONE]" else json.loads(data)
            cause = None if streams.feed(0, chunk, is_event=True) else error_of(chunk) or cause
    replies = [turn.reply() for _, turn in streams.finished(at_end=True)]
    missing = Reply(ending=Ending.ERROR, error=cause or f"no reply was sent ({outcome})")
    return [reply or missing for reply in replies] or [missing]


def _as_response(replies: list[Reply]) -> Json:
    """In the form of OpenAI's chat, whatever the API."""
    first = replies[0]
    if first.failed and not first.whole_text:
        return {"error": {"message": first.error or "failed"}}
    usage = {"prompt_tokens": first.prompt_tokens, "completion_tokens": first.tokens}
    return {"choices": list(map(_as_choice, replies)), "usage": usage}


def _as_choice(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        message["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_calls
        ]
    reason = None if reply.ending is Ending.UNKNOWN else reply.ending.value
    choice = {"message": message, "finish_reason": reason}
    return choice | ({"error": {"message": reply.error}} if reply.failed else {})
