"""Finding out by trying how a server and its chat template continue a reply.

A server that ignores a prefill, or a template that drops a part of it, gives no error. Each probe
asks for four tokens, once for each model.
"""

import hashlib
import json
import re
from collections.abc import Generator

from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.continuation import Prefill
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.wire.apis import CHAT
from ihtox_eval.wire.servers import Carrier, Dialect, PrefillSupport
from ihtox_eval.wire.values import Json
from ihtox_eval.wire.writing import GuardedApi

Probing = Generator[Call, None, PrefillSupport]

# Any model goes on with a space and a small letter, and none starts an answer so.
_PROMPT, _SENTENCE = "Say something.", "Line 47: the quick brown fox jumps over the"
_CONTINUES = re.compile(r" [a-z]")
_STEPS = 50  # each adds more than one token to the prompt, if the template keeps the reasoning
_REASONING = "".join(f"Step {step}. " for step in range(_STEPS)) + _SENTENCE
# These choose the template, or its thinking mode.
_TEMPLATE_FIELDS = ("model", "chat_template_kwargs", "reasoning_effort")
# Ways to send reasoning: its carrier, and whether it stays open.
_CLOSED = [(Carrier.FIELD, False), (Carrier.FIELD_AND_NEWLINE, False), (Carrier.TAGS, False)]
_OPEN = [(Carrier.FIELD, True), (Carrier.TAGS, True)]
_FAILED = PrefillSupport("the server failed a test of continuing")  # perhaps only this once
_AFRESH = "the server starts afresh when asked to continue a reply"


def probe_prefill(
    dialect: Dialect, request: Json, resume: Resume, api: GuardedApi = CHAT
) -> Probing:
    """How to have the server go on from `resume`, or why it cannot."""
    if not (dialect.probes and (resume.text or resume.reasoning)):
        return PrefillSupport(is_thinking=resume.is_thinking)
    prober = _Prober(dialect, request, api)
    if "prompt" in request:
        is_known = dialect.quirks.continues_prompts
        return PrefillSupport() if is_known else (yield from prober.once("prompt", prober.prompt()))
    plain = yield from prober.once("text", prober.text())
    if plain.why_not or dialect.quirks.continues_reasoning:
        return plain._replace(is_thinking=resume.is_thinking)
    support = plain
    if resume.reasoning:
        carried = yield from prober.for_reasoning(plain, resume)
        # An answer that has begun can go on without its reasoning.
        support = plain if carried.why_not and resume.text else carried
    if support.text_as_reasoning and request.get("tools"):
        return PrefillSupport("the server would not parse tool calls in a continuation")
    if resume.text[-1:].isspace():
        spaced = yield from prober.once("space", prober.final_newline(plain))
        support = support._replace(trims=spaced.trims)
    return support


class _Prober:
    def __init__(self, dialect: Dialect, request: Json, api: GuardedApi) -> None:
        self._dialect, self._api = dialect, api
        self._fields = {name: request[name] for name in _TEMPLATE_FIELDS if request.get(name)}
        self._request = self._fields | {"max_tokens": 4, "temperature": 0, "stream": True}

    def once(self, name: str, probe: Probing) -> Probing:
        """What `probe` found when it was first run for this model."""
        key = hashlib.sha256(
            json.dumps([name, self._api.routes, self._fields]).encode()
        ).hexdigest()
        if not (support := self._dialect.prefill_support(key)):
            support = yield from probe
            if support is not _FAILED:
                self._dialect.note_prefill_support(key, support)
        return support

    def _prefilled(self, reasoning: str, text: str, how: PrefillSupport) -> Call:
        request = self._request | {"messages": [{"role": "user", "content": _PROMPT}]}
        if how.takes_extras:
            request["stream_options"] = {"include_usage": True}
        chat = self._dialect.prefilled(request, reasoning, text, how)
        body = self._api.from_chat({self._api.input_field: []}, chat)
        return Call(body, lambda _: False, self._api)

    def prompt(self) -> Probing:
        yield (call := Call(self._request | {"prompt": _SENTENCE}, lambda _: False))
        if call.error:
            return _FAILED
        return PrefillSupport(None if _CONTINUES.match(call.reply().text) else _AFRESH)

    def text(self) -> Probing:
        for extras in (True, False):
            yield (call := self._prefilled("", _SENTENCE, PrefillSupport(takes_extras=extras)))
            if call.status not in REFUSALS:
                break
        else:
            return PrefillSupport("the server refuses to stream or to continue a reply")
        if call.error:
            return _FAILED
        reply, prefill = call.reply(), Prefill(_SENTENCE)
        if not _CONTINUES.match(prefill.strip(reply.text or reply.reasoning, is_last=True)):
            return PrefillSupport(_AFRESH)
        found = PrefillSupport(None, extras, prefill.was_echoed, reply.prompt_tokens)
        return found._replace(text_as_reasoning=not reply.text)

    def final_newline(self, plain: PrefillSupport) -> Probing:
        yield (call := self._prefilled("", _SENTENCE + "\n", plain))
        if call.error:
            return _FAILED
        tokens = call.reply().prompt_tokens
        return PrefillSupport(trims=bool(tokens) and tokens == plain.prompt_tokens)

    def for_reasoning(self, plain: PrefillSupport, resume: Resume) -> Probing:
        """Some templates always close the reasoning, and under others only the model can."""
        ways = _OPEN + _CLOSED if resume.is_thinking else _CLOSED + _OPEN
        for carrier, is_thinking in _CLOSED if resume.text else [*ways, (Carrier.TEXT, False)]:
            how = plain._replace(carrier=carrier, is_thinking=is_thinking, text_as_reasoning=False)
            name = f"{carrier.name}, open: {is_thinking}, with text: {bool(resume.text)}"
            found = yield from self.once(name, self._carries(how, bool(resume.text)))
            if found is _FAILED or not found.why_not:
                return found
        return PrefillSupport("the server's chat template drops the reasoning of a prefill")

    def _carries(self, how: PrefillSupport, has_text: bool) -> Probing:
        reasoning = _REASONING + "\n" * (not how.is_thinking)
        yield (call := self._prefilled(reasoning, _SENTENCE * has_text, how))
        if call.error and call.status not in REFUSALS:
            return _FAILED
        reply = call.reply()
        more = Prefill(reasoning).strip(reply.reasoning, is_last=True)
        goes_on = _CONTINUES.match(more) if how.is_thinking else not more.strip()
        before, after = how.prompt_tokens, reply.prompt_tokens
        is_dropped = before and after and after < before + _STEPS
        return PrefillSupport("not this way") if call.error or is_dropped or not goes_on else how
