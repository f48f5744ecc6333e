"""A ban on repeated n-grams, as transformers applies it."""

import math
from typing import Any

from pydantic import BaseModel, Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, axis, lowered

_STEPS = axis("no_repeat_ngram_size", 128, 64, 32, 16, 8, 6, 4, 3)


class Fields(BaseModel, frozen=True):
    no_repeat_ngram_size: int = Field(default=0, ge=0)


class NoRepeatNgram(Remedy, Fields, frozen=True):
    title = "No repeated n-grams"
    summary = "Bans any token that would repeat a run of n tokens of the prompt or the reply."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"no_repeat_ngram": {"no_repeat_ngram_size": 4}}
    searches = (Search({"no_repeat_ngram_size": 8}, [_STEPS]),)
    in_generate = True

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        return lambda logits, prompt, new: lowered(logits, self._bans([*prompt, *new], len(logits)))

    def _bans(self, tokens: list[int], vocabulary_size: int) -> dict[int, float]:
        """Each token that has followed the text's last n - 1 tokens before."""
        size = self.no_repeat_ngram_size - 1
        end = tokens[len(tokens) - size :]
        return {
            tokens[i]: math.inf
            for i in range(size, len(tokens))
            if (not size or tokens[i - 1] == end[-1]) and tokens[i - size : i] == end
            if tokens[i] < vocabulary_size  # some models read tokens that they cannot write
        }
