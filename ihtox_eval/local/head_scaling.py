"""The forward hooks that scale attention heads."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.remedies.descaling import Head
from ihtox_eval.remedies.variant import Variant


class DescaledModel:
    """A model with the hooks in place. Call `set_factors` before each forward pass."""

    def __init__(self, anatomy: Anatomy, variant: Variant) -> None:
        self.anatomy = anatomy
        self.variant = variant
        self._factors: Tensor | None = None
        self._is_idle = False
        self.hook_calls = 0

    def set_factors(self, factors: Sequence[float] | Sequence[Sequence[float]]) -> None:
        """One factor for each position of the next pass: for all rows alike, or row by row."""
        on_host = torch.tensor(factors)
        self._is_idle = bool((on_host == 1).all())
        self._factors = on_host.to(self.anatomy.device)

    def _scale(self, inputs: Tensor, chosen: Tensor) -> Tensor:
        self.hook_calls += 1
        if self._factors is None or self._factors.shape[-1] != inputs.shape[-2]:
            raise RuntimeError("A descaled pass ran without its factors.")
        if self._is_idle:
            return inputs
        # The layers of one model can be on several devices.
        gains = torch.where(chosen, self._factors[..., None], 1.0).to(inputs.device)
        by_head = torch.unflatten(inputs, -1, (len(chosen), -1))
        return (by_head * gains[..., None]).to(inputs.dtype).flatten(-2)


def uncompiled() -> contextlib.AbstractContextManager[None]:
    """Compiled code skips the hooks that were added after it was compiled, so run it as Python."""
    stance: contextlib.AbstractContextManager[None] = torch.compiler.set_stance("force_eager")
    return stance


@contextlib.contextmanager
def descale(anatomy: Anatomy, variant: Variant, heads: Sequence[Head]) -> Iterator[DescaledModel]:
    """Multiply each of `heads`' slices of the output projection's input by the variant's factor.

    `heads` are the ones that `select_heads` found for the variant.
    """
    descaled = DescaledModel(anatomy, variant)
    with contextlib.ExitStack() as stack:
        stack.enter_context(uncompiled())
        for layer in sorted({head.layer for head in heads}):
            marks = [(layer, head) in heads for head in range(anatomy.head_counts[layer])]
            chosen = torch.tensor(marks, device=anatomy.device)
            stack.enter_context(
                anatomy.projections[layer].register_forward_pre_hook(
                    lambda _, args, chosen=chosen: (descaled._scale(args[0], chosen), *args[1:])
                )
            )
        yield descaled
