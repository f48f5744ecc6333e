"""A supervisor on a local model: it thinks in text, and the model in tokens."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ihtox_eval.guard.supervisor import Resume, Supervisor
from ihtox_eval.local.sampling import Sampler
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.remedies.repetition_penalty import penalizing
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import Ending, Reply

_ANCHOR = "\n"  # before a piece of text, so that no tokenizer adds a space to it


class Attempts:
    """The tokens of one reply, over all its attempts."""

    def __init__(self, supervisor: Supervisor, tokenizer: Any) -> None:
        self.supervisor, self._tokenizer = supervisor, tokenizer
        self.kept: list[int] = []
        """What the present attempt continues; in the end, the whole reply."""
        self._written: list[int] = []  # before the reply last went back
        self._begin()

    def _begin(self) -> None:
        self._tokens = list(self.kept)
        self._pieces: list[str] = []
        self._window = max(len(self.kept) - 1, 0), len(self.kept)
        self._stuck_at: int | None = None

    def _decode(self, tokens: Sequence[int]) -> str:
        # Some tokenizers count the tags around reasoning and tool calls as special.
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))

    def is_stuck(self, new: Sequence[int]) -> bool:
        """Whether the attempt that wrote `new` should have stopped by their end."""
        for token in new[len(self._tokens) - len(self.kept) :]:
            if self._stuck_at is not None:
                break
            self._tokens.append(token)
            # A token's text depends on the one before, and a character may take several.
            start, read = self._window
            text = self._decode(self._tokens[start:])
            if not text.endswith("\ufffd") or len(self._tokens) - read > 8:
                piece = text[len(self._decode(self._tokens[start:read])) :]
                self._window = read, len(self._tokens)
                self._pieces.append(piece)
                if self.supervisor.feed(piece):
                    self._stuck_at = len(self._tokens) - len(self.kept)
        return self._stuck_at is not None and len(new) >= self._stuck_at

    def until_stuck(self, new: list[int]) -> list[int]:
        """Without what a batch went on to add to a row that was stopped."""
        self.is_stuck(new)
        return new[: self._stuck_at]

    def after(self, new: Sequence[int], ended: bool) -> Resume | None:
        """`ended`: by an end token or a stop string."""
        self.is_stuck(new)
        has_end_token = ended and new[-1] in self._tokenizer.all_special_ids
        if has_end_token and self._stuck_at is None and self._pieces:
            self._pieces.pop()  # which is no part of the answer
        said = "".join(self._pieces)
        text, ending = self.supervisor.reply.text + said, Ending.STOP if ended else Ending.LENGTH
        resume = self.supervisor.after(Reply(said, ending=ending, tokens=len(new)))
        reply = self.supervisor.reply
        is_as_written = reply.text == text and reply.ending is ending and not resume
        self.kept = self._tokens if is_as_written else self._spelling(reply.text)
        self._written = self._tokens
        self._begin()
        return resume

    def give_up(self) -> None:
        """The attempt that `after` asked for has no room."""
        self.supervisor.give_up()
        self._tokens = self._written
        self.kept = self._spelling(self.supervisor.reply.text)

    def tokens_within(self, characters: int, least: int = 0) -> list[int]:
        """The first of the tokens so far, as many as give no more than so many characters."""
        ends = range(1, len(self._tokens) + 1)
        count = bisect.bisect(
            ends, characters, least, key=lambda n: len(self._decode(self._tokens[:n]))
        )
        while count and self._decode(self._tokens[:count]).endswith("\ufffd"):
            count -= 1
        return self._tokens[:count]

    def _spelling(self, text: str) -> list[int]:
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


def edit_for(resume: Resume, sampler: Sampler | None, is_greedy: bool) -> LogitEdit | None:
    """What an attempt does to the logits, in place of its request's own `sampler`."""
    edits: list[LogitEdit] = []
    if resume.penalty != 1:
        edits.append(penalizing(resume.penalty))
    if sampler:
        edits.append(replace(sampler, seed=sampler.seed + resume.number))
    elif is_greedy and resume.temperature:
        edits.append(lambda logits, prompt, new: _own(resume, prompt)(logits, prompt, new))

    def edit(logits: Tensor, prompt: Sequence[int], new: Sequence[int]) -> Tensor:
        for step in edits:
            logits = step(logits.float(), prompt, new)
        return logits

    return edit if edits else None


def _own(resume: Resume, prompt: Sequence[int]) -> Sampler:
    """Seeded by the text, so that a greedy run still repeats and no two prompts share draws."""
    return Sampler(hash((resume.number, *prompt[-256:])) % 2**31, resume.temperature)
