"""Asking a server to continue a reply, and telling what is new in its answer."""

import zlib
from os.path import commonprefix

from ihtox_eval.guard.calls import Event
from ihtox_eval.guard.requests import BUDGETS
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect, PrefillSupport
from ihtox_eval.wire.values import Json

_RESTART_CHARACTERS = 40  # so many in common with the reply's own start show that it began anew
_IN_PLACE_OF_A_PENALTY = 0.7  # a temperature: without either, a greedy model would loop as before


class Continuation:
    """One later attempt: send `body`, and pass each event of the answer through `sift`."""

    def __init__(
        self, request: Json, resume: Resume, dialect: Dialect, support: PrefillSupport
    ) -> None:
        self.body = _request_for(request, resume, dialect, support)
        self.why: str | None = None
        """Why its answer cannot be used."""
        is_prefilled = "messages" in request and bool(resume.text or resume.reasoning)
        self._may_reason = support.is_thinking or not is_prefilled
        self._text_as_reasoning = support.text_as_reasoning
        self._text = Prefill(resume.text if is_prefilled else "", support.echoes, support.trims)
        self._reasoning = Prefill(resume.reasoning)

    def sift(self, event: Event, is_last: bool = False) -> bool:
        """Leave in `event` only what the model has added. False if it has started afresh."""
        if self._text_as_reasoning:
            event.text, event.reasoning = event.reasoning + event.text, ""
        is_text_over = is_last or bool(event.calls)
        event.reasoning = self._reasoning.strip(event.reasoning, is_text_over or bool(event.text))
        event.text = self._text.strip(event.text, is_text_over)
        reasons_again = not self._may_reason and event.reasoning.strip()
        if not self._may_reason:
            event.reasoning = ""
        if reasons_again or self._text.is_ignored or self._reasoning.is_ignored:
            # A model that writes its opening again looks like a server that drops the prefill.
            self.why = "the model or the server started afresh when asked to continue the reply"
        return not self.why


def _request_for(request: Json, resume: Resume, dialect: Dialect, support: PrefillSupport) -> Json:
    body = {k: v for k, v in dialect.streamed(request).items() if k != "min_tokens"}
    prompt = api_of(request).prompt_text(request)
    if "messages" not in body:
        body["prompt"] = prompt + resume.text
    elif resume.text or resume.reasoning:
        body = dialect.prefilled(body, resume.reasoning, resume.text, support)
    if resume.text and not dialect.keeps_format(request):
        body.pop("response_format", None)
    if resume.budget is not None:
        body |= {name: resume.budget for name in BUDGETS if body.get(name)}
    temperature = resume.temperature
    # A penalty that was meant for more reasoning would keep the answer from quoting its result.
    is_penalized = resume.penalty != 1 and (support.is_thinking or not resume.is_thinking)
    if is_penalized and support.takes_extras:
        body = dialect.penalized(body, resume.penalty)
    if is_penalized and not (support.takes_extras and dialect.can_penalize(request)):
        temperature = temperature or _IN_PLACE_OF_A_PENALTY
    if temperature and body.get("temperature") == 0:
        # Seeded by the prompt, so that a greedy request still gives the same reply each time.
        seed = zlib.crc32(prompt.encode(errors="replace")) // 4
        body |= {"temperature": temperature, "seed": seed}
    if body.get("seed") is not None and body["seed"] >= 0:  # -1 asks for a random one
        body["seed"] += resume.number
    return body


class Prefill:
    """Strips the prefilled text from a continuation, where the server or the model repeats it."""

    def __init__(self, text: str, must_echo: bool = False, is_trimmed: bool = False) -> None:
        # Chat templates trim a message, so the echo may lack the white space around it.
        self._core, self._after = text.strip(), text[len(text.rstrip()) :]
        self._must_echo, self._is_trimmed = must_echo, is_trimmed
        self._held: str | None = "" if self._core else None
        self.was_echoed = self.is_ignored = False

    def strip(self, piece: str, is_last: bool = False) -> str:
        """What is new in `piece`. Text is held back while it may still be an echo."""
        if self._held is None:
            return "" if self.is_ignored else piece
        held = self._held = self._held + piece
        start = held.lstrip()
        if (self._core + self._after).startswith(start) and not is_last:
            return ""
        self._held = None
        if start.startswith(self._core):
            self.was_echoed = True
            return self._without_kept_space(start[len(self._core) :])
        self.is_ignored = self._must_echo or (
            len(start) >= _RESTART_CHARACTERS
            and start[:_RESTART_CHARACTERS] == self._core[:_RESTART_CHARACTERS]
        )
        if self.is_ignored:
            return ""
        return self._without_kept_space(held) if self._is_trimmed else held

    def _without_kept_space(self, new: str) -> str:
        return new[len(commonprefix([new, self._after])) :]  # noqa: RUF071
