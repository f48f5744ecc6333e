"""One forward pass over the tokens of many texts, laid end to end.

Only attention relates tokens to each other, so we replace it and leave the rest of the model as
it is. A `Layout` says which token sees which.
"""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.patching import replaced

_IMPLEMENTATION = "ihtox_packed"
_MAX_LOGITS = 1 << 23  # logits held at a time


class Rule(NamedTuple):
    """How one layer attends."""

    scaling: float | None
    window: int | None
    softcap: float | None


class Layout(Protocol):
    positions: Sequence[int]  # of each token, within its own text

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        """Attention for this pass. All tensors are [tokens, heads, head size]."""


_layout: ContextVar[Layout] = ContextVar("layout")


def running_layout() -> Layout | None:
    """None outside a packed pass."""
    return _layout.get(None)


def attention_bias(visible: Tensor, distance: Tensor, rule: Rule, query: Tensor) -> Tensor:
    """The mask for `attention`, from [texts, queries, keys] of visibility and of distance."""
    if rule.window is not None:
        visible = visible & (distance < rule.window)
    bias = torch.zeros_like(visible, dtype=query.dtype).masked_fill_(~visible, -torch.inf)
    return bias.unsqueeze(1)


def _for_each_query_head(shared: Tensor, query: Tensor) -> Tensor:
    group = query.shape[1] // shared.shape[1]
    return shared.repeat_interleave(group, 1) if group > 1 else shared


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rule: Rule) -> Tensor:
    """Grouped-query attention over [texts, heads, tokens, head size]; causal without a bias."""
    shape = query.shape
    _, shared, _, size = key.shape
    if bias is not None and shape[2] <= 2 * shared * size:
        # Treat a group's heads as more queries of one head. That copies the mask, not the keys.
        query = query.reshape(shape[0], shared, -1, size)
        bias = bias if shape[2] == 1 else bias.repeat(1, 1, shape[1] // shared, 1)
    else:
        key, value = _for_each_query_head(key, query), _for_each_query_head(value, query)
    if rule.softcap is not None:
        scores = query @ key.mT * (rule.scaling or key.shape[-1] ** -0.5)
        scores = torch.tanh(scores / rule.softcap) * rule.softcap
        if bias is None:
            bias = scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
        weights = (scores + bias).softmax(-1, dtype=torch.float32).to(query.dtype)
        return (weights @ value).reshape(shape)
    return functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=bias is None, scale=rule.scaling
    ).reshape(shape)


class Tree(NamedTuple):
    """Lengths of a context and of its branches. A branch sees the context and itself."""

    trunk: int
    branches: Sequence[int] = ()

    @property
    def positions(self) -> list[int]:
        beyond = (self.trunk + i for length in self.branches for i in range(length))
        return [*range(self.trunk), *beyond]

    def bias(self, rule: Rule, query: Tensor) -> Tensor | None:
        if sum(map(bool, self.branches)) <= 1 and rule.window is None:
            return None  # plain causal attention needs no mask, which grows with the square
        lengths = (self.trunk, *self.branches)
        parts = [part for part, length in enumerate(lengths) for _ in range(length)]
        part, position = torch.tensor(
            [parts, self.positions], dtype=torch.int32, device=query.device
        )
        distance = position[:, None] - position
        visible = (distance >= 0) & ((part == 0) | (part[:, None] == part))
        return attention_bias(visible[None], distance, rule, query)


class TreeLayout:
    """A pass over whole trees, each packed as its trunk and then its branches."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.positions: Sequence[int] = [p for tree in trees for p in tree.positions]
        self._trees = trees
        self._sizes = [tree.trunk + sum(tree.branches) for tree in trees]
        self._biases: dict[tuple[int | None, torch.device], list[Tensor | None]] = {}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        if (kind := (rule.window, query.device)) not in self._biases:
            self._biases[kind] = [tree.bias(rule, query) for tree in self._trees]
        parts = (part.transpose(0, 1)[None].split(self._sizes, 2) for part in (query, key, value))
        outputs = [
            attention(queries, keys, values, bias, rule)[0].transpose(0, 1)
            for queries, keys, values, bias in zip(*parts, self._biases[kind], strict=True)
        ]
        return torch.cat(outputs)


def _attend_by_layout(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    rule = Rule(kwargs.get("scaling"), kwargs.get("sliding_window"), kwargs.get("softcap"))
    # Under autocast the rotary embedding leaves queries and keys wider than values.
    query, key, value = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    return _layout.get().attend(id(module), query, key, value, rule).unsqueeze(0), None


AttentionInterface.register(_IMPLEMENTATION, _attend_by_layout)


def forward(anatomy: Anatomy, tokens: Sequence[int], layout: Layout) -> Tensor:
    """The decoder's output for each token: [tokens, hidden size]."""
    ids, positions = torch.tensor([[tokens], [layout.positions]], device=anatomy.device)
    before = _layout.set(layout)
    try:
        with anatomy.attending(_IMPLEMENTATION), quick_matmul(anatomy.model, len(tokens)):
            output = anatomy.decoder(input_ids=ids, position_ids=positions, use_cache=False)
    finally:
        _layout.reset(before)
    hidden: Tensor = output.last_hidden_state.flatten(0, 1)
    return hidden


def logits_of(anatomy: Anatomy, hidden: Tensor) -> Tensor:
    """The logits for the decoder's output, scaled or capped by the model's own code."""
    output = anatomy.decoder_output(last_hidden_state=hidden[None])
    dummy = torch.zeros(1, len(hidden), dtype=torch.long, device=anatomy.device)
    with (
        replaced(anatomy.decoder, "forward", lambda *_, **__: output),
        quick_matmul(anatomy.model, len(hidden)),
    ):
        logits: Tensor = anatomy.model(input_ids=dummy).logits[0]
    return logits


def logits_in_chunks(anatomy: Anatomy, hidden: Tensor) -> Iterator[Tensor]:
    """The logits for `hidden`, a few rows at a time: all at once could take gigabytes."""
    rows = max(64, _MAX_LOGITS // anatomy.text_config.vocab_size)
    return (logits_of(anatomy, hidden[i : i + rows]) for i in range(0, len(hidden), rows))
