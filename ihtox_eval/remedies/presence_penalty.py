"""The presence penalty of OpenAI's API."""

from typing import Any

from pydantic import BaseModel, Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, axis, lowered

# Servers refuse more than 2.
_STEPS = axis("presence_penalty", 0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0)


class Fields(BaseModel, frozen=True):
    presence_penalty: float = Field(default=0.0, ge=0)


class PresencePenalty(Remedy, Fields, frozen=True):
    title = "Presence penalty"
    summary = "Lowers the logit of every token that the reply has used, however often."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"presence_penalty": {"presence_penalty": 1.0}}
    searches = (Search({"presence_penalty": 1.0}, [_STEPS]),)
    on_servers = ("presence_penalty",)
    extremes = axis("presence_penalty", 2.0, -2.0)

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        return lambda logits, _, new: lowered(logits, dict.fromkeys(new, self.presence_penalty))
