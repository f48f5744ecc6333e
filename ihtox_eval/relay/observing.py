"""Whether the guard would have acted on a reply that passes untouched."""

import json
from contextlib import suppress

from ihtox_eval.relay.calls import Call, Event, Json
from ihtox_eval.relay.exchange import feed, supervisor_for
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
        if self._call.body.get("stream"):
            self._is_over = self._is_over or self._call.read(data)
        else:
            self._body.append(data)

    def is_stuck(self) -> bool:
        with suppress(ValueError):
            if isinstance(response := json.loads(b"".join(self._body)), dict):
                self._call.add(response)
        self._supervisor.after(self._call.reply(), can_resume=False)
        return self._call.is_cancelled or bool(self._supervisor.reply.repairs)
