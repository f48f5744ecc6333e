"""The guard: it does nothing until a reply is stuck, then goes back and continues another way."""

import math
import re
from dataclasses import replace

from pydantic import Field

from ihtox_eval.remedies.base import Ability, Remedy, Search, ladder
from ihtox_eval.remedies.supervising import Resume, Supervisor
from ihtox_eval.text.closing import breaks, closed
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import Stuck
from ihtox_eval.text.watching.verdict import Part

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
    guard_refund: float = Field(default=0.0, ge=0, le=16)
    guard_penalty: float = Field(default=1.15, ge=1, le=2)
    guard_closes: int = Field(default=0, ge=0)
    guard_temperature: float = Field(default=0.0, ge=0)
    guard_descales: bool = False

    def supervise(self, prompt: str, budget: int | None) -> Supervisor:
        return _Guarding(self, prompt, budget)


class _Guarding(Supervisor):
    """All attempts share one budget. Without a refund no reply costs more than its loop would."""

    def __init__(self, guard: Guard, prompt: str, budget: int | None) -> None:
        super().__init__(prompt, budget)
        self._guard, self._rewinds, self._penalties = guard, 0, 0
        self._pieces: list[tuple[Part, int]] = []  # where each that is still in the reply starts
        self._freed = 0  # tokens that have surely left the reply, since a piece has at least one
        self._parsing: str | None = None  # the reply at its last closing, with all JSON closed

    def after(self, attempt: Reply, can_resume: bool = True) -> Resume | None:
        resume = super().after(attempt, can_resume)
        reply, whole = self.reply, self._parsing
        if resume or not whole or reply.failed or reply.tool_calls:
            return resume
        if whole.startswith(reply.text[: self._sent["text"]]) and breaks(reply.text, whole):
            self._keep("ended", text=whole, ending=Ending.LENGTH)
            self._begin()
        return None

    def feed(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> bool:
        if piece and self._guard.guard_refund:
            self._pieces.append((part, len(self._said.get(part, ""))))
        return super().feed(piece, part, call, name)

    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        guard, before = self._guard, self.reply
        self._rewinds += 1
        left: int | None = 0
        if can_resume and self._rewinds <= guard.guard_rewinds:
            self._go_back(stuck)
            left = self._left(before)
        if left is not None and left <= 0:
            self.reply = before
            self._end(stuck)
            return None
        # What comes after a structure that was closed has not looped, so it starts untouched.
        self._penalties += not self.reply.repairs[-1].startswith(("closed", "ended"))
        penalty = round(1 + (guard.guard_penalty - 1) * self._penalties, 6)
        kept = self.reply.reasoning, self.reply.text
        return Resume(*kept, left, min(penalty, 2.0), guard.guard_temperature, self._rewinds)

    def _left(self, before: Reply) -> int | None:
        """The next attempt's budget, once the reply has gone back from `before`."""
        if self._budget is None:
            return None
        text = shared_length(before.text, self.reply.text)
        ends = {"text": text, "reasoning": len(self.reply.reasoning)}
        kept = [(part, start) for part, start in self._pieces if start < ends.get(part, 0)]
        # What closes a structure may take a token for each character.
        self._freed += len(self._pieces) - len(kept) - len(self.reply.text[text:])
        self._pieces = kept
        refund = min(max(self._freed, 0), int(self._guard.guard_refund * self._budget))
        return self._budget - before.tokens + refund if before.tokens else 0

    def _go_back(self, stuck: Stuck) -> None:
        reply = self.reply
        if stuck.part == "tool_arguments":
            self._keep("retried the tool calls", tool_calls=())
        elif stuck.part == "reasoning":
            self._keep("ended the reasoning", reasoning=reply.reasoning[: self._cut(stuck)])
        else:
            repair, text = self._rewound(stuck)
            self._keep(repair, text=text, tool_calls=())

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
                self._parsing = self._whole(text, cut)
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
