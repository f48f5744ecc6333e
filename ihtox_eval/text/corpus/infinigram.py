"""Counts from an infini-gram server (Liu et al., arXiv:2401.17377), asked once for each word."""

import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import requests
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError
from tqdm import tqdm

from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.files import write_atomic
from ihtox_eval.io.reading import read_text

PUBLIC_URL = "https://api.infini-gram.io/"
REDPAJAMA = "v4_rpj_llama_s4"
RETRIES = 6
_OPERATORS = {"AND", "OR"}
_WORKERS = 4
_SAVE_EVERY = 64
_TIMEOUT_SECONDS = 30
_FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 60.0
_PERMANENT_ERRORS = {400, 404, 405, 422}  # asking again would change nothing


class _Reply(BaseModel):
    model_config = ConfigDict(strict=True)

    count: NonNegativeInt
    approx: bool = False
    error: object = None


class _Answers(BaseModel):
    model_config = ConfigDict(strict=True)

    format_version: Literal[1]
    url: str
    index: str
    counts: dict[str, NonNegativeInt]


def infini_gram_counts(
    words: Iterable[str],
    saved: Path,
    *,
    url: str = PUBLIC_URL,
    index: str = REDPAJAMA,
    retries: int = RETRIES,
) -> dict[str, int]:
    """How often each word occurs. Answers are kept in the file `saved`, and not asked for again.

    Items with the word AND or OR are left out: the server would count documents that match them.
    """
    if without_secrets(url) != url:
        raise InputError("--url holds a password or key, which would be stored. Leave it out.")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--url is {url!r}. Give an address that starts with http:// or https://.")
    wanted = [word for word in dict.fromkeys(words) if _OPERATORS.isdisjoint(word.split())]
    answers = _resume(saved, url, index)
    missing = [word for word in wanted if word not in answers.counts]
    given_up = threading.Event()

    def ask(word: str) -> int:
        return _ask(word, url, index, retries, given_up)

    done = len(wanted) - len(missing)
    progress = tqdm(desc="Asking", unit=" words", total=len(wanted), initial=done, leave=False)
    with progress, ThreadPoolExecutor(_WORKERS) as pool:
        try:
            for start in range(0, len(missing), _SAVE_EVERY):
                batch = missing[start : start + _SAVE_EVERY]
                try:
                    for word, count in zip(batch, pool.map(ask, batch), strict=True):
                        answers.counts[word] = count
                        progress.update()
                finally:
                    if answers.counts:  # or a mistyped index would block the next run
                        write_atomic(saved, answers.model_dump_json(indent=1) + "\n")
        finally:
            given_up.set()  # or the other workers would sit out their waits
    return {word: answers.counts[word] for word in wanted}


def _resume(saved: Path, url: str, index: str) -> _Answers:
    if not saved.exists():
        return _Answers(format_version=1, url=url, index=index, counts={})
    try:
        answers = _Answers.model_validate_json(read_text(saved))
    except ValidationError as error:
        subject = f"Delete {saved} to start again, since this release cannot resume from it"
        raise InputError.from_validation(subject, error) from None
    if (answers.url.rstrip("/"), answers.index) != (url.rstrip("/"), index):
        raise InputError(
            f"{saved} holds counts from {answers.index} at {answers.url}, not from {index} at "
            f"{url}. Delete it, or choose another folder with -o."
        )
    return answers


def _ask(word: str, url: str, index: str, retries: int, given_up: threading.Event) -> int:
    query = {"index": index, "query_type": "count", "query": word}
    wait = _FIRST_WAIT_SECONDS
    while True:
        try:
            response = requests.post(url, json=query, timeout=_TIMEOUT_SECONDS)
            status, body = response.status_code, response.content.decode("utf-8", "replace")
            if status == 200 and (count := _count(body)) is not None:
                return count
            cause = f"HTTP {status}: {' '.join(body.split())[:200]}"
        except (OSError, ValueError) as error:
            status, cause = None, str(error) or type(error).__name__
        if status in _PERMANENT_ERRORS:
            raise InputError(
                f"{url} refused to count {word[:60]!r} ({cause}). Check --url and --index."
            )
        if retries <= 0 or given_up.wait(wait):
            raise InputError(
                f"{url} gave no count for {word[:60]!r} ({cause}). The answers so far are kept: "
                "run the same command again to go on."
            )
        retries, wait = retries - 1, min(2 * wait, _LONGEST_WAIT_SECONDS)


def _count(body: str) -> int | None:
    """Anything but an exact count is a failure: as 0, it would silently drop the word."""
    try:
        reply = _Reply.model_validate_json(body)
    except ValidationError:
        return None
    return None if reply.error or reply.approx else reply.count
