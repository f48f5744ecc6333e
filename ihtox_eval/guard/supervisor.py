"""What the guard and the retry share: watching one reply over several attempts.

A supervisor does no input or output. Whatever drives the model feeds it each piece, stops the
attempt when it says so, and then asks it how to go on.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from ihtox_eval.guard.holdback import Holdback
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import ENDED, STOPPED, Ending, Reply
from ihtox_eval.text.watching import Stuck, Watcher, watch
from ihtox_eval.text.watching.asked import Asked, Request
from ihtox_eval.text.watching.patience import Patience
from ihtox_eval.text.watching.verdict import Part

STOP_STUCK = "stop_stuck"
"""The generation setting that ends a reply once it is stuck, to save time."""
_JUDGED = (Ending.STOP, Ending.LENGTH, Ending.REPETITION)


@dataclass(frozen=True)
class Resume:
    """The next attempt: the model is to go on after `reasoning` and `text`."""

    reasoning: str
    text: str
    budget: int | None
    penalty: float = 1.0
    """A repetition penalty over the whole context, on top of any other."""
    temperature: float = 0.0
    """To sample at, where the request itself is greedy."""
    number: int = 1
    """Counts the attempts after the first. Add it to a seed, or the same draws come again."""
    is_thinking: bool = False
    """It goes on inside `reasoning`. Otherwise the reasoning has ended."""


class Supervisor(ABC):
    def __init__(
        self, request: Request, budget: int | None, patience: Patience | None = None
    ) -> None:
        self.reply = Reply()
        """All that is kept so far, and in the end the answer."""
        self.fallback = Reply()
        """How the reply ends if the attempt that `after` asked for comes to nothing."""
        self.stuck: Stuck | None = None
        """The latest verdict that it acted on."""
        self.why: str | None = None
        """Why the reply was ended, where the repairs do not say."""
        self._asked, self._budget = Asked.of(request), budget
        self._patience = patience or Patience()
        self._parts = {part: Holdback(self._asked) for part in ("text", "reasoning")}
        self._begin()

    def _begin(self) -> None:
        self._watcher = Watcher(self._asked, self._patience)
        self._watcher.skip(self.reply.reasoning, "reasoning")
        self._watcher.skip(self.reply.text)
        self._sure: Stuck | None = None
        self._parts["text"].restart(self.reply.text)
        self._parts["reasoning"].restart(self.reply.reasoning)

    def feed(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> bool:
        """Add a piece of this attempt, as for a `Watcher`. True once the attempt should stop."""
        if part in self._parts:
            self._parts[part].add(piece)
        self._sure = self._sure or self._watcher.feed(piece, part, call, name)
        return self._sure is not None

    def release(self, part: str = "text", finished: bool = False) -> str:
        """For a stream: the next text or reasoning to send. What is sent is never taken back."""
        return self._parts[part].release(finished, is_stuck=self._sure is not None)

    def after(self, attempt: Reply, can_resume: bool = True) -> Resume | None:
        """Take all that an attempt wrote, and say how to go on. With None, `reply` is final."""
        kept = self.reply
        tokens = None if attempt.tokens is None else attempt.tokens + (kept.tokens or 0)
        self.reply = replace(
            attempt,
            text=kept.text + attempt.text,
            reasoning=kept.reasoning + attempt.reasoning,
            prompt_tokens=kept.prompt_tokens or attempt.prompt_tokens,
            tokens=tokens,
            repairs=kept.repairs,
            repaired_at=kept.repaired_at,
        )
        resume = None
        if not attempt.failed and (stuck := self._verdict()):
            self.stuck = stuck
            resume = self._treat(stuck, can_resume)
        elif not attempt.failed and kept.repairs:
            resume = self._finish(kept, can_resume)
        if self.reply.is_unrepaired:
            self.reply = replace(self.reply, why_ended=self.why)
        self._begin()
        return resume

    def _verdict(self) -> Stuck | None:
        if self._sure:
            return self._watcher.traced(self._sure)
        is_judged = self.reply.ending in _JUDGED
        return watch(self.reply, self._asked, self._patience) if is_judged else None

    def give_up(self) -> None:
        """The attempt that `after` asked for could not be made or used."""
        self.reply = self.fallback
        self._begin()

    def _sent(self, part: str) -> int:
        return self._parts[part].sent if part in self._parts else 0

    def _changed(self, repair: str, **changes: object) -> Reply:
        old, new = self.reply, replace(self.reply, **changes)  # type: ignore[arg-type]
        part = "tool_arguments" if old.tool_calls else "text" if old.text else "reasoning"
        place = part, shared_length(_written(old, part), _written(new, part))
        return replace(new, repairs=(*old.repairs, repair), repaired_at=(*old.repaired_at, place))

    def _ended(self, **changes: object) -> Reply:
        """The reply, marked as one that may lack what was asked."""
        return self._changed(ENDED, ending=Ending.LENGTH, **changes)

    def _finish(self, kept: Reply, can_resume: bool) -> Resume | None:
        """An attempt that went on from `kept` has ended, and is not stuck."""
        if self.reply.ending is Ending.LENGTH:
            self.reply, self.why = self._ended(), "it ran out of tokens"
        return None

    @abstractmethod
    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        """Leave in `reply` what is to be kept."""


def _written(reply: Reply, part: str) -> str:
    if part == "tool_arguments":
        return "".join(call.arguments for call in reply.tool_calls)
    return reply.text if part == "text" else reply.reasoning


class Stopping(Supervisor):
    """Stops a stuck reply to save time. It then counts as one that ran to its budget."""

    def _treat(self, stuck: Stuck, can_resume: bool) -> None:
        if self._sure:
            self.reply = self._changed(STOPPED, ending=Ending.LENGTH, tokens=self._budget)
