"""The replies of a step that is not complete, so that no run asks for one twice."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ihtox_eval.engines.base import Answer
from ihtox_eval.engines.evaluating import key_of
from ihtox_eval.text.replies import Reply

_Line = TypeAdapter(tuple[str, Reply])


class Journal:
    """Stands in for lm-eval's cache hook, which hears of each reply as it arrives."""

    dbdict = None

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self.known: dict[str, Reply] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValidationError):  # a killed run leaves half a line
                self.known.update([_Line.validate_json(line)])

    def add_partial(self, kind: str, arguments: Any, answer: object) -> None:
        if isinstance(answer, Answer) and not answer.reply.failed:
            self._path.parent.mkdir(exist_ok=True)
            # Text that is not Unicode cannot be kept, and is only asked for again.
            with suppress(ValueError), self._lock, self._path.open("ab") as file:
                file.write(b"\n" + _Line.dump_json((key_of(*arguments), answer.reply)))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._path.parent.rmdir()
