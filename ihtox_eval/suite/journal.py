"""The replies of a step that is not complete, so that no run asks for one twice."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ihtox_eval.engines.base import Engine, OnReply
from ihtox_eval.engines.request import Request
from ihtox_eval.text.replies import Reply

_Line = TypeAdapter(tuple[str, Reply])


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, Reply] = {}  # by `Request.document_key`
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValidationError):  # a killed run leaves half a line
                self._known.update([_Line.validate_json(line)])

    def generate(
        self, engine: Engine, requests: Sequence[Request], on_reply: OnReply
    ) -> list[Reply]:
        """As `engine.generate`, which is asked only for the replies that are not here yet."""
        known = [self._known.get(request.document_key) for request in requests]
        for request, reply in zip(requests, known, strict=True):
            if reply:
                on_reply(request, reply)

        def keep(request: Request, reply: Reply) -> str | None:
            if not reply.failed:
                self._add(request, reply)
            return on_reply(request, reply)

        missing = [request for request, reply in zip(requests, known, strict=True) if not reply]
        new = iter(engine.generate(missing, keep))
        return [reply or next(new) for reply in known]

    def _add(self, request: Request, reply: Reply) -> None:
        self._path.parent.mkdir(exist_ok=True)
        # Text that is not Unicode cannot be kept, and is only asked for again.
        with suppress(ValueError), self._path.open("ab") as file:
            file.write(b"\n" + _Line.dump_json((request.document_key, reply)))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._path.parent.rmdir()
