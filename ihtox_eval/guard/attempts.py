"""The calls to the server that one reply takes, and what each of them adds to it."""

import logging
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

from ihtox_eval.guard.call_checks import CallChecks
from ihtox_eval.guard.calls import Call, Event
from ihtox_eval.guard.client_stream import ClientStream
from ihtox_eval.guard.continuation import Continuation
from ihtox_eval.guard.holdback import MAX_HELD
from ihtox_eval.guard.probes import probe_prefill
from ihtox_eval.guard.requests import budget_of
from ihtox_eval.guard.response_format import has_grammar, wants_json
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.text.buffer import TextBuffer
from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.wire.servers import Dialect, PrefillSupport
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import GuardedApi

logger = logging.getLogger(__name__)

Supervise = Callable[[Json, int | None], Supervisor | None]
"""Gives the supervisor for a request in chat form, and its budget."""


class Rules(NamedTuple):
    """What an exchange does beside that which its supervisor asks for."""

    checks_calls: bool = True
    """It drops duplicate calls, and withholds those of a long cycle."""
    holds_calls: bool = False
    fails: bool = False
    """A reply that would be changed becomes an error."""
    fallback: str | None = None
    """The model that gets a reply which stays stuck."""


def log_own_fault(error: Exception) -> None:
    """Its message is left out, since that could quote a prompt or a reply."""
    logger.error("The guard failed with %s, and left the reply alone.", type(error).__name__)


class Attempts:
    """Makes the calls, and follows each while it streams. What to ask for is the exchange's job."""

    def __init__(
        self, request: Json, api: GuardedApi, supervise: Supervise, dialect: Dialect, rules: Rules
    ) -> None:
        self._request, self._api, self._supervise = request, api, supervise
        if request.get("previous_response_id"):  # the server will want a result for each call
            rules = rules._replace(checks_calls=False)
        self._dialect, self._rules = dialect, rules
        self.chat = api.as_chat(request)
        self.supervisor = self.new_supervisor()
        self.checks = CallChecks(self.chat)
        self.first = self._call(dialect.streamed(self.chat), self._on_first_event)
        self.to_client = ClientStream(request, self.first) if self.chat.get("stream") else None
        self.made: list[tuple[Call, Reply]] = []
        self.source = self.first
        """The latest that could be used, which gives the finish reason."""
        self.base = self.first
        """The latest of those that started afresh."""
        self.failed: Call | None = None
        self.why: str | None = None
        """Why the latest could not be used."""
        self.has_fault = self.has_released = self._is_unchecked = False

    def new_supervisor(self) -> Supervisor:
        supervisor = self._supervise(self.chat, budget_of(self.chat))
        assert supervisor, "the variant has neither the guard nor the retry"
        return supervisor

    def _call(self, chat: Json, listener: Callable[[Event], bool]) -> Call:
        return Call(self._api.from_chat(self._request, chat), listener, self._api)

    @property
    def sent(self) -> tuple[int, int, int]:
        """How much the client has: characters of reasoning and of text, and tool calls."""
        return self.to_client.sent if self.to_client else (0, 0, 0)

    @property
    def checks_calls(self) -> bool:
        return self._rules.checks_calls and not self.source.has_provider_work

    @property
    def can_go_back(self) -> bool:
        """Not over calls that were sent, that the server has run, or that came before the loop."""
        source = self.source
        has_calls = source.is_cancelled and source.stream.raw_calls
        is_past_calls = has_calls and not source.runs[-1].delta.calls
        return not (self.sent[2] or self.first.has_provider_work or is_past_calls)

    def _on_first_event(self, event: Event) -> bool:
        to_client, is_stuck, cleared = self.to_client, False, 0
        try:
            if not (self.has_fault or self.first.is_unreadable):
                is_stuck = event.feed(self.supervisor)
                if event.calls:
                    is_stuck |= self.checks_calls and self.checks.feed(event)
                if to_client and not is_stuck:
                    to_client.release(self.supervisor, event)
                    if event.calls and not self._rules.holds_calls:
                        is_free = not self.checks_calls
                        cleared = event.calls[-1].number + 1 if is_free else self.checks.cleared
        except Exception as error:
            log_own_fault(error)
            self.has_fault = True
        is_passing = self.has_fault or self.first.is_unreadable
        if not to_client:
            return is_stuck or is_passing
        if not is_stuck:
            to_client.hold(event, cleared)
        if is_passing:
            to_client.flush()
        return is_stuck

    def note(self, call: Call, budget: int | None) -> Reply:
        """All that a call which is over has written, but for duplicate calls."""
        self.made.append((call, reply := call.reply(budget)))
        if self.checks.is_runaway:
            reply = replace(reply, ending=Ending.LENGTH)
        elif call.is_cancelled:  # the supervisor knows the stuck call by its position
            return reply
        if call.has_provider_work or not self._rules.checks_calls:
            return reply
        self.checks.record.clear()
        return self.checks.without_duplicates(reply, self.sent[2])

    def _support_for(self, chat: Json, resume: Resume) -> Generator[Call, None, PrefillSupport]:
        if resume.text and has_grammar(chat):
            return PrefillSupport("a grammar cannot be continued")
        if (resume.text or resume.reasoning) and self.source.stream.is_signed:
            return PrefillSupport("a reply with signed reasoning cannot be continued")
        return (yield from probe_prefill(self._dialect, chat, resume, self._api))

    def further(
        self, resume: Resume, supervisor: Supervisor, model: str | None = None
    ) -> Generator[Call, None, Reply | None]:
        """What the server adds. None if it adds nothing that can be used, and `why` says why."""
        chat, sent_before = self.chat | ({"model": model} if model else {}), self.sent
        support = yield from self._support_for(chat, resume)
        self.why = support.why_not
        if self.why:
            return None
        keeps_format = not (resume.text and wants_json(chat)) or self._dialect.keeps_format(chat)
        self._is_unchecked = not keeps_format or (self._is_unchecked and bool(resume.text))
        continuation = Continuation(chat, resume, self._dialect, support)
        text, reasoning = TextBuffer(), TextBuffer()
        self.checks.begin()

        def on_event(event: Event, is_last: bool = False) -> bool:
            if not continuation.sift(event, is_last):
                self.why = continuation.why
                return True
            text.add(event.text)
            reasoning.add(event.reasoning)
            if call.is_unreadable or event.feed(supervisor):
                return True
            if event.calls and self._rules.checks_calls and self.checks.feed(event):
                return True
            return self._send(event, supervisor, call, len(resume.text) + len(text))

        yield (call := self._call(continuation.body, on_event))
        if not (call.is_cancelled or call.error or self.why):
            call.is_cancelled = on_event(Event(b""), is_last=True)
        noted = dict(self.checks.record)
        attempt = replace(self.note(call, resume.budget), text=str(text), reasoning=str(reasoning))
        has_ended = call.is_cancelled or attempt.ending is not Ending.UNKNOWN
        if call.error:
            self.why = f"the server answered the continuation with status {call.status}"
        elif call.is_unreadable or attempt.failed or not has_ended:
            self.why = self.why or "the server did not bring the continuation to an end"
        elif call.has_provider_work:
            self.why = "the continuation used the server's own tools"
        if not self.why:
            self.source, self.base = call, self.base if resume.text or resume.reasoning else call
            return attempt
        self.checks.record = noted
        if self.sent != sent_before:  # too late to end it earlier
            self.failed = call
            if not call.error:
                call.fail(f"The reply could not be repaired: {self.why}.")
        return None

    def _send(self, event: Event, supervisor: Supervisor, call: Call, length: int) -> bool:
        """True if a stream would have to hold back more than it may."""
        if self.to_client and self._is_unchecked:
            if length - self.to_client.sent_text > MAX_HELD:
                self.why = "the continuation was too long to check against response_format"
        elif self.to_client and (event.text or event.reasoning):
            self.has_released = True
            self.to_client.release(supervisor, event)
            self.to_client.send_released(call.stream)
        return bool(self.why)

    def raw_calls(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """These calls with their ids, as the latest attempt that made them all gave them."""
        for call, reply in reversed(self.made):
            given = iter(zip(reply.tool_calls, call.stream.raw_calls, strict=False))
            found = [next((raw for own, raw in given if _starts(own, one)), None) for one in calls]
            if None not in found:
                return [raw for raw in found if raw is not None]
        raise LookupError("calls that no attempt has made")


def _starts(whole: ToolCall, part: ToolCall) -> bool:
    return whole.name == part.name and whole.arguments.startswith(part.arguments)
