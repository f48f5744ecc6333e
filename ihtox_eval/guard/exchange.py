"""One client's request, over as many calls to the server as its reply needs."""

import logging
from collections.abc import Generator, Iterator
from dataclasses import replace

from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.client_stream import Outbox
from ihtox_eval.guard.holdback import MAX_HELD
from ihtox_eval.guard.joining import REASONING, Json
from ihtox_eval.guard.prefills import Prefill
from ihtox_eval.guard.requests import budget_of, has_grammar, json_in, wants_json
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.text.replies import FAILED, Ending, Reply
from ihtox_eval.wire.servers import Dialect, Way

logger = logging.getLogger(__name__)

STUCK_STATUS = 422
"""For a reply that is failed. Clients would try a 5xx again, and most likely loop again."""
_AFRESH = "the server started afresh when asked to continue the reply"


def supervisor_for(request: Json, variant: Variant) -> Supervisor:
    supervisor = variant.supervise(request, budget_of(request))
    assert supervisor, "the variant follows no replies"
    return supervisor


def feed(supervisor: Supervisor, event: Event) -> bool:
    """True if the reply is stuck."""
    is_stuck = bool(event.reasoning) and supervisor.feed(event.reasoning, "reasoning")
    is_stuck |= bool(event.text) and supervisor.feed(event.text)
    for index, name, arguments in event.calls:
        is_stuck |= supervisor.feed(arguments, "tool_arguments", index, name)
    return is_stuck


def log_own_fault(error: Exception) -> None:
    """Its message is left out, since that could quote a prompt or a reply."""
    logger.error("The guard failed with %s, and left the reply alone.", type(error).__name__)


class Exchange:
    """Make each of `calls()` in turn. Then `failed` is the call that ended it, or `reply` stands.

    For a streamed request, send `outbox.take()` after each read and at the end. For any other,
    first see whether it `needs_resending`.
    """

    def __init__(
        self, request: Json, variant: Variant, dialect: Dialect, hold_calls: bool = False
    ) -> None:
        self._request, self._dialect = request, dialect
        self._supervisor = supervisor_for(request, variant)
        self.first = Call(dialect.streamed(request), self._hear_first)
        self.outbox = Outbox(request, self.first, hold_calls) if request.get("stream") else None
        self.reply = Reply()
        self.failed: Call | None = None
        self.record: Json | None = None
        """The `ihtox` field; None for a reply that is the server's own."""
        self._attempts: list[tuple[Call, Reply]] = []
        self._source = self.first  # of the reply's tool calls and finish reason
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
        """Whether only the request as it came can give what the client would get without us."""
        # LiteLLM looks for loops only in streams, and also ends copies that were asked for.
        is_our_doing = self.first.has_loop_error and bool(self._supervisor.why) and self._is_alone
        return not self.outbox and (self.is_unjoinable or self._has_fault or is_our_doing)

    @property
    def _is_alone(self) -> bool:
        return len(self._attempts) == 1 and not self.is_failed_as_stuck

    def calls(self) -> Iterator[Call]:
        yield self.first
        try:
            if self.is_understood:
                self.reply = self._count(self.first, budget_of(self._request))
            if self.first.error:
                self.failed = self.first
            elif self.is_understood:
                yield from self._repair()
        except Exception as error:  # ours must not fail a request that would have worked
            log_own_fault(error)
            self._has_fault, self.record = True, None
            if self.first.is_cancelled or len(self._attempts) > 1:
                self.first.fail("The reply was stuck, and could not be repaired.")
                self.failed = self.first
        if self.outbox:
            self._close(self.outbox)

    def _close(self, outbox: Outbox) -> None:
        if self.record:
            outbox.say(self.reply.reasoning, self.reply.text)
        elif self.failed in (None, self.first):
            outbox.flush()
        if self.is_failed_as_stuck:
            outbox.fail(self.response())
        elif self.record:
            outbox.finish(self.response())
        elif self.failed and (self.failed is not self.first or self.failed.has_broken_off):
            outbox.fail(self.failed.error or {})

    @property
    def is_failed_as_stuck(self) -> bool:
        return bool(self.record) and FAILED in self.reply.repairs

    def _count(self, call: Call, budget: int | None) -> Reply:
        self._attempts.append((call, reply := call.reply(budget)))
        return reply

    def _hear_first(self, event: Event) -> bool:
        is_stuck = False
        try:
            if self.is_understood:
                is_stuck = feed(self._supervisor, event)
            if self.outbox and self.is_understood and not is_stuck:
                self.outbox.release(self._supervisor, event)
        except Exception as error:
            log_own_fault(error)
            self._has_fault = True
        if not self.outbox:
            return is_stuck or not self.is_understood
        if not is_stuck:
            self.outbox.hold(event)
        if not self.is_understood:
            self.outbox.flush()
        return is_stuck

    def _repair(self) -> Iterator[Call]:
        supervisor, attempt = self._supervisor, self.reply
        enforced = None  # how it would have ended while the server still enforced the format
        while resume := supervisor.after(attempt, not (self.outbox and self.outbox.has_sent_calls)):
            enforced = enforced or supervisor.fallback
            if not (further := (yield from self._attempt(resume))):
                supervisor.give_up()
                break
            attempt = further
        if self.failed or not supervisor.reply.repairs:
            return
        self.reply, self._why = supervisor.reply, self._why or supervisor.why
        if enforced and wants_json(self._request) and self.reply.text and not self._has_released:
            self._check(enforced)
        spent = [reply for _, reply in self._attempts]
        self.reply = replace(self.reply, tokens=sum(reply.tokens or 0 for reply in spent))
        outcome = "ended" if self.reply.is_unrepaired else "repaired"
        self.record = {
            "outcome": "rejected" if FAILED in self.reply.repairs else outcome,
            "repairs": list(self.reply.repairs),
            "attempts": len(spent),
            "usage_estimated": any(None in call.counts for call, r in self._attempts if r.tokens),
        } | ({"why": self._why} if self._why else {})

    def _check(self, enforced: Reply) -> None:
        if text := json_in(self.reply.text, self._request, not self.reply.is_unrepaired):
            self.reply = replace(self.reply, text=text)
        elif not self.reply.is_unrepaired:
            self._why = "the continuation did not keep to response_format"
            self.reply, self._source = enforced, self.first

    def _attempt(self, resume: Resume) -> Generator[Call, None, Reply | None]:
        """What the server adds. None if it adds nothing that can be used, and `_why` says why."""
        request, way = self._request, Way()
        is_prefilled = "messages" in request and bool(resume.text or resume.reasoning)
        if resume.text and has_grammar(request):
            way = Way("a grammar cannot be continued")
        elif is_prefilled:
            way = yield from self._dialect.way(request.get("model"))
        if way.why_not:
            self._why = way.why_not
            return None
        if resume.text and wants_json(request) and not self._dialect.keeps_format(request):
            self._is_unchecked = True
        text = Prefill(resume.text if is_prefilled else "", way.echoes)
        reasoning = Prefill(resume.reasoning)
        said, sent_before = TextBuffer(), self.outbox and dict(self.outbox.sent)

        def hear(event: Event, is_last: bool = False) -> bool:
            event.text = text.strip(event.text, is_last or bool(event.calls))
            said.add(event.text)
            if is_prefilled:  # the reasoning has ended, so any more of it is a new reply's
                self._why = _AFRESH if reasoning.strip(event.reasoning).strip() else None
                event.reasoning = ""
            if self._why or text.is_ignored or reasoning.is_ignored:
                self._why = _AFRESH
                return True
            length = len(resume.text) + len(said)
            return call.is_unreadable or feed(self._supervisor, event) or self._send(event, length)

        yield (call := Call(self._dialect.continued(request, resume, way), hear))
        if not (call.is_cancelled or call.error or self._why):
            call.is_cancelled = hear(Event(b""), is_last=True)
        attempt = replace(self._count(call, resume.budget), text=str(said))
        if call.error:
            self._why = f"the server answered the continuation with status {call.status}"
        elif call.is_unreadable or attempt.failed or not (call.is_cancelled or _has_ended(attempt)):
            self._why = self._why or "the server did not bring the continuation to an end"
        if not self._why:
            self._source = call
            return replace(attempt, reasoning="") if is_prefilled else attempt
        if self.outbox and self.outbox.sent != sent_before:  # too late to end it earlier
            self.failed = call
            if not call.error:
                call.fail(f"The reply could not be repaired: {self._why}.")
        return None

    def _send(self, event: Event, length: int) -> bool:
        """True if a stream would have to hold back more than it may."""
        if self.outbox and self._is_unchecked:
            if length - self.outbox.sent["text"] > MAX_HELD:
                self._why = "the continuation was too long to check against response_format"
        elif self.outbox and (event.text or event.reasoning):
            self._has_released = True
            self.outbox.release(self._supervisor, event)
            self.outbox.say_released()
        return bool(self._why)

    def response(self) -> Json:
        """The body for a client that does not stream."""
        response, reply = self.first.response(), self.reply
        if not self.record:
            return response
        reason = "length" if reply.ending is Ending.LENGTH else self._source.finish_reason
        choice: Json = {"index": 0, "finish_reason": reason}
        if "messages" in self._request:
            choice["message"] = self._message()
        else:
            choice["text"] = reply.text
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

    def _message(self) -> Json:
        reply, first = self.reply, self.first.joined
        calls = [
            {**given, "function": {"name": call.name, "arguments": call.arguments}}
            for given, call in zip(self._calls_made(), reply.tool_calls, strict=False)
        ]
        message = {key: value for key, value in first.message.items() if key not in REASONING}
        message |= {"role": "assistant", "content": reply.text or (None if calls else "")}
        message |= dict.fromkeys(first.reasoning_names, reply.reasoning)
        return message | ({"tool_calls": calls} if calls else {})

    def _calls_made(self) -> list[Json]:
        """With their ids. A reply that fell back on an earlier attempt has that one's."""
        made = (call.joined.tool_calls for call, _ in reversed(self._attempts))
        return self._source.joined.tool_calls or next(filter(None, made), [])


def _has_ended(attempt: Reply) -> bool:
    return attempt.ending is not Ending.UNKNOWN
