"""Asking a server to continue a reply, and checking that it does."""

import re
import zlib
from collections.abc import Generator
from os.path import commonprefix

from ihtox_eval.guard.calls import REFUSALS, Call
from ihtox_eval.guard.requests import BUDGETS
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.wire.apis import api_of
from ihtox_eval.wire.servers import Dialect, PrefillSupport
from ihtox_eval.wire.values import Json

_RESTART_CHARACTERS = 40  # so many in common with the reply's own start show that it began anew
# Any model goes on with a space and a small letter, and none starts an answer so.
_PROBE_PROMPT, _PROBE_PREFILL = "Say something.", "Line 47: the quick brown fox jumps over the"
_CONTINUES = re.compile(r" [a-z]")


def continuation_request(request: Json, resume: Resume, dialect: Dialect, extras: bool) -> Json:
    """`extras`: whether the server takes fields that OpenAI's API does not have."""
    body = {k: v for k, v in dialect.streamed(request).items() if k != "min_tokens"}
    prompt = api_of(request).prompt_text(request)
    if "messages" not in body:
        body["prompt"] = prompt + resume.text
    elif resume.text or resume.reasoning:
        body = dialect.prefilled(body, resume.reasoning, resume.text, extras)
    if resume.text and not dialect.keeps_format(request):
        body.pop("response_format", None)
    if resume.budget is not None:
        body |= {name: resume.budget for name in BUDGETS if body.get(name)}
    if resume.penalty != 1 and extras:
        body = dialect.penalized(body, resume.penalty)
    if resume.temperature and body.get("temperature") == 0:
        # Seeded by the prompt, so that a greedy request still gives the same reply each time.
        seed = zlib.crc32(prompt.encode(errors="replace")) // 4
        body |= {"temperature": resume.temperature, "seed": seed}
    if body.get("seed") is not None and body["seed"] >= 0:  # -1 asks for a random one
        body["seed"] += resume.number
    return body


def probe_prefill(dialect: Dialect, model: object) -> Generator[Call, None, PrefillSupport]:
    """Found by trying, since a server that ignores a prefill gives no error."""
    if support := dialect.prefill_support(model):
        return support
    request = {"messages": [{"role": "user", "content": _PROBE_PROMPT}], "max_tokens": 4}
    request |= {"temperature": 0, "stream": True} | ({"model": model} if model else {})
    for extras in (True, False):
        yield (
            call := Call(dialect.prefilled(request, "", _PROBE_PREFILL, extras), lambda _: False)
        )
        if call.status not in REFUSALS:
            break
    if call.error and call.status not in REFUSALS:  # this may be temporary, so it is not noted
        return PrefillSupport("the server failed a test of continuing")
    prefill = Prefill(_PROBE_PREFILL)
    if call.error:
        support = PrefillSupport("the server refuses to stream or to continue a reply")
    elif _CONTINUES.match(prefill.strip(call.reply().text, is_last=True)):
        support = PrefillSupport(None, extras, prefill.was_echoed)
    else:
        support = PrefillSupport("the server starts afresh when asked to continue a reply")
    dialect.note_prefill_support(model, support)
    return support


class Prefill:
    """Strips the prefilled text from a continuation, where the server echoes it."""

    def __init__(self, text: str, must_echo: bool = False) -> None:
        # Chat templates trim a message, so the echo may lack the white space around it.
        self._core, self._after = text.strip(), text[len(text.rstrip()) :]
        self._must_echo = must_echo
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
            self.was_echoed, rest = True, start[len(self._core) :]
            return rest[len(commonprefix([rest, self._after])) :]  # noqa: RUF071
        self.is_ignored = self._must_echo or (
            len(start) >= _RESTART_CHARACTERS
            and start[:_RESTART_CHARACTERS] == self._core[:_RESTART_CHARACTERS]
        )
        return "" if self.is_ignored else held
