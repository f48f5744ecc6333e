"""The rivals of descaling: penalties on the logits of tokens that would repeat something."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

from ihtox_eval.descaling.variant import Variant

_DRY_BREAKERS = '\n:"*'
_DRY_LONGEST = 50  # tokens of a match that count beyond the allowed length
_DRY_LARGEST_LOG = 60.0  # keeps the penalty finite in float32


@functools.lru_cache(maxsize=2)
def _breakers(tokenizer: Any) -> frozenset[int]:
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return frozenset(i for i, text in enumerate(texts) if any(c in text for c in _DRY_BREAKERS))


class Penalties:
    """A variant's penalties, for one row at a time, so that padding is never penalized."""

    def __init__(self, variant: Variant, tokenizer: Any) -> None:
        self._variant = variant
        self._breakers = _breakers(tokenizer) if variant.dry_multiplier else frozenset()
        self._stock: list[Any] = []
        if variant.repetition_penalty != 1:
            self._stock.append(RepetitionPenaltyLogitsProcessor(variant.repetition_penalty))
        if variant.no_repeat_ngram_size:
            self._stock.append(NoRepeatNGramLogitsProcessor(variant.no_repeat_ngram_size))

    def __call__(self, logits: Tensor, prompt: Sequence[int], new: Sequence[int]) -> Tensor:
        """One position's logits, penalized. Only the frequency penalty leaves out the prompt."""
        tokens, scores = [*prompt, *new], logits.float()
        for processor in self._stock:
            scores = processor(torch.tensor([tokens], device=scores.device), scores[None])[0]
        if weight := self._variant.frequency_penalty:
            scores = _lowered(scores, {token: weight * n for token, n in Counter(new).items()})
        if self._variant.dry_multiplier:
            scores = _lowered(scores, self._dry(tokens))
        return scores

    def _dry(self, tokens: list[int]) -> dict[int, float]:
        """DRY's penalty for each token that would extend a repeat of the text's end."""
        variant, last = self._variant, len(tokens) - 1
        reach = min(variant.dry_allowed_length + _DRY_LONGEST, last)
        reach = next((n for n in range(reach) if tokens[last - n] in self._breakers), reach)
        longest: dict[int, int] = {}
        for end in (i for i in range(last) if tokens[i] == tokens[last]):
            length = 0
            while length < min(reach, end + 1) and tokens[end - length] == tokens[last - length]:
                length += 1
            if length >= variant.dry_allowed_length and tokens[end + 1] not in self._breakers:
                longest[tokens[end + 1]] = max(length, longest.get(tokens[end + 1], 0))
        growth = math.log(variant.dry_base)
        return {
            token: variant.dry_multiplier
            * math.exp(min(growth * (length - variant.dry_allowed_length), _DRY_LARGEST_LOG))
            for token, length in longest.items()
        }


def _lowered(scores: Tensor, amounts: dict[int, float]) -> Tensor:
    places = torch.tensor(list(amounts), dtype=torch.long, device=scores.device)
    return scores.index_add(0, places, scores.new_tensor(list(amounts.values())), alpha=-1)
