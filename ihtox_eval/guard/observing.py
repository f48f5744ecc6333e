"""Whether the guard would have acted on a reply that passes untouched."""

import json

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.exchange import feed, log_own_fault, supervisor_for
from ihtox_eval.guard.joining import Json
from ihtox_eval.remedies.variant import Variant


class Observer:
    def __init__(self, request: Json, variant: Variant) -> None:
        self._supervisor = supervisor_for(request, variant)
        self._call = Call(request, self._hear)
        self._body: list[bytes] = []
        self._is_over = False

    def _hear(self, event: Event) -> bool:
        return feed(self._supervisor, event)

    def read(self, data: bytes) -> None:
        if not self._call.body.get("stream"):
            self._body.append(data)
            return
        try:
            self._is_over = self._is_over or self._call.read(data)
        except Exception as error:
            log_own_fault(error)
            self._is_over = True

    def is_stuck(self) -> bool:
        try:
            if self._body:
                self._call.add(json.loads(b"".join(self._body)))
            elif not self._is_over:
                self._call.end()
            self._supervisor.after(self._call.reply(), can_resume=False)
        except Exception as error:
            log_own_fault(error)
        return bool(self._supervisor.reply.repairs)
