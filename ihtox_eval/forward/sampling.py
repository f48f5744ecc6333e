"""Sampling that depends on nothing but a seed: not on the batch, the path or earlier draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor


@dataclass(frozen=True)
class Sampler:
    """Adds Gumbel noise to the logits, after which the greedy choice is a fair draw.

    The noise follows from the seed and the position. So two variants with one seed write the same
    text for as long as their logits allow, which makes their comparison sharper.
    """

    seed: int
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None

    @cached_property
    def _warpers(self) -> list[Any]:
        """In the order in which transformers applies them."""
        kinds = [
            (transformers.TemperatureLogitsWarper, float(self.temperature)),
            (transformers.TopKLogitsWarper, self.top_k),
            (transformers.TopPLogitsWarper, self.top_p),
            (transformers.MinPLogitsWarper, self.min_p),
        ]
        return [kind(value) for kind, value in kinds if value]

    def __call__(self, logits: Tensor, prompt: Sequence[int], new: Sequence[int]) -> Tensor:
        scores = logits.float()[None]
        for warper in self._warpers:
            scores = warper(None, scores)
        # In float32 a draw is exactly 0 often enough to force in a stray token.
        draws = np.random.default_rng([self.seed, len(new)]).standard_exponential(len(logits))
        return scores[0] - torch.from_numpy(draws).log().to(scores)
