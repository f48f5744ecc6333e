"""All of a variant's edits to the logits, as one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ihtox_eval.remedies.variant import Variant

if TYPE_CHECKING:
    from torch import Tensor


class Penalties:
    """Edits one row at a time, so that padding is never penalized."""

    def __init__(self, variant: Variant, tokenizer: Any) -> None:
        edits = (remedy.logit_edit(tokenizer) for remedy in variant.remedies.values())
        self._edits = list(filter(None, edits))

    def __call__(self, logits: "Tensor", prompt: Sequence[int], new: Sequence[int]) -> "Tensor":
        scores = logits.float()
        for edit in self._edits:
            scores = edit(scores, prompt, new)
        return scores
