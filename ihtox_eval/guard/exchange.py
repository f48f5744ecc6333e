"""One client's request, over as many calls to the server as its reply needs."""

import json
import logging
from collections.abc import Generator, Iterator
from dataclasses import replace

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.client_stream import ClientStream
from ihtox_eval.guard.continuation import Continuation
from ihtox_eval.guard.holdback import MAX_HELD
from ihtox_eval.guard.probes import probe_prefill
from ihtox_eval.guard.requests import budget_of
from ihtox_eval.guard.response_format import has_grammar, json_in, wants_json
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.text.replies import FAILED, Ending, Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect, PrefillSupport
from ihtox_eval.wire.values import Json

logger = logging.getLogger(__name__)

STUCK_STATUS = 422
"""For a stuck reply under `guard_fails`. Clients would retry a 5xx, and most likely loop again."""


def log_own_fault(error: Exception) -> None:
    """Its message is left out, since that could quote a prompt or a reply."""
    logger.error("The guard failed with %s, and left the reply alone.", type(error).__name__)


class Exchange:
    """Make each of `calls()` in turn. Afterwards either `failed` or `reply` is the result.

    For a streamed request, send `to_client.take()` after each read and at the end. For any other,
    first see whether it `needs_resending`.
    """

    def __init__(
        self, request: Json, supervisor: Supervisor, dialect: Dialect, hold_calls: bool = False
    ) -> None:
        self._request, self._supervisor, self._dialect = request, supervisor, dialect
        self.first = Call(dialect.streamed(request), self._on_first_event)
        self.to_client = (
            ClientStream(request, self.first, hold_calls) if request.get("stream") else None
        )
        self.reply = Reply()
        self.failed: Call | None = None
        self.record: Json | None = None
        """The `ihtox` field; None for a reply that is the server's own."""
        self._attempts: list[tuple[Call, Reply]] = []
        self._source = self.first  # the call that gave the tool calls and the finish reason
        self._why: str | None = None
        self._is_unchecked = self._has_released = self._has_fault = False

    @property
    def is_understood(self) -> bool:
        """False once the first reply is only being passed on."""
        return not (self.first.is_unreadable or self._has_fault)

    @property
    def is_unjoinable(self) -> bool:
        """Whether the server's stream does not add up to a whole response."""
        first = self.first
        return first.is_unreadable or not (first.finish_reason or first.error or first.is_cut_short)

    @property
    def needs_resending(self) -> bool:
        """Whether the request must be sent again unchanged, to get what it would without us."""
        # LiteLLM looks for loops only in streams, and also ends copies that were asked for.
        is_untouched = len(self._attempts) == 1 and not self.is_failed_as_stuck
        is_our_doing = self.first.has_loop_error and bool(self._supervisor.why) and is_untouched
        return not self.to_client and (self.is_unjoinable or self._has_fault or is_our_doing)

    def calls(self) -> Iterator[Call]:
        yield self.first
        try:
            if self.is_understood:
                self.reply = self._note_attempt(self.first, budget_of(self._request))
            if self.first.error:
                self.failed = self.first
            elif self.is_understood:
                yield from self._repair()
        except Exception as error:  # a bug of ours must not fail a request that would have worked
            log_own_fault(error)
            self._has_fault, self.record = True, None
            if self.first.is_cancelled or len(self._attempts) > 1:
                self.first.fail("The reply was stuck, and could not be repaired.")
                self.failed = self.first
        if self.to_client:
            self._close(self.to_client)

    def _close(self, to_client: ClientStream) -> None:
        if self.record:
            to_client.send_text(self.reply.reasoning, self.reply.text)
        elif self.failed in (None, self.first):
            to_client.flush()
        if self.is_failed_as_stuck:
            to_client.fail(self.response())
        elif self.record:
            to_client.finish(self.response())
        elif self.failed and (self.failed is not self.first or self.failed.has_broken_off):
            to_client.fail(self.failed.error or {})

    @property
    def is_failed_as_stuck(self) -> bool:
        return bool(self.record) and FAILED in self.reply.repairs

    def _note_attempt(self, call: Call, budget: int | None) -> Reply:
        self._attempts.append((call, reply := call.reply(budget)))
        return reply

    def _on_first_event(self, event: Event) -> bool:
        is_stuck = False
        try:
            if self.is_understood:
                is_stuck = event.feed(self._supervisor)
            if self.to_client and self.is_understood and not is_stuck:
                self.to_client.release(self._supervisor, event)
        except Exception as error:
            log_own_fault(error)
            self._has_fault = True
        if not self.to_client:
            return is_stuck or not self.is_understood
        if not is_stuck:
            self.to_client.hold(event)
        if not self.is_understood:
            self.to_client.flush()
        return is_stuck

    def _repair(self) -> Iterator[Call]:
        supervisor, attempt = self._supervisor, self.reply
        enforced = None  # how it would have ended while the server still enforced the format
        while resume := supervisor.after(
            attempt, not (self.to_client and self.to_client.has_sent_calls)
        ):
            enforced = enforced or supervisor.fallback
            if not (further := (yield from self._attempt(resume))):
                supervisor.give_up()
                break
            attempt = further
        if self.failed or not supervisor.reply.repairs:
            return
        self.reply, self._why = supervisor.reply, self._why or supervisor.why
        if enforced and wants_json(self._request) and self.reply.text and not self._has_released:
            self._check_format(enforced)
        spent = [reply for _, reply in self._attempts]
        tokens = sum(reply.tokens or 0 for reply in spent)
        self.reply = replace(self.reply, tokens=tokens, why_ended=self._why)
        outcome = "ended" if self.reply.is_unrepaired else "repaired"
        self.record = {
            "outcome": "rejected" if FAILED in self.reply.repairs else outcome,
            "repairs": list(self.reply.repairs),
            "attempts": len(spent),
            "usage_estimated": not all(call.is_counted for call, r in self._attempts if r.tokens),
        } | ({"why": self._why} if self._why else {})

    def _check_format(self, enforced: Reply) -> None:
        if text := json_in(self.reply.text, self._request, not self.reply.is_unrepaired):
            self.reply = replace(self.reply, text=text)
        elif not self.reply.is_unrepaired:
            self._why = "the continuation did not keep to response_format"
            self.reply, self._source = enforced, self.first

    def _attempt(self, resume: Resume) -> Generator[Call, None, Reply | None]:
        """What the server adds. None if it adds nothing that can be used, and `_why` says why."""
        request = self._request
        if resume.text and has_grammar(request):
            support = PrefillSupport("a grammar cannot be continued")
        else:
            support = yield from probe_prefill(self._dialect, request, resume)
        if support.why_not:
            self._why = support.why_not
            return None
        if resume.text and wants_json(request) and not self._dialect.keeps_format(request):
            self._is_unchecked = True
        continuation = Continuation(request, resume, self._dialect, support)
        text, reasoning = TextBuffer(), TextBuffer()
        sent_before = self.to_client and dict(self.to_client.sent)

        def on_event(event: Event, is_last: bool = False) -> bool:
            if not continuation.sift(event, is_last):
                self._why = continuation.why
                return True
            text.add(event.text)
            reasoning.add(event.reasoning)
            length = len(resume.text) + len(text)
            return call.is_unreadable or event.feed(self._supervisor) or self._send(event, length)

        yield (call := Call(continuation.body, on_event))
        if not (call.is_cancelled or call.error or self._why):
            call.is_cancelled = on_event(Event(b""), is_last=True)
        attempt = self._note_attempt(call, resume.budget)
        attempt = replace(attempt, text=str(text), reasoning=str(reasoning))
        has_ended = call.is_cancelled or attempt.ending is not Ending.UNKNOWN
        if call.error:
            self._why = f"the server answered the continuation with status {call.status}"
        elif call.is_unreadable or attempt.failed or not has_ended:
            self._why = self._why or "the server did not bring the continuation to an end"
        if not self._why:
            self._source = call
            return attempt
        if self.to_client and self.to_client.sent != sent_before:  # too late to end it earlier
            self.failed = call
            if not call.error:
                call.fail(f"The reply could not be repaired: {self._why}.")
        return None

    def _send(self, event: Event, length: int) -> bool:
        """True if a stream would have to hold back more than it may."""
        if self.to_client and self._is_unchecked:
            if length - self.to_client.sent["text"] > MAX_HELD:
                self._why = "the continuation was too long to check against response_format"
        elif self.to_client and (event.text or event.reasoning):
            self._has_released = True
            self.to_client.release(self._supervisor, event)
            self.to_client.send_released()
        return bool(self._why)

    def response(self) -> Json:
        """The body for a client that does not stream."""
        api, reply = api_of(self._request), self.reply
        response = api.write_response(self.first.stream)
        if not self.record:
            return response
        reason = "length" if reply.ending is Ending.LENGTH else self._source.finish_reason
        choice: Json = {"index": 0, "finish_reason": reason}
        choice |= api.write_reply(reply, self.first.stream, self._calls_made())
        # Where the first call was cancelled uncounted, a later one's prompt is the nearest figure.
        read = next(filter(None, (r.prompt_tokens for _, r in self._attempts)), 0)
        usage = {"prompt_tokens": read, "completion_tokens": reply.tokens}
        usage["total_tokens"] = read + (reply.tokens or 0)
        if self.is_failed_as_stuck and (stuck := self._supervisor.stuck):
            error = {"message": f"The reply got stuck. {stuck.reason}", "type": "stuck_reply"}
            partial = {"partial": choice, "usage": usage}
            return {"error": error | {"code": STUCK_STATUS} | partial, "ihtox": self.record}
        response.pop("timings", None)
        return response | {"choices": [choice], "usage": usage, "ihtox": self.record}

    def _calls_made(self) -> list[Json]:
        """With their ids. A reply that fell back on an earlier attempt has that one's."""
        made = (call.stream.tool_calls for call, _ in reversed(self._attempts))
        return self._source.stream.tool_calls or next(filter(None, made), [])


class Observer:
    """Tells whether the guard would have acted on a reply that passes untouched."""

    def __init__(self, request: Json, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._call = Call(request, lambda event: event.feed(supervisor))
        self._body: list[bytes] = []
        self._is_over = False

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
