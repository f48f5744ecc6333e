"""The penalty of Keskar et al. (arXiv:1909.05858), as transformers applies it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, axis, indices

if TYPE_CHECKING:
    from torch import Tensor

_STEPS = axis("repetition_penalty", 1.01, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5)


class Fields(BaseModel, frozen=True):
    repetition_penalty: float = Field(default=1.0, gt=0)


class RepetitionPenalty(Remedy, Fields, frozen=True):
    title = "Repetition penalty"
    summary = "Makes every token of the prompt and the reply less likely, by a fixed ratio."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"repetition_penalty": {"repetition_penalty": 1.2}}
    searches = (Search({"repetition_penalty": 1.1}, [_STEPS]),)
    on_servers = ("repetition_penalty", "repeat_penalty")
    extremes = axis("repetition_penalty", 2.0, 0.2)
    in_generate = True

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        return penalizing(self.repetition_penalty)


def penalizing(ratio: float) -> LogitEdit:
    """Touches only the tokens seen. transformers' processor scans the whole vocabulary, slowly."""

    def edit(logits: "Tensor", prompt: Sequence[int], new: Sequence[int]) -> "Tensor":
        seen = indices({*prompt, *new}, logits)
        seen = seen[seen < len(logits)]  # some models read tokens that they cannot write
        own = logits[seen]
        return logits.index_copy(0, seen, (own * ratio).where(own < 0, own / ratio))

    return edit
