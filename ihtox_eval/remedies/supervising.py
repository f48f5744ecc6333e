"""What the guard and the retry share: watching one reply over several attempts.

A supervisor does no input or output. Whatever drives the model feeds it each piece, stops the
attempt when it says so, and then asks it how to go on.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import Stuck, Watcher, watch
from ihtox_eval.text.watching.verdict import Part

SUSPICIOUS = 40
"""A loop is suspected while the last so many characters, numbers aside, have been said before."""
MAX_HELD = 2000
"""The most characters of one part that a stream holds back."""
STOP_STUCK = "stop_stuck"
"""The generation setting that ends a reply once it is stuck, to save time."""
STOPPED = "stopped early"
_RECENT = 4000
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class Resume:
    """The next attempt: the model is to go on after `reasoning`, which has ended, and `text`."""

    reasoning: str
    text: str
    budget: int | None
    penalty: float = 1.0
    """A repetition penalty over the whole context, on top of any other."""
    temperature: float = 0.0
    """To sample at, where the request itself is greedy."""
    number: int = 1
    """Counts the attempts after the first. Add it to a seed, or the same draws come again."""


class Supervisor(ABC):
    def __init__(self, prompt: str, budget: int | None) -> None:
        self.reply = Reply()
        """All that is kept so far, and in the end the answer."""
        self._prompt, self._budget = prompt, budget
        self._sent = {"text": 0, "reasoning": 0}
        self._begin()

    def _begin(self) -> None:
        self._watcher = Watcher()
        self._said = {"reasoning": self.reply.reasoning, "text": self.reply.text}
        self._sure: Stuck | None = None
        self._watcher.feed(self.reply.text)

    def feed(self, piece: str, part: Part = "text", call: int = 0, name: str = "") -> bool:
        """Add a piece of this attempt, as for a `Watcher`. True once the attempt should stop."""
        if part in self._said:
            self._said[part] += piece
        if not self._sure and (stuck := self._watcher.feed(piece, part, call, name)):
            is_new = stuck.part != "text" or stuck.end > len(self.reply.text)
            self._sure = stuck if is_new and self._acts_on(stuck) else None
        return self._sure is not None

    def _acts_on(self, stuck: Stuck) -> bool:
        return not self._quotes(stuck)

    def _quotes(self, stuck: Stuck) -> bool:
        """Copying a prompt that repeats itself is no loop, as far as the prompt goes."""
        said = self._said.get(stuck.part, "")[stuck.start : stuck.end].strip()
        return bool(said) and said in self._prompt

    def release(self, part: str = "text", finished: bool = False) -> str:
        """For a stream: the next text or reasoning to send. What is sent is never taken back."""
        said, sent = self._said[part], self._sent[part]
        recent = _NUMBER.sub("0", said[-_RECENT:])
        suspected = len(recent) > SUSPICIOUS and recent.find(recent[-SUSPICIOUS:], 0, -1) >= 0
        if (suspected or self._sure) and not finished:
            self._sent[part] = max(sent, len(said) - MAX_HELD)
        else:
            self._sent[part] = len(said)
        return said[sent : self._sent[part]]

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
        )
        self._said = {"reasoning": self.reply.reasoning, "text": self.reply.text}
        stuck = self._sure
        if not stuck and attempt.ending is Ending.LENGTH:
            stuck = watch(self.reply)
            stuck = None if stuck and self._quotes(stuck) else stuck
        resume = self._treat(stuck, can_resume) if stuck and not attempt.failed else None
        if not stuck and kept.repairs and attempt.ending is Ending.LENGTH:
            self._run_out()
        self._begin()
        return resume

    def give_up(self) -> None:
        """The attempt that `after` asked for could not be made, so the reply ends as it is kept."""
        self._keep("ended", ending=Ending.LENGTH)

    def _keep(self, repair: str, **changes: object) -> None:
        repairs = (*self.reply.repairs, repair)
        self.reply = replace(self.reply, repairs=repairs, **changes)  # type: ignore[arg-type]

    def _run_out(self) -> None:  # noqa: B027
        """A later attempt has used up the budget without being stuck."""

    @abstractmethod
    def _treat(self, stuck: Stuck, can_resume: bool) -> Resume | None:
        """Leave in `reply` what is to be kept."""


class Stopping(Supervisor):
    """No remedy: the reply counts as one that ran to its budget."""

    _weighed: Stuck | None = None

    def _acts_on(self, stuck: Stuck) -> bool:
        """A list of 25 that repeats one item still ends at 25, and is then not counted as stuck."""
        if stuck is self._weighed or self._quotes(stuck):
            return False
        self._weighed = stuck
        return stuck.kind == "exact loop" or self._watcher.finish(Ending.STOP) is not None

    def _treat(self, stuck: Stuck, can_resume: bool) -> None:
        if self._sure:
            self._keep(STOPPED, ending=Ending.LENGTH, tokens=self._budget)
