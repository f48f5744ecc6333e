"""Sampling that depends on nothing but a seed: not on the batch, the path or earlier draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BLOCK = 256  # tokens


@dataclass(frozen=True)
class Sampler:
    """Gumbel-max sampling, in two levels: first a block of tokens, then a token within it.

    The noise depends only on the seed and the position. So two variants with one seed write the
    same text for as long as their logits allow, which lowers the variance of their comparison.
    """

    seed: int
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None

    def __call__(self, logits: Tensor, prompt: Sequence[int], new: Sequence[int]) -> Tensor:
        """Logits whose argmax is the sampled token."""
        chances = self.chances(logits)
        noise = np.random.default_rng([self.seed, len(new)])
        blocks = np.add.reduceat(chances, np.arange(0, len(chances), _BLOCK))
        start = _BLOCK * int((blocks / noise.standard_exponential(len(blocks))).argmax())
        # Seeded by the block too, or the same offset would be favoured in every block.
        noise = np.random.default_rng([self.seed, len(new), start + 1])
        within = chances[start : start + _BLOCK]
        drawn = torch.full_like(logits, -torch.inf)
        drawn[start + int((within / noise.standard_exponential(len(within))).argmax())] = 0
        return drawn

    def chances(self, logits: Tensor) -> NDArray[np.float32]:
        """Not normalized. The limits apply in transformers' order, and keep tied tokens."""
        chances: NDArray[np.float32] = (logits.float() / self.temperature).softmax(-1).cpu().numpy()
        if self.top_p is None and not (self.top_k or self.min_p):
            return chances
        floor = 0.0
        if self.top_k and self.top_k < len(chances):
            floor = np.partition(chances, -self.top_k)[-self.top_k]
        if self.top_p is not None and self.top_p < 1:
            total = chances[chances >= floor].sum(dtype=np.float64) if floor else 1.0
            # All tokens below this weigh less than top_p leaves out, so they need no sorting.
            least = max(floor, (1 - self.top_p) * total / len(chances))
            likely = np.sort(chances[chances >= np.float32(least)])[::-1]
            last = np.searchsorted(likely.cumsum(dtype=np.float64), self.top_p * total)
            floor = likely[min(int(last), len(likely) - 1)]
        return chances * (chances >= max(floor, (self.min_p or 0) * chances.max()))
