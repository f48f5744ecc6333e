"""The frequency penalty of OpenAI's API."""

from collections import Counter
from typing import Any

from pydantic import BaseModel, Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, axis, lowered

_STEPS = axis("frequency_penalty", 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2)


class Fields(BaseModel, frozen=True):
    frequency_penalty: float = Field(default=0.0, ge=0)


class FrequencyPenalty(Remedy, Fields, frozen=True):
    title = "Frequency penalty"
    summary = "Lowers a token's logit once for each time that the reply has used it."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"frequency_penalty": {"frequency_penalty": 0.5}}
    searches = (Search({"frequency_penalty": 0.2}, [_STEPS]),)
    on_servers = ("frequency_penalty",)
    extremes = axis("frequency_penalty", 2.0, -2.0)

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        return lambda logits, _, new: lowered(
            logits, {token: self.frequency_penalty * n for token, n in Counter(new).items()}
        )
