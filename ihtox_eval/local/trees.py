"""Passes without a cache, in which several continuations share one copy of their context."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ihtox_eval.local.packed import Rule, attention, attention_bias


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
