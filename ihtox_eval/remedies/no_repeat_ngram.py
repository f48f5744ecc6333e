"""A ban on repeated n-grams, as transformers applies it."""

from typing import Any

from pydantic import Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, from_processor, ladder

_STEPS = ladder("no_repeat_ngram_size", 128, 64, 32, 16, 8, 6, 4, 3)


class NoRepeatNgram(Remedy, frozen=True):
    title = "No repeated n-grams"
    summary = "Bans any token that would repeat a run of n tokens of the prompt or the reply."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"no_repeat_ngram": {"no_repeat_ngram_size": 4}}
    searches = (Search({"no_repeat_ngram_size": 8}, [_STEPS]),)
    in_generate = True

    no_repeat_ngram_size: int = Field(default=0, ge=0)

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        from transformers import NoRepeatNGramLogitsProcessor

        return from_processor(NoRepeatNGramLogitsProcessor(self.no_repeat_ngram_size))
