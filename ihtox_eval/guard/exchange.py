"""One client's request, in any API, over as many calls to the server as its reply needs."""

from collections.abc import Iterator
from dataclasses import replace

from ihtox_eval.guard.attempts import Attempts, Rules, Supervise, log_own_fault
from ihtox_eval.guard.call_checks import DROPPED, WITHHELD, with_repair
from ihtox_eval.guard.calls import Call
from ihtox_eval.guard.requests import budget_of
from ihtox_eval.guard.response_format import json_in, wants_json
from ihtox_eval.guard.rewriting import Rewriting
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.text.replies import FAILED, Ending, Reply
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import MARK, End, GuardedApi

STUCK_STATUS = 422
"""For a stuck reply under `guard_fails`. Clients would retry a 5xx, and most likely loop again."""
RETRIED, HANDED_OVER = "retried", "handed to the fallback model"
_RETRY_TEMPERATURE = 0.7  # where the request is greedy, and would give the same reply again
_SHORT_TOKEN = 3  # characters
_DEFAULT_RULES = Rules()


class Exchange:
    """Make each of `calls()` in turn. Afterwards either `failed` or `reply` is the result.

    For a streamed request, send `to_client.take()` after each read and at the end. For any other,
    first see whether it `needs_resending`.
    """

    def __init__(
        self,
        request: Json,
        supervise: Supervise,
        dialect: Dialect,
        rules: Rules = _DEFAULT_RULES,
        api: GuardedApi | None = None,
    ) -> None:
        self._api, self._rules = api or api_of(request), rules
        self._attempts = attempts = Attempts(request, self._api, supervise, dialect, rules)
        self.first, self.to_client = attempts.first, attempts.to_client
        self.supervisor = attempts.supervisor
        self.reply = Reply()
        self.record: Json | None = None
        """The `ihtox` field, if the reply has one."""
        self.response: Json = {}
        """The body for a client that does not stream."""
        self._why: str | None = None

    @property
    def failed(self) -> Call | None:
        return self._attempts.failed

    @property
    def is_understood(self) -> bool:
        """False once the first reply is only being passed on."""
        return not (self.first.is_unreadable or self._attempts.has_fault)

    @property
    def is_unjoinable(self) -> bool:
        """Whether the server's stream does not add up to a whole response."""
        first = self.first
        is_over = first.stream.has_ended or first.error or first.is_cut_short
        return first.is_unreadable or not is_over

    @property
    def is_failed_as_stuck(self) -> bool:
        return bool(self.record) and FAILED in self.reply.repairs

    @property
    def needs_resending(self) -> bool:
        """Whether the request must be sent again unchanged, to get what it would without us."""
        # LiteLLM looks for loops only in streams, and also ends copies that were asked for.
        is_untouched = len(self._attempts.made) == 1 and not self.is_failed_as_stuck
        is_our_doing = self.first.has_loop_error and bool(self.supervisor.why) and is_untouched
        has_fault = self._attempts.has_fault
        return not self.to_client and (self.is_unjoinable or has_fault or is_our_doing)

    def calls(self) -> Iterator[Call]:
        attempts = self._attempts
        yield self.first
        try:
            if self.first.error:
                attempts.failed = self.first
            elif self.is_understood:
                yield from self._repair()
            if not self.failed and self.is_understood:
                self._check_calls()
                self._write()
        except Exception as error:  # a bug of ours must not fail a request that would have worked
            log_own_fault(error)
            attempts.has_fault, self.record = True, None
            if self.first.is_cancelled or len(attempts.made) > 1:
                self.first.fail("The reply was stuck, and could not be repaired.")
                attempts.failed = self.first
        if self.to_client and not self.record:
            if self.failed in (None, self.first):
                self.to_client.flush()
            if self.failed and (self.failed is not self.first or self.failed.has_broken_off):
                self.to_client.fail(self.failed.error or {})

    def _repair(self) -> Iterator[Call]:
        attempts, supervisor, fallback = self._attempts, self.supervisor, self._rules.fallback
        attempt: Reply | None = attempts.note(self.first, budget_of(attempts.chat))
        enforced = None  # how it would have ended while the server still enforced the format
        resume, is_handed_over = None, False
        while attempt and (resume := supervisor.after(attempt, attempts.can_go_back)):
            enforced = enforced or supervisor.fallback
            # Text that a stream has sent stays, so there the second model has to go on from it.
            model = fallback if resume.number > 1 and attempts.sent[1] else None
            attempt = yield from attempts.further(resume, supervisor, model)
            is_handed_over |= bool(attempt and model)
        if not attempt:
            supervisor.give_up()
        self.reply, self._why = supervisor.reply, attempts.why or supervisor.why
        if self.failed or not self.reply.repairs:
            return
        if enforced and wants_json(attempts.chat) and self.reply.text and not attempts.has_released:
            self._check_format(enforced)
        self._restore_signed_reasoning()
        if is_handed_over:
            self.reply = with_repair(self.reply, HANDED_OVER, self.reply.repaired_at[-1])
        could_not_continue = resume and (resume.text or resume.reasoning)
        if resume and could_not_continue and self._can_start_afresh and not any(attempts.sent):
            yield from self._start_afresh(RETRIED, resume.budget, _RETRY_TEMPERATURE, resume.number)
        if fallback and self._can_start_afresh:
            yield from self._start_afresh(HANDED_OVER, budget_of(attempts.chat), model=fallback)

    @property
    def _can_start_afresh(self) -> bool:
        """Reasoning that has been sent can stay before that of a new attempt. An answer cannot."""
        is_lost = self.reply.is_unrepaired and not self.failed
        return is_lost and self._attempts.can_go_back and not self._attempts.sent[1]

    def _check_format(self, enforced: Reply) -> None:
        if text := json_in(self.reply.text, self._attempts.chat, not self.reply.is_unrepaired):
            self.reply = replace(self.reply, text=text)
        elif not self.reply.is_unrepaired:
            self._why = "the continuation did not keep to response_format"
            self.reply, self._attempts.source = enforced, self.first

    def _restore_signed_reasoning(self) -> None:
        for call, written in self._attempts.made:
            kept = self.reply.reasoning
            if kept and written.reasoning.startswith(kept) and call.stream.is_signed:
                self.reply = replace(self.reply, reasoning=written.reasoning)

    def _start_afresh(
        self,
        repair: str,
        budget: int | None,
        temperature: float = 0.0,
        number: int = 0,
        model: str | None = None,
    ) -> Iterator[Call]:
        """One more attempt from the start. Unless it ends well, the reply stays as it was ended."""
        attempts, kept = self._attempts, self._send_reasoning()
        budget = budget and budget - len(kept) // _SHORT_TOKEN
        if budget is not None and budget <= 0:
            return
        supervisor, sent = attempts.new_supervisor(), attempts.sent
        before = attempts.source, attempts.base, dict(attempts.checks.record)
        resume = Resume("", "", budget, temperature=temperature, number=number)
        if attempt := (yield from attempts.further(resume, supervisor, model)):
            supervisor.after(attempt, can_resume=False)
        new = supervisor.reply
        has_answer = bool(new.text.strip() or new.tool_calls)
        is_finished = has_answer and not new.repairs and new.ending is Ending.STOP
        who = "the fallback model" if model else "a retry"
        why = f"{who} did not finish either" if attempt else f"{who} failed"
        self._why = None if is_finished else ", and ".join(filter(None, (self._why, why)))
        if not (is_finished or (attempt and attempts.sent != sent)):
            attempts.source, attempts.base, attempts.checks.record = before
            return
        noted, end = with_repair(self.reply, repair, ("text", 0)), -1 if is_finished else None
        self.reply = replace(
            new,
            reasoning=kept + new.reasoning,
            ending=Ending.STOP if is_finished else Ending.LENGTH,
            repairs=noted.repairs[:end],
            repaired_at=noted.repaired_at[:end],
        )

    def _send_reasoning(self) -> str:
        """Finish the reasoning that a stream has begun, since a new attempt's will follow it."""
        if not self.to_client:
            return ""
        self.to_client.drop_released()
        if not (sent := self.to_client.sent_reasoning):
            return ""
        source, kept = self._attempts.source.stream, self.reply.reasoning
        kept += "\n\n" * (not (source.is_signed or kept.endswith("\n\n")))
        self.to_client.send_text(kept[sent:], "", source)
        self.reply = replace(self.reply, reasoning=kept)
        return kept

    def _check_calls(self) -> None:
        if self._attempts.checks_calls and not self.reply.failed:
            self.reply = self._attempts.checks.finish(self.reply, self._attempts.sent[2])
        if self._rules.fails and not {DROPPED, WITHHELD}.isdisjoint(self.reply.repairs):
            place = self.reply.repaired_at[-1:]
            self.reply = replace(
                self.reply, repairs=(FAILED,), repaired_at=place, ending=Ending.LENGTH
            )

    def _write(self) -> None:
        attempts, to_client = self._attempts, self.to_client
        if not self.reply.repairs:
            suspicion = attempts.checks.record and {"outcome": "suspected"} | attempts.checks.record
            if not to_client:
                self.response = self.first.stream.response()
                self.response |= {MARK: suspicion} if suspicion else {}
            elif suspicion:
                to_client.flush(suspicion)
            self.record = suspicion or None
            return
        spent = [reply for _, reply in attempts.made]
        # Where the first call was cancelled uncounted, a later one's prompt is the nearest figure.
        read = next(filter(None, (reply.prompt_tokens for reply in spent)), 0)
        tokens = sum(reply.tokens or 0 for reply in spent)
        record, source = self._record(), attempts.source.stream
        self.reply = reply = replace(self.reply, tokens=tokens, why_ended=record.get("why"))
        end = End(reply.ending is Ending.LENGTH, read, tokens, record, with_usage=True)
        raw_calls = attempts.raw_calls(reply.tool_calls)
        if to_client and FAILED not in reply.repairs:
            end = end._replace(with_usage=to_client.wants_usage)
            to_client.finish(reply, raw_calls, end, source)
        else:
            (whole := Rewriting(attempts.base)).finish(reply, raw_calls, end, source)
            self.response = whole.view.response()
        if FAILED in reply.repairs:
            self.response = self._as_error(self.response, record)
            if to_client:
                unsent = (
                    reply.reasoning[to_client.sent_reasoning :],
                    reply.text[to_client.sent_text :],
                )
                to_client.send_text(*unsent, source)
                to_client.fail(self.response)
        self.record = record

    def _record(self) -> Json:
        reply, made = self.reply, self._attempts.made
        outcome = "ended" if reply.is_unrepaired else "repaired"
        record = {
            "outcome": "rejected" if FAILED in reply.repairs else outcome,
            "repairs": list(reply.repairs),
            "attempts": len(made),
            "usage_estimated": not all(call.is_counted for call, one in made if one.tokens),
        }
        record |= {"fallback": self._rules.fallback} if HANDED_OVER in reply.repairs else {}
        return record | ({"why": self._why} if self._why else {}) | self._attempts.checks.record

    def _as_error(self, response: Json, record: Json) -> Json:
        stuck = self.supervisor.stuck
        reason = stuck.reason if stuck else "It repeats the same tool calls."
        error = {"message": f"The reply got stuck. {reason}", "type": "stuck_reply"}
        partial = {"partial": self._api.partial(response), "usage": response.get("usage")}
        return self._api.error({"error": error | {"code": STUCK_STATUS} | partial, MARK: record})
