"""What happened to one request: the source of its metrics, its log line and its transcript."""

import re
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web

from ihtox_eval.guard.exchange import Exchange
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.values import Json

ID_HEADER = "x-ihtox-request-id"
_PLAIN_ID = re.compile(r"[!-~]{1,128}")
_LONGEST_NAME = 200
_LOGGED = ("repairs", "attempts", "why", "duplicates", "fallback")  # these quote no reply


@dataclass
class Report:
    """The handler fills it in as it goes, so that it is also of use if the client leaves."""

    id: str
    path: str
    sent: list[bytes] | None = None
    """The body that the client got, if a transcript is kept."""
    request: Json | None = None
    """As the client sent it, if it asks a model for a reply."""
    supervisor: Supervisor | None = None
    exchange: Exchange | None = None
    why_unguarded: str | None = None
    outcome: str = "abandoned"
    status: int | None = None
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, request: web.Request, keeps_body: bool) -> "Report":
        given = request.headers.get("x-request-id", "")
        name = given if _PLAIN_ID.fullmatch(given) else uuid.uuid4().hex
        return cls(name, request.path, [] if keeps_body else None)

    @property
    def record(self) -> Json:
        """The `ihtox` field that the client got."""
        return (self.exchange and not self.why_unguarded and self.exchange.record) or {}

    @property
    def first_attempt(self) -> Reply | None:
        """What the model wrote before the guard changed it. None if the guard changed nothing."""
        return (
            self.exchange.first.reply()
            if self.exchange and self.exchange.reply.repairs and self.record
            else None
        )

    def summary(self) -> Json:
        """It holds no text of a prompt or a reply."""
        model = (self.request or {}).get("model")
        fields: Json = {
            "id": self.id,
            "path": self.path[:_LONGEST_NAME],
            "model": model[:_LONGEST_NAME] if isinstance(model, str) else None,
            "outcome": self.outcome,
            "status": self.status,
            "seconds": round(time.monotonic() - self.started, 3),
        }
        if self.why_unguarded:
            return fields | {"unguarded": self.why_unguarded}
        if stuck := self.supervisor and self.supervisor.stuck:
            fields |= {"kind": stuck.kind, "part": stuck.part, "wasted_characters": stuck.wasted}
        elif "cycle" in self.record or "duplicates" in self.record:
            fields["kind"] = "cycle of calls"
        if "cycle" in self.record:
            fields["repeated_turns"] = self.record["cycle"]["repeats"]
        if self.exchange and (first := self.first_attempt):
            fields["removed_characters"] = removed_characters(first, self.exchange.reply)
        return fields | {key: self.record[key] for key in _LOGGED if key in self.record}


def removed_characters(before: Reply, after: Reply) -> int:
    """How much of `before` is missing from `after`."""
    calls = Counter(before.tool_calls) - Counter(after.tool_calls)
    in_calls = sum(len(call.name + call.arguments) for call in calls.elements())
    return in_calls + _gap(before.reasoning, after.reasoning) + _gap(before.text, after.text)


def _gap(before: str, after: str) -> int:
    """A repair takes out one stretch, so what it keeps lies at the two ends."""
    start = shared_length(before, after)
    end = shared_length(before[start:][::-1], after[start:][::-1])
    return len(before) - start - end
