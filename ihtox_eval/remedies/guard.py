"""The guard: it does nothing until a reply is stuck, then goes back and continues another way."""

import math
import re
from dataclasses import replace

from pydantic import Field

from ihtox_eval.remedies.base import Ability, Remedy, Search, ladder
from ihtox_eval.remedies.supervising import Resume, Supervisor
from ihtox_eval.text.closing import closed
from ihtox_eval.text.replies import Ending
from ihtox_eval.text.watching import Stuck

_STEPS = [
    ladder("guard_penalty", 1.05, 1.1, 1.15, 1.2, 1.3, 1.5),
    ladder("guard_closes", 4, 2, 1, 0),
]
# Not a tag that is only mentioned: reasoning opens a reply, and a call has its place or form.
_TAG = re.compile(
    r"(?:\A\s*(?=<think)|(?=</)|^(?=<tool)|(?=<tool_call>\s*[{<\[]))<(/?)(think|thinking|tool_call)>",
    re.M,
)
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')


class Guard(Remedy, frozen=True):
    title = "Guard"
    summary = (
        "Waits until a reply is stuck, then goes back to the first copy and goes on otherwise."
    )
    needs = frozenset({Ability.CONTINUING})
    built_in = {"guard": {"guard": True}}
    searches = (Search({"guard": True}, _STEPS),)

    guard: bool = False
    guard_rewinds: int = Field(default=4, ge=0, le=16)
    guard_penalty: float = Field(default=1.15, ge=1, le=2)
    guard_closes: int = Field(default=0, ge=0)
    guard_temperature: float = Field(default=0.0, ge=0)
    guard_descales: bool = False

    def supervise(self, prompt: str, budget: int | None) -> Supervisor:
        return _Guarding(self, prompt, budget)


class _Guarding(Supervisor):
    """All attempts share the one budget, so no reply costs more than its loop would have."""

    def __init__(self, guard: Guard, prompt: str, budget: int | None) -> None:
        super().__init__(prompt, budget)
        self._guard, self._rewinds, self._penalties = guard, 0, 0

    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        guard, reply = self._guard, self.reply
        left = None if self._budget is None else self._budget - (reply.tokens or self._budget)
        goes_on = can_resume and self._rewinds < guard.guard_rewinds and (left is None or left > 0)
        self._rewinds += 1
        if not goes_on:
            self._end(stuck)
            return None
        if stuck.part == "tool_arguments":
            self._keep("retried the tool calls", tool_calls=())
        elif stuck.part == "reasoning":
            self._keep("ended the reasoning", reasoning=reply.reasoning[: self._cut(stuck)])
        else:
            repair, text = self._rewound(stuck)
            self._keep(repair, text=text, tool_calls=())
        # What comes after a structure that was closed has not looped, so it starts untouched.
        self._penalties += not self.reply.repairs[-1].startswith(("closed", "ended"))
        penalty = round(1 + (guard.guard_penalty - 1) * self._penalties, 6)
        kept = self.reply.reasoning, self.reply.text
        return Resume(*kept, left, min(penalty, 2.0), guard.guard_temperature, self._rewinds)

    def _cut(self, stuck: Stuck) -> int:
        """The end of the first copy, or of the one that a stream has begun to send."""
        sent = self._sent.get(stuck.part, 0)
        copies = math.ceil(max(sent - stuck.first_copy_end, 0) / max(stuck.period, 1))
        return max(min(stuck.first_copy_end + copies * stuck.period, stuck.end), sent)

    def _open_tag(self, cut: int) -> re.Match[str] | None:
        """The tag of the reasoning or tool call that a local model's text is inside of."""
        # Some templates open the reasoning themselves.
        opening = self._prompt[-16:].rstrip().endswith("<think>")
        tags = [_TAG.match("<think>")] * opening + [*_TAG.finditer(self.reply.text, 0, cut)]
        return tags[-1] if tags and tags[-1] and not tags[-1][1] else None

    def _rewound(self, stuck: Stuck) -> tuple[str, str]:
        text, cut, sent = self.reply.text[: stuck.end], self._cut(stuck), self._sent["text"]
        tag, guard = self._open_tag(cut), self._guard
        if tag and tag[2] != "tool_call":
            return "ended the reasoning", f"{text[:cut]}\n</{tag[2]}>\n\n"
        if tag and tag.end() >= sent:
            return "retried the tool calls", text[: tag.end()]
        if not tag and self._rewinds > guard.guard_closes:
            is_last = self._rewinds == guard.guard_rewinds
            if mended := closed(text, cut, sent, everything=is_last):
                return "closed the JSON" if is_last else "closed a part of the JSON", mended
        # A space at the end belongs to the next token.
        return "went back", text[:sent] + text[sent:cut].rstrip(" ")

    def _end(self, stuck: Stuck) -> None:
        """After the first copy, and marked as cut off. The end of a call is never made up."""
        reply, cut = self.reply, self._cut(stuck)
        if stuck.call is not None:
            last = reply.tool_calls[stuck.call]
            calls = (*reply.tool_calls[: stuck.call], replace(last, arguments=last.arguments[:cut]))
            self._keep("ended", tool_calls=calls if cut else calls[:-1], ending=Ending.LENGTH)
        elif stuck.part == "reasoning":
            self._keep("ended", reasoning=reply.reasoning[:cut], ending=Ending.LENGTH)
        else:
            text = reply.text[: stuck.end]
            self._keep("ended", text=self._whole(text, cut) or text[:cut], ending=Ending.LENGTH)

    def _run_out(self) -> None:
        text = self.reply.text
        if not self.reply.tool_calls and (whole := self._whole(text, len(text))):
            self._keep("ended", text=whole)

    def _whole(self, text: str, cut: int) -> str | None:
        """`text` with all its JSON closed, and the fence around that."""
        mended = None if self._open_tag(cut) else closed(text, cut, self._sent["text"], True)
        return mended and mended + "\n```" * (_STRING.sub("", mended).count("```") % 2)
