"""DRY ("don't repeat yourself"): a penalty that grows with the length of a repeat."""

import functools
import math
from typing import Any

from pydantic import BaseModel, Field

from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Search, axis, lowered

_BREAKERS = '\n:"*'
_LONGEST = 50  # tokens of a match that count beyond the allowed length
_LARGEST_LOG = 60.0  # keeps the penalty finite in float32
_STEPS = [
    axis("dry_allowed_length", 64, 32, 16, 8, 4, 2, 1),
    axis("dry_multiplier", 0.2, 0.8, 2.0),
]


@functools.lru_cache(maxsize=2)
def _breakers(tokenizer: Any) -> frozenset[int]:
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return frozenset(i for i, text in enumerate(texts) if any(c in text for c in _BREAKERS))


class Fields(BaseModel, frozen=True):
    dry_multiplier: float = Field(default=0.0, ge=0)
    dry_base: float = Field(default=1.75, ge=1)
    dry_allowed_length: int = Field(default=2, ge=1)


class Dry(Remedy, Fields, frozen=True):
    title = "DRY"
    summary = "Penalizes the token that would extend a repeat, more as the repeat grows longer."
    needs = frozenset({Ability.LOGIT_HOOKS})
    built_in = {"dry": {"dry_multiplier": 0.8}}
    searches = (Search({"dry_multiplier": 0.8}, _STEPS),)
    on_servers = ("dry_multiplier",)
    extremes = ({"dry_multiplier": 100.0, "dry_allowed_length": 1},)

    def logit_edit(self, tokenizer: Any) -> LogitEdit:
        breakers = _breakers(tokenizer)
        return lambda logits, prompt, new: lowered(logits, self._amounts([*prompt, *new], breakers))

    def _amounts(self, tokens: list[int], breakers: frozenset[int]) -> dict[int, float]:
        """The penalty for each token that would extend a repeat of the text's end."""
        allowed, last = self.dry_allowed_length, len(tokens) - 1
        most = min(allowed + _LONGEST, last)
        most = next((n for n in range(most) if tokens[last - n] in breakers), most)
        longest: dict[int, int] = {}
        for end in (i for i in range(last) if tokens[i] == tokens[last]):
            length = 0
            while length < min(most, end + 1) and tokens[end - length] == tokens[last - length]:
                length += 1
            if length >= allowed and tokens[end + 1] not in breakers:
                longest[tokens[end + 1]] = max(length, longest.get(tokens[end + 1], 0))
        growth = math.log(self.dry_base)
        return {
            token: self.dry_multiplier * math.exp(min(growth * (length - allowed), _LARGEST_LOG))
            for token, length in longest.items()
        }
