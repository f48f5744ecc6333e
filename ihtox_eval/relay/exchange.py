"""One client's request, over as many calls to the server as its reply needs."""

import copy
from collections.abc import Generator, Iterator
from dataclasses import replace

from ihtox_eval.relay.calls import REASONING, Call, Event, Json
from ihtox_eval.relay.dialects import Dialect, Way
from ihtox_eval.relay.outbox import Outbox
from ihtox_eval.relay.prefills import Prefill
from ihtox_eval.relay.requests import budget_of, has_grammar, json_in, prompt_of, wants_json
from ihtox_eval.remedies.supervising import MAX_HELD, Resume, Supervisor
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Ending, Reply

_AFRESH = "the server started afresh when asked to continue the reply"


def supervisor_for(request: Json, variant: Variant) -> Supervisor:
    supervisor = variant.supervise(prompt_of(request), budget_of(request))
    assert supervisor, "the variant follows no replies"
    return supervisor


def feed(supervisor: Supervisor, event: Event) -> bool:
    """True if the reply is stuck."""
    is_stuck = bool(event.reasoning) and supervisor.feed(event.reasoning, "reasoning")
    is_stuck |= bool(event.text) and supervisor.feed(event.text)
    for index, name, arguments in event.calls:
        is_stuck |= supervisor.feed(arguments, "tool_arguments", index, name)
    return is_stuck


class Exchange:
    """Make each of `calls()` in turn. Then `failed` is the call that ended it, or `reply` stands.

    For a streamed request, send `outbox.take()` after each read and at the end.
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
        self._is_unchecked = self._has_released = False

    def calls(self) -> Iterator[Call]:
        yield self.first
        self.reply = self._count(self.first, budget_of(self._request))
        if self.first.error:
            self.failed = self.first
        elif self.first.is_cancelled or self.reply.ending is Ending.LENGTH:
            yield from self._repair()
        if not self.outbox:
            return
        if self.record:
            self.outbox.say(self.reply.reasoning, self.reply.text)
            self.outbox.finish(self.response())
        elif self.failed in (None, self.first):
            self.outbox.flush()
        if self.failed:
            self.outbox.fail(self.failed.error or {})

    def _count(self, call: Call, budget: int | None) -> Reply:
        self._attempts.append((call, reply := call.reply(budget)))
        return reply

    def _hear_first(self, event: Event) -> bool:
        is_stuck = feed(self._supervisor, event)
        if self.outbox and not is_stuck:
            self.outbox.hold(event)
            self.outbox.release(self._supervisor, event, is_first=True)
        return is_stuck

    def _repair(self) -> Iterator[Call]:
        attempt: Reply | None = self.reply
        enforced = None  # how it would have ended while the server still enforced the format
        while attempt:
            # How it ends if the next attempt comes to nothing.
            ended = copy.deepcopy(self._supervisor)
            ended.after(attempt, can_resume=False)
            enforced = enforced or ended.reply
            can_resume = not (self.outbox and self.outbox.has_sent_calls)
            if not (resume := self._supervisor.after(attempt, can_resume)):
                self.reply = self._supervisor.reply
                break
            self.reply, attempt = ended.reply, (yield from self._attempt(resume))
        if self.failed or not (self.reply.repairs or self.first.is_cancelled):
            return
        if enforced and wants_json(self._request) and self.reply.text and not self._has_released:
            self._check(enforced)
        spent = [reply for _, reply in self._attempts]
        self.reply = replace(self.reply, tokens=sum(reply.tokens or 0 for reply in spent))
        is_ended = self._why or self._source.is_cancelled or self.reply.repairs[-1] == "ended"
        self.record = {
            "outcome": "ended" if is_ended else "repaired",
            "repairs": list(self.reply.repairs),
            "attempts": len(spent),
            "usage_estimated": any(None in call.counts for call, r in self._attempts if r.tokens),
        } | ({"why": self._why} if self._why else {})

    def _check(self, enforced: Reply) -> None:
        by_schema = self.reply.ending is not Ending.LENGTH
        if text := json_in(self.reply.text, self._request, by_schema):
            self.reply = replace(self.reply, text=text)
        elif len(self._attempts) > 1:
            self.reply, self._source = enforced, self.first
            self._why = self._why or "the continuation did not keep to response_format"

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
        said, sent_before = "", self.outbox and dict(self.outbox.sent)

        def hear(event: Event, is_last: bool = False) -> bool:
            nonlocal said
            event.text = text.strip(event.text, is_last or bool(event.calls))
            said += event.text
            if is_prefilled:  # the reasoning has ended, so any more of it is a new reply's
                self._why = _AFRESH if reasoning.strip(event.reasoning).strip() else None
                event.reasoning = ""
            if self._why or text.is_ignored or reasoning.is_ignored:
                self._why = _AFRESH
                return True
            return feed(self._supervisor, event) or self._release(event, len(resume.text + said))

        yield (call := Call(self._dialect.continued(request, resume, way), hear))
        if not (call.is_cancelled or call.error):
            call.is_cancelled = hear(Event(b""), is_last=True)
        attempt = replace(self._count(call, resume.budget), text=said)
        if call.error:
            self._why = f"the server answered the continuation with status {call.status}"
        if not self._why:
            self._source = call
            return replace(attempt, reasoning="") if is_prefilled else attempt
        if self.outbox and self.outbox.sent != sent_before:  # too late to end it earlier
            self.failed = call
            if not call.error:
                call.fail(f"The reply could not be repaired: {self._why}.")
        return None

    def _release(self, event: Event, length: int) -> bool:
        """True if a stream would have to hold back more than it may."""
        if self.outbox and self._is_unchecked:
            if length - self.outbox.sent["text"] > MAX_HELD:
                self._why = "the continuation was too long to check against response_format"
        elif self.outbox and (event.text or event.reasoning):
            self._has_released = True
            self.outbox.release(self._supervisor, event, is_first=False)
        return bool(self._why)

    def response(self) -> Json:
        """The body for a client that does not stream."""
        response, reply = self.first.response(), self.reply
        if not self.record:
            return response
        reason = self._source.choice.get("finish_reason") or "stop"
        choice: Json = {"index": 0, "finish_reason": reason}
        choice |= {"finish_reason": "length"} if reply.ending is Ending.LENGTH else {}
        if "messages" in self._request:
            choice["message"] = self._message()
        else:
            choice["text"] = reply.text
        # Where the first call was cancelled uncounted, a later one's prompt is the nearest figure.
        read = next(filter(None, (r.prompt_tokens for _, r in self._attempts)), 0)
        usage = {"prompt_tokens": read, "completion_tokens": reply.tokens}
        usage["total_tokens"] = read + (reply.tokens or 0)
        response.pop("timings", None)
        return response | {"choices": [choice], "usage": usage, "ihtox": self.record}

    def _message(self) -> Json:
        reply = self.reply
        calls = [
            {**given, "function": {"name": call.name, "arguments": call.arguments}}
            for given, call in zip(self._source.tool_calls, reply.tool_calls, strict=False)
        ]
        message: Json = {"role": "assistant", "content": reply.text or (None if calls else "")}
        message |= {name: reply.reasoning for name in REASONING if self.first.message.get(name)}
        return message | ({"tool_calls": calls} if calls else {})
