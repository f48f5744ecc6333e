"""The penalty of Keskar et al. (arXiv:1909.05858), as transformers applies it."""

from typing import Any

from pydantic import Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, from_processor, ladder

_STEPS = ladder("repetition_penalty", 1.01, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5)


class RepetitionPenalty(Remedy, frozen=True):
    title = "Repetition penalty"
    summary = "Makes every token of the prompt and the reply less likely, by a fixed ratio."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"repetition_penalty": {"repetition_penalty": 1.2}}
    searches = (Search({"repetition_penalty": 1.1}, [_STEPS]),)
    on_servers = ("repetition_penalty", "repeat_penalty")
    extremes = ladder("repetition_penalty", 2.0, 0.2)
    in_generate = True

    repetition_penalty: float = Field(default=1.0, gt=0)

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        from transformers import RepetitionPenaltyLogitsProcessor

        return from_processor(RepetitionPenaltyLogitsProcessor(self.repetition_penalty))
