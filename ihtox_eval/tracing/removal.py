"""The causal effect of removing each head at one position, for all heads in one pass.

The pass starts with one row, the position as it is. Each layer adds a copy of that row for each of
its heads and removes the head there, so nothing below a removed head is computed twice.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.forward.hooks import Descaled
from ihtox_eval.forward.matmul import quick_matmul
from ihtox_eval.forward.packed import Rule, attention, attention_bias, forward, logits_in_chunks
from ihtox_eval.forward.recording import pre_hooks
from ihtox_eval.forward.slots import SlotCache


class _Alternatives:
    """Any number of rows at one position. Each sees the cached text before it, and itself."""

    def __init__(self, cache: SlotCache, position: int) -> None:
        self.positions: Sequence[int] = [position]  # the rotary embedding broadcasts over the rows
        self._cache = cache

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        (position,), rows = self.positions, len(query)
        past = self._cache.reserve(layer, key, position)[:, 0, :, :position]
        keys, values = torch.cat([past, torch.stack([key, value]).transpose(1, 2)], 2)
        columns = torch.arange(-position, rows, device=query.device)  # the past is negative
        visible = (columns < 0) | (columns == columns[position:, None])
        bias = attention_bias(visible[None], (-columns).clamp(min=0), rule, query)
        output = attention(query.transpose(0, 1)[None], keys[None], values[None], bias, rule)
        return output[0].transpose(0, 1)


def removal_effects(
    model: Descaled, cache: SlotCache, position: int, token: int, factor: float, chosen: int
) -> Tensor:
    """How far `chosen`'s mean-centred logit falls without each head: [layer, head].

    `token` stands at `position` and is descaled by `factor`; `cache` holds the text before it.
    """
    anatomy, n_heads = model.anatomy, max(model.anatomy.head_counts)
    if anatomy.head_counts != [n_heads] * len(anatomy.layers):
        raise InputError("--causal-steps needs a model with the same heads in every layer.")

    def add_rows(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden = torch.cat([args[0], args[0][:, :1].expand(-1, n_heads, -1)], 1)
        model.set_factors([factor] * hidden.shape[1])
        return hidden, *args[1:]

    def remove_heads(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs = anatomy.by_head(0, args[0]).clone()
        outputs[0, range(-n_heads, 0), range(n_heads)] = 0
        return outputs.flatten(-2), *args[1:]

    try:
        with (
            pre_hooks(anatomy.layers, add_rows),
            pre_hooks(list(anatomy.projections.values()), remove_heads),
            quick_matmul(anatomy.model, n_heads),
        ):
            hidden = forward(anatomy, [token], _Alternatives(cache, position))
    except (RuntimeError, IndexError) as error:  # its layers expect the rows that came in
        raise InputError(f"--causal-steps fails on this model: {cause_of(error)}.") from error
    chunks = logits_in_chunks(anatomy, hidden)
    centred = torch.cat([logits[:, chosen] - logits.mean(-1) for logits in chunks]).cpu()
    return (centred[0] - centred[1:]).view(-1, n_heads)
