"""A decoding job under a supervisor, such as the guard.

A supervisor works on text and a decoder on tokens, so this translates between the two. Our decoder,
the local engine and the wrapper of `generate` all run their attempts through it.
"""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.sampling import Sampler
from ihtox_eval.remedies.base import LogitEdit, chained
from ihtox_eval.remedies.repetition_penalty import penalizing
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Ending, Reply

_ANCHOR = "\n"  # goes before a piece of text, so that no tokenizer adds a space to it
_STOP_REACH = 64  # tokens of kept text in which a stop string may begin
_LONGEST_CHARACTER = 8  # tokens


class SupervisedJob:
    """One reply, over all its attempts. Decode `first_attempt()`, then each `next_attempt`.

    `is_greedy` says that transformers does not sample. A job with a `Sampler` counts as greedy.
    """

    def __init__(self, job: Job, supervisor: Supervisor, tokenizer: Any, is_greedy: bool) -> None:
        self.job, self.supervisor = job, supervisor
        self._tokenizer, self._is_greedy = tokenizer, is_greedy
        self._kept: list[int] = []  # what the present attempt continues; in the end, the reply
        self._begin()

    def first_attempt(self, skips_descaling: bool = False) -> Job:
        """The job, which now also ends once it is stuck."""
        return self._attempt()._replace(skips_descaling=skips_descaling)

    @property
    def tokens(self) -> list[int]:
        """The reply's tokens, after its last attempt. The supervisor may have kept none."""
        return self._kept[: self.job.budget]

    def annotated(self, reply: Reply) -> Reply:
        """`reply`, with the ending, the count of tokens and the repairs of all attempts."""
        whole = self.supervisor.reply
        names = ("ending", "tokens", "repairs", "repaired_at", "why_ended")
        return replace(reply, **{name: getattr(whole, name) for name in names})

    def _attempt(self) -> Job:
        def is_finished(new: list[int]) -> bool:
            written = new if len(new) > _STOP_REACH else self._kept[-_STOP_REACH:] + new
            return self.is_stuck(new) or self.job.is_finished(written)

        return self.job._replace(
            is_finished=is_finished,
            is_supervised=True,
            next_attempt=lambda new: self.after(new, self.job.is_finished([*self._kept, *new])),
        )

    def _begin(self) -> None:
        self._tokens = list(self._kept)
        self._pieces: list[str] = []
        self._window = max(len(self._kept) - 1, 0), len(self._kept)
        self._stuck_at: int | None = None

    def _decode(self, tokens: Sequence[int]) -> str:
        # Some tokenizers count the tags around reasoning and tool calls as special.
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))

    def is_stuck(self, new: Sequence[int]) -> bool:
        """Whether the attempt that wrote `new` should have stopped by their end."""
        for token in new[len(self._tokens) - len(self._kept) :]:
            if self._stuck_at is not None:
                break
            self._tokens.append(token)
            # A token's text depends on the one before, and a character may take several.
            start, read = self._window
            text = self._decode(self._tokens[start:])
            if not text.endswith("\ufffd") or len(self._tokens) - read > _LONGEST_CHARACTER:
                piece = text[len(self._decode(self._tokens[start:read])) :]
                self._window = read, len(self._tokens)
                self._pieces.append(piece)
                if self.supervisor.feed(piece):
                    self._stuck_at = len(self._tokens) - len(self._kept)
        return self._stuck_at is not None and len(new) >= self._stuck_at

    def until_stuck(self, new: list[int]) -> list[int]:
        """`new`, without the tokens that a batch added after this row was stopped."""
        self.is_stuck(new)
        return new[: self._stuck_at]

    def after(self, new: Sequence[int], ended: bool) -> Job | None:
        """The next attempt, if any, after one that wrote `new`.

        `ended` says that an end token or a stop string ended it, and not its budget.
        """
        self.is_stuck(new)
        has_end_token = ended and new[-1] in self._tokenizer.all_special_ids
        if has_end_token and self._stuck_at is None and self._pieces:
            self._pieces.pop()  # the end token is no part of the answer
        said = "".join(self._pieces)
        text, ending = self.supervisor.reply.text + said, Ending.STOP if ended else Ending.LENGTH
        resume = self.supervisor.after(Reply(said, ending=ending, tokens=len(new)))
        reply = self.supervisor.reply
        is_as_written = reply.text == text and reply.ending is ending and not resume
        self._kept = self._tokens if is_as_written else self._encode(reply.text)
        # Text that the supervisor added, to close a structure, takes up budget too.
        room = self.job.budget - len(self._kept)
        if resume and (budget := min(resume.budget or room, room)) > 0:
            self._begin()
            prompt, sample = self.job.prompt + self._kept, self._edit_for(resume)
            return self._attempt()._replace(prompt=prompt, budget=budget, sample=sample)
        if resume:
            self.supervisor.give_up()
            self._kept = self._encode(self.supervisor.reply.text)
        self._begin()
        return None

    def _edit_for(self, resume: Resume) -> LogitEdit | None:
        """The penalty and the sampling of a later attempt, in place of the job's own sampler."""

        def sample_anew(logits: Tensor, prompt: Sequence[int], new: Sequence[int]) -> Tensor:
            # Seeded by the text, so that a greedy run is repeatable and no two prompts share draws.
            seed = hash((resume.number, *prompt[-256:])) % 2**31
            return Sampler(seed, resume.temperature)(logits, prompt, new)

        sample = self.job.sample
        if isinstance(sample, Sampler):
            sample = replace(sample, seed=sample.seed + resume.number)
        elif self._is_greedy and resume.temperature:
            sample = sample_anew
        return chained(penalizing(resume.penalty) if resume.penalty != 1 else None, sample)

    def tokens_within(self, characters: int, least: int = 0) -> list[int]:
        """The longest start of the tokens so far whose text has at most `characters`."""
        ends = range(1, len(self._tokens) + 1)
        count = bisect.bisect(
            ends, characters, least, key=lambda n: len(self._decode(self._tokens[:n]))
        )
        while count and self._decode(self._tokens[:count]).endswith("\ufffd"):
            count -= 1
        return self._tokens[:count]

    def _encode(self, text: str) -> list[int]:
        """The model's own tokens as far as they agree with `text`, and then the tokenizer's."""
        own = self.tokens_within(shared_length(text, self._decode(self._tokens)))
        rest = text[len(self._decode(own)) :]
        if not rest:
            return own if text else []
        alone, anchor, both = (
            self._tokenizer.encode(part, add_special_tokens=False)
            for part in (rest, _ANCHOR, _ANCHOR + rest)
        )
        is_exact = self._decode([*own, *alone]) == text
        return [
            *own,
            *(alone if is_exact or both[: len(anchor)] != anchor else both[len(anchor) :]),
        ]
