"""The guard's policy for one reply: what to keep, how to go on, and when a repair has failed."""

import bisect
import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ihtox_eval.guard.json_closing import OpenJson, looping_json, value_at
from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.prompts.checks import answer_text
from ihtox_eval.prompts.prose import count_items
from ihtox_eval.text.code_blocks import json_in
from ihtox_eval.text.items import LIST_MARKER, json_arrays, last_new_end, padding
from ihtox_eval.text.loops import find_loop
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import FAILED, Ending, Reply
from ihtox_eval.text.watching import Stuck, Watcher
from ihtox_eval.text.watching.asked import Request
from ihtox_eval.text.watching.patience import Loop, Patience
from ihtox_eval.text.watching.verdict import Part

if TYPE_CHECKING:
    from ihtox_eval.remedies.guard import Guard

WENT_BACK, CLOSED = "went back", "closed a part of the JSON"
ENDED_REASONING, RETRIED_CALLS = "ended the reasoning", "retried the tool calls"
THOUGHT_ON = "went back in the reasoning"

# A model that is told why its reasoning ends, or turns, follows better than one that is cut off.
BRIDGE = "I am going in circles, so I will stop thinking and give my best answer now."
TURN = "I am going in circles. Let me try a different approach."
_OUR_TOKEN = re.compile(r" ?\w+|\W")  # what we add is common words, brackets and quotes

# Tags that a reply merely mentions must not match: <think> has to open the reply, and <tool_call>
# has to start a line or be followed by the call.
_TAG = re.compile(
    r"(?:\A\s*(?=<think)|(?=</)|^(?=<tool)|(?=<tool_call>\s*[{<\[]))<(/?)(think|thinking|tool_call)>",
    re.M,
)


class _TokenBudget:
    """Counts the tokens that a reply has cost, and those that are still in it after a rewind.

    It has no tokenizer and counts streamed pieces, so it errs on the side of a shorter reply.
    """

    def __init__(self, budget: int | None, refund: float) -> None:
        self._budget, self._refund = budget, refund
        self._starts: defaultdict[str, list[int]] = defaultdict(list)  # of each piece, by part
        self._freed = 0  # tokens that have surely left the reply, since a piece has at least one

    def add(self, part: str, start: int) -> None:
        """A piece of `part` has been written."""
        self._starts[part].append(start)

    def fits(self, written: Reply, kept: Reply) -> bool:
        """Whether the reply stays within its budget if it becomes `kept`."""
        if self._budget is None:
            return True
        return (written.tokens or 0) - self._freed_by(written, kept) <= self._budget

    def go_back(self, written: Reply, kept: Reply) -> int | None:
        """The budget of the attempt that goes on from `kept`."""
        self._freed = self._freed_by(written, kept)
        for part, count in self._kept_pieces(written, kept).items():
            del self._starts[part][count:]
        if self._budget is None:
            return None
        refund = min(self._freed, int(self._refund * self._budget))
        return self._budget - written.tokens + refund if written.tokens else 0

    def _freed_by(self, written: Reply, kept: Reply) -> int:
        counts = self._kept_pieces(written, kept)
        dropped = sum(len(self._starts[part]) - count for part, count in counts.items())
        ours = (getattr(kept, part)[end:] for part, end in _shared(written, kept).items())
        return self._freed + dropped - len(_OUR_TOKEN.findall("".join(ours)))

    def _kept_pieces(self, written: Reply, kept: Reply) -> dict[str, int]:
        ends = _shared(written, kept)
        counts = {part: bisect.bisect_left(self._starts[part], end) for part, end in ends.items()}
        calls = len(self._starts["tool_arguments"]) if kept.tool_calls else 0
        return counts | {"tool_arguments": calls}


def _shared(written: Reply, kept: Reply) -> dict[str, int]:
    """How much of each part is still the model's own."""
    parts = ("text", "reasoning")
    return {part: shared_length(getattr(written, part), getattr(kept, part)) for part in parts}


class Repairing(Supervisor):
    """Rewinds a stuck reply to the first copy of its loop, and has the model go on from there."""

    def __init__(self, guard: "Guard", request: Request, budget: int | None) -> None:
        super().__init__(request, budget, Patience(guard.guard_patience, guard.guard_slack))
        self._guard, self._rewinds, self._penalties = guard, 0, 0
        self._tokens = _TokenBudget(budget, guard.guard_refund)
        self._json: OpenJson | None = None  # the latest that looped
        # Where the arrays to count start. None stands for the reply's longest list.
        self._lists: set[int | None] = set()
        self._has_reserve = False  # this attempt got fewer tokens, to leave some for the answer
        self._dropped = self._dropped_calls = 0  # the items and calls that a retry took back

    def feed(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> bool:
        if piece:
            self._tokens.add(part, len(self._parts.get(part, "")))
        return super().feed(piece, part, call, name)

    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        guard = self._guard
        self._rewinds += 1
        loop = Loop(stuck, self._part(stuck)[: stuck.end])
        self.why = self._why_keep_all(loop)
        cut = self._cut(stuck)
        self.fallback = self._ended() if self.why else self._ended_at(stuck, cut)
        if guard.guard_fails:
            self.reply = replace(
                self.fallback, repairs=(FAILED,), repaired_at=self.fallback.repaired_at[-1:]
            )
            return None
        is_possible = can_resume and not self.why and self._rewinds <= guard.guard_rewinds
        kept = self._rewound(loop, cut) if is_possible else None
        return self._resumed(kept)

    def _resumed(self, kept: Reply | None) -> Resume | None:
        """The attempt that goes on from `kept`. Without one, or without tokens, the reply ends."""
        guard = self._guard
        left = self._tokens.go_back(self.reply, kept) if kept else 0
        if not kept or (left is not None and left <= 0):
            self.reply = self.fallback
            return None
        repair = kept.repairs[-1]
        # What comes after a structure that was closed has not looped, so it starts untouched.
        is_penalized = repair in (WENT_BACK, RETRIED_CALLS, THOUGHT_ON)
        self._penalties = 0 if repair == ENDED_REASONING else self._penalties + is_penalized
        self.reply, self._patience = kept, replace(self._patience, after_repair=is_penalized)
        penalty = min(round(1 + (guard.guard_penalty - 1) * self._penalties, 6), 2.0)
        self._has_reserve = bool(repair == THOUGHT_ON and self._reserve)
        if left and self._has_reserve:
            left = max(left - self._reserve, 1)
        settings = (left, penalty, guard.guard_temperature, self._rewinds)
        is_thinking = repair == THOUGHT_ON and not kept.text
        return Resume(kept.reasoning, kept.text, *settings, is_thinking)

    @property
    def _reserve(self) -> int:
        return int(self._guard.guard_answer_share * (self._budget or 0))

    def _part(self, stuck: Stuck) -> str:
        if stuck.call is not None:
            return self.reply.tool_calls[stuck.call].arguments
        return self.reply.reasoning if stuck.part == "reasoning" else self.reply.text

    def _why_keep_all(self, loop: Loop) -> str | None:
        """Where dropping copies could drop a part of the answer, the reply ends as it is."""
        stuck = loop.stuck
        if not stuck.period:
            return "the server ended a loop that cannot be located"
        if stuck.kind == "cycle of calls" or self._is_reasoning(stuck):
            return None
        if loop.wanted_copies(self._asked):
            return "the request may ask for these copies"
        return "the items that it counts through all differ" if loop.is_distinct else None

    def _is_reasoning(self, stuck: Stuck) -> bool:
        tag = stuck.part == "text" and self._open_tag(stuck.first_copy_end)
        return stuck.part == "reasoning" or bool(tag and tag[2] != "tool_call")

    def _cut(self, stuck: Stuck) -> int:
        """Where to cut: after the first copy, after any new item, and after all that was sent."""
        cut, sent = stuck.first_copy_end, self._sent(stuck.part)
        if stuck.kind not in ("exact loop", "cycle of calls"):
            cut = max(cut, last_new_end(self._part(stuck)[: stuck.end], stuck.start))
        copies = math.ceil(max(sent - cut, 0) / max(stuck.period, 1))
        return max(min(cut + copies * stuck.period, stuck.end), sent)

    def _open_tag(self, cut: int) -> re.Match[str] | None:
        """The tag of the reasoning or tool call that a local model's text is inside of."""
        # Some templates open the reasoning themselves.
        opening = self._asked.text[-16:].rstrip().endswith("<think>")
        tags = [_TAG.match("<think>")] * opening + [*_TAG.finditer(self.reply.text, 0, cut)]
        return tags[-1] if tags and tags[-1] and not tags[-1][1] else None

    def _rewound(self, loop: Loop, cut: int) -> Reply | None:
        """What the next attempt goes on from. None if that would still be stuck."""
        stuck, reply, sent = loop.stuck, self.reply, self._sent("text")
        if self._is_reasoning(stuck):
            has_turns_left = reply.repairs.count(THOUGHT_ON) < self._guard.guard_rethinks
            # The last rewind is kept for ending the reasoning.
            thinks_on = has_turns_left and self._rewinds < self._guard.guard_rewinds
            return self._reasoning_changed(stuck.part, cut, thinks_on)
        text, tag = reply.text[: stuck.end], self._open_tag(cut)
        is_list = loop.is_list and not loop.is_blank and stuck.kind != "cycle of calls"
        if stuck.part == "tool_arguments" or (tag and tag.end() >= sent):
            self._lists |= {None} if is_list or "[" in self._part(stuck)[:cut] else set()
            dropped = self._part(stuck)[tag.end() if tag and stuck.call is None else 0 : cut]
            self._dropped = max(self._dropped, count_items(dropped.replace("\\n", "\n")))
            self._dropped_calls = len(set(reply.tool_calls[: (stuck.call or 0) + 1]))
            text = reply.text[: tag.end()] if tag and stuck.part == "text" else reply.text
            return self._changed(RETRIED_CALLS, text=text, tool_calls=())
        if loop.is_form:
            self.why = "nothing tells how many of its empty cells were meant"
            return None
        if Watcher().feed(text[stuck.start : cut]):
            self.why = "too much of the loop cannot be taken back"
            return None
        if not tag and (found := looping_json(text, cut, sent)):
            repair, text = self._json_repair(found, loop)
            return self._changed(repair, text=text, tool_calls=())
        is_in_item = LIST_MARKER.match(text[:cut].rstrip().rpartition("\n")[2])
        self._lists |= {None} if is_list or is_in_item else set()
        # A space at the end belongs to the next token.
        text = text[:sent] + text[sent:cut].rstrip(" ")
        return self._changed(WENT_BACK, text=text, tool_calls=())

    def _reasoning_changed(self, part: str, cut: int, thinks_on: bool) -> Reply:
        """Cut there, and turned or ended. A local model's reasoning is in its text, in tags."""
        kept = getattr(self.reply, part)[:cut]
        sentence = TURN if thinks_on else BRIDGE
        if self._guard.guard_bridge:
            line_breaks = len(kept) - len(kept.rstrip("\n"))
            kept += "\n" * (2 - line_breaks) + sentence
        if thinks_on:
            return self._changed(THOUGHT_ON, **{part: kept})
        # Models are trained with a line break before the end tag, and go astray without it.
        kept += "\n" * (not kept.endswith("\n"))
        if part == "text" and (tag := self._open_tag(cut)):
            kept += f"</{tag[2]}>\n\n"
        return self._changed(ENDED_REASONING, **{part: kept})

    def _json_repair(self, found: OpenJson, loop: Loop) -> tuple[str, str]:
        """Close what loops, unless the request asks for more of it."""
        self._json = found
        if any(found.kept[at] == "[" for at in found.stack):
            self._lists.add(None)
        if found.kind == "array":
            self._lists.add(found.stack[-1])
            if found.elements < self._asked.count:
                return WENT_BACK, found.kept + "," * bool(found.elements)
        # Only a schema can tell whether an object has all its keys.
        may_close = found.kind != "object" or (loop.is_blank and self._asked.has_schema)
        if may_close and self._rewinds > self._guard.guard_closes:
            return CLOSED, found.with_innermost_closed()
        return WENT_BACK, found.kept

    def _ended_at(self, stuck: Stuck, cut: int) -> Reply:
        """The reply cut off without its copies. The end of a tool call is never made up."""
        reply = self.reply
        if stuck.call is not None:
            last = reply.tool_calls[stuck.call]
            calls = (*reply.tool_calls[: stuck.call], replace(last, arguments=last.arguments[:cut]))
            return self._ended(tool_calls=calls if cut else calls[:-1])
        if stuck.part == "reasoning":
            return self._ended(reasoning=reply.reasoning[:cut])
        return self._ended(text=self._with_json_closed(reply.text[: stuck.end], cut))

    def _with_json_closed(self, text: str, cut: int) -> str:
        """`text` up to `cut`, with its JSON closed if the budget has room for that."""
        sent = self._sent("text")
        found = None if self._open_tag(cut) else looping_json(text, cut, sent)
        if not found and self._is_broken(text) and self._json and len(self._json.kept) >= sent:
            found = self._json  # the model has broken it since
        if not found:
            return text[:cut]
        closed = replace(self.reply, text=found.with_all_closed())
        return closed.text if self._tokens.fits(self.reply, closed) else text[:cut]

    def _is_broken(self, text: str) -> bool:
        return self._json is not None and value_at(text, self._json.stack[0]) is None

    def _finish(self, kept: Reply, can_resume: bool) -> Resume | None:
        reply = self.reply
        is_cut_by_us = self._has_reserve and reply.ending is Ending.LENGTH
        if is_cut_by_us and can_resume and not reply.tool_calls:
            return self._answer_from_reserve()
        self.why = self._why_unrepaired(kept)
        if self._has_less_than_before(kept) and self.fallback.text.startswith(self._sent_text):
            self.reply = replace(self.fallback, tokens=reply.tokens)
        elif self.why:
            text = (
                reply.text
                if reply.tool_calls
                else self._with_json_closed(reply.text, len(reply.text))
            )
            self.reply = self._ended(text=text)
        return None

    def _answer_from_reserve(self) -> Resume | None:
        """The model has thought on until only the tokens for its answer are left."""
        reply, self.fallback = self.reply, self._ended()
        tag = self._open_tag(len(reply.text))
        if not reply.text or (tag and tag[2] != "tool_call"):
            part = "text" if reply.text else "reasoning"
            return self._resumed(self._reasoning_changed(part, len(getattr(reply, part)), False))
        self._has_reserve = False  # its answer has begun, and only has to go on
        left = self._tokens.go_back(reply, reply)
        return Resume(reply.reasoning, reply.text, left, number=self._rewinds)

    @property
    def _sent_text(self) -> str:
        return self.reply.text[: self._sent("text")]

    def _has_less_than_before(self, kept: Reply) -> bool:
        """Whether calls that were made again lack some of what was taken back."""
        reply = self.reply
        if kept.repairs[-1] != RETRIED_CALLS:
            return False
        made = [call.arguments for call in reply.tool_calls]
        if not made and kept.text.endswith("<tool_call>") and reply.ending is Ending.STOP:
            made = reply.text[len(kept.text) :].split("<tool_call>")
        items = max((count_items(text.replace("\\n", "\n")) for text in made), default=0)
        return len(made) < max(self._dropped_calls, 1) or items < self._dropped

    def _why_unrepaired(self, kept: Reply) -> str | None:
        """A repair holds only if the model then finished, with all that was asked and no loop."""
        reply, repair = self.reply, kept.repairs[-1]
        if reply.ending is Ending.LENGTH:
            return "it ran out of tokens"
        if not (answer_text(reply).strip() or reply.tool_calls):
            return "the model then gave no answer"
        if self._has_less_than_before(kept):
            return "the model did not make its calls again in full"
        if self._is_broken(reply.text):
            return "the model did not finish its JSON"
        if (items := min(map(self._items_in, self._lists), default=math.inf)) < self._asked.count:
            return f"its list has {items} items, and the request may ask for {self._asked.count}"
        new = reply.whole_text[len(kept.whole_text) :]
        is_padded = padding(reply.whole_text) and not padding(kept.whole_text)
        was_reasoning = repair in (ENDED_REASONING, THOUGHT_ON)
        if was_reasoning:  # the answer itself has not looped, and may be regular
            is_padded = padding(answer_text(reply)) and not self._asked.invites_copies
        if is_padded or (not was_reasoning and find_loop(new).kind == "exact"):
            return "the model repeated itself again"
        return None

    def _items_in(self, start: int | None) -> int:
        """The distinct items of the array at `start`, or else of the reply's longest list."""
        if start is not None:
            return len(set(map(json.dumps, value_at(self.reply.text, start) or ())))
        is_json = self._json is not None  # its lines and commas would pass for items
        counts = [0 if is_json else count_items(self.reply.whole_text.replace("\\n", "\n"))]
        for text in (self.reply.text, *(call.arguments for call in self.reply.tool_calls)):
            with suppress(ValueError, RecursionError):
                arrays = json_arrays(json_in(text))
                counts += [len(set(map(json.dumps, array))) for array in arrays]
        return max(counts)
