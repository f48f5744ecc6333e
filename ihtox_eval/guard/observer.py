"""`--observe`: judging a reply that passes untouched."""

import json

from ihtox_eval.guard.attempts import log_own_fault
from ihtox_eval.guard.call_checks import CallChecks
from ihtox_eval.guard.calls import Call
from ihtox_eval.guard.requests import budget_of
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.apis import read_replies
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import GuardedApi


class Observer:
    """`chat` is the request in chat form."""

    def __init__(self, chat: Json, supervisor: Supervisor, api: GuardedApi) -> None:
        self._chat, self._supervisor = chat, supervisor
        self._call = Call(chat, lambda event: event.feed(supervisor), api)
        self._body: list[bytes] = []
        self.is_over = False
        """Whether the stream has shown all that the outcome depends on."""

    def read(self, data: bytes) -> None:
        if not self._chat.get("stream"):
            self._body.append(data)
            return
        try:
            self.is_over = self.is_over or self._call.read(data) or self._call.stream.is_closed
        except Exception as error:
            log_own_fault(error)
            self.is_over = True

    def outcome(self) -> str:
        """For the metrics. A reply is "stuck" if the guard would have changed it."""
        checks = CallChecks(self._chat)
        try:
            self._supervisor.after(self._reply(), can_resume=False)
            if checks.finish(self._supervisor.reply, sent=0).repairs:
                return "stuck"
        except Exception as error:
            log_own_fault(error)
        return "suspected" if checks.record else "healthy"

    def _reply(self) -> Reply:
        if self._body:
            return read_replies(json.loads(b"".join(self._body)))[0]
        if not self.is_over:
            self._call.end()
        return self._call.reply(budget_of(self._chat))
