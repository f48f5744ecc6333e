"""Applying a variant to a loaded model."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ihtox_eval.descaling.variant import Variant
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.names import Head


class Descaled:
    """A model under a variant. Whoever runs a pass sets its factors first."""

    def __init__(self, anatomy: Anatomy, variant: Variant) -> None:
        self.anatomy = anatomy
        self.variant = variant
        self._factors: Tensor | None = None

    def set_factors(self, factors: Sequence[float]) -> None:
        """One factor for each position of the next pass."""
        self._factors = torch.tensor(factors, device=self.anatomy.device)

    @contextlib.contextmanager
    def following_generate(self, prompt_width: int) -> Iterator[None]:
        """Set the factors for each pass of transformers' `generate`.

        It pads on the left, so every row's prompt ends at `prompt_width`. The position comes from
        the cache, not from counting calls: beams, rollbacks and recomputed caches all work.
        """

        def before_pass(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            ids = args[0] if args else kwargs["input_ids"]
            cache = kwargs.get("cache")
            start = 0 if cache is None else int(cache.get_seq_length())
            self.set_factors(self.variant.factors(prompt_width, start, start + ids.shape[1]))

        with self.anatomy.decoder.register_forward_pre_hook(before_pass, with_kwargs=True):
            yield

    def _scale(self, inputs: Tensor, chosen: Sequence[int]) -> Tensor:
        if self._factors is None or len(self._factors) != inputs.shape[-2]:
            raise RuntimeError("A descaled pass ran without its factors.")
        # The layers of one model can be on several devices.
        factors = self._factors.to(inputs.device)[:, None]
        heads = self.anatomy.by_head(inputs).clone()
        for head in chosen:
            heads[..., head, :] *= factors
        return heads.flatten(-2)


@contextlib.contextmanager
def descale(anatomy: Anatomy, variant: Variant, heads: Sequence[Head]) -> Iterator[Descaled]:
    """Multiply each of `heads`' slices of the output projection's input by the variant's factor.

    `heads` are the ones that `select_heads` found for the variant.
    """
    descaled = Descaled(anatomy, variant)
    with contextlib.ExitStack() as stack:
        for layer in sorted({head.layer for head in heads}):
            chosen = [head.head for head in heads if head.layer == layer]
            stack.enter_context(
                anatomy.projections[layer].register_forward_pre_hook(
                    lambda _, args, chosen=chosen: (descaled._scale(args[0], chosen), *args[1:])
                )
            )
        yield descaled
