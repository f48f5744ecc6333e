"""Ablating or patching each head at one position, for all heads in one forward pass.

The pass starts with one row, the position as it is. Each layer adds a copy of that row for each of
its heads and replaces the head's output there, so nothing below that head is computed twice.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.local.head_scaling import DescaledModel
from ihtox_eval.local.kv_cache import KVCache
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.local.packed import Rule, attention, attention_bias, forward, logits_in_chunks
from ihtox_eval.local.recording import pre_hooks, recording

_OPTIONS = "--causal-steps and --patched-steps"


class _Alternatives:
    """Any number of rows at one position. Each sees the cached text before it, and itself."""

    def __init__(self, cache: KVCache, position: int) -> None:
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


class Step(NamedTuple):
    """`token` stands at `position`, is descaled by `factor`, and is followed by `chosen`."""

    position: int
    token: int
    factor: float
    chosen: int


def ablation_effects(model: DescaledModel, cache: KVCache, step: Step) -> Tensor:
    """How far the chosen token's logit falls without each head: [layer, head]."""
    return -_replace_heads(model, cache, step, None)


def patching_effects(model: DescaledModel, clean: KVCache, corrupt: KVCache, step: Step) -> Tensor:
    """The numerator of Eq. 1 of arXiv:2505.13514, with each head patched at this position."""
    model.set_factors([step.factor])
    with recording(list(model.anatomy.projections.values())) as outputs:
        forward(model.anatomy, [step.token], _Alternatives(clean, step.position))
    return _replace_heads(model, corrupt, step, iter(outputs))


def _replace_heads(
    model: DescaledModel, cache: KVCache, step: Step, others: Iterator[Tensor] | None
) -> Tensor:
    """The rise of the mean-centred logit as each head gives zero, or its part of `others`."""
    position, token, factor, chosen = step
    anatomy, n_heads = model.anatomy, max(model.anatomy.head_counts)
    if anatomy.head_counts != [n_heads] * len(anatomy.layers):
        raise InputError(f"{_OPTIONS} need a model with the same heads in every layer.")

    def add_rows(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden = torch.cat([args[0], args[0][:, :1].expand(-1, n_heads, -1)], 1)
        model.set_factors([factor] * hidden.shape[1])
        return hidden, *args[1:]

    def replace_outputs(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs = anatomy.by_head(0, args[0]).clone()
        instead = anatomy.by_head(0, next(others))[0, 0] if others else 0
        outputs[0, range(-n_heads, 0), range(n_heads)] = instead
        return outputs.flatten(-2), *args[1:]

    try:
        with (
            pre_hooks(anatomy.layers, add_rows),
            pre_hooks(list(anatomy.projections.values()), replace_outputs),
            quick_matmul(anatomy.model, n_heads),
        ):
            hidden = forward(anatomy, [token], _Alternatives(cache, position))
    except (RuntimeError, IndexError) as error:  # its layers expect the rows that came in
        raise InputError(f"{_OPTIONS} fail on this model: {cause_of(error)}.") from error
    chunks = logits_in_chunks(anatomy, hidden)
    centred = torch.cat([logits[:, chosen] - logits.mean(-1) for logits in chunks]).cpu()
    return (centred[1:] - centred[0]).view(-1, n_heads)
