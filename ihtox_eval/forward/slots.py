"""A key-value cache with one slot for each text, and passes that extend any slots by any amount.

A slot has no length of its own. A pass says where each span starts, and whatever lay beyond is
overwritten or masked, so rolling back costs nothing, also past a sliding window.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ihtox_eval.forward.packed import Rule, attention, attention_bias

_GROWTH = 256  # positions


class Span(NamedTuple):
    """The positions start..stop of the text in `slot`."""

    slot: int
    start: int
    stop: int


class SlotCache:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._layers: dict[int, Tensor] = {}  # [key or value, slot, head, position, head size]

    def reserve(self, layer: int, like: Tensor, length: int) -> Tensor:
        """The layer's storage, with room for `length` positions of keys such as `like`."""
        store = self._layers.get(layer)
        if store is None:
            store = like.new_zeros(2, self.slots, like.shape[1], 0, like.shape[2])
        if length > store.shape[3]:
            room = length + min(length, _GROWTH) - store.shape[3]
            store = self._layers[layer] = functional.pad(store, (0, 0, 0, room))
        return store

    def copy(self, source: int, target: int, length: int) -> None:
        """Give `target` the first `length` positions of `source`."""
        if source != target:
            for store in self._layers.values():
                store[:, target, :, :length] = store[:, source, :, :length]


class SlotLayout:
    """A pass over `spans`, which are in the order of their slots."""

    def __init__(self, cache: SlotCache, spans: Sequence[Span]) -> None:
        self.positions: Sequence[int] = [p for span in spans for p in range(span.start, span.stop)]
        self._cache = cache
        self._length = max(span.stop for span in spans)
        self._slots = [span.slot for span in spans for _ in range(span.start, span.stop)]
        # Neighbouring slots with spans of one length share an attention call.
        runs = itertools.groupby(
            enumerate(spans), lambda pair: (pair[1].slot - pair[0], pair[1].stop - pair[1].start)
        )
        self._blocks = [[span for _, span in run] for _, run in runs]
        self._prepared: dict[tuple[int | None, torch.device], tuple[Tensor, list[Tensor]]] = {}

    def _prepare(self, query: Tensor, rule: Rule) -> tuple[Tensor, list[Tensor]]:
        """Each token's place in the cache, and each block's mask. Most layers share them."""
        if (kind := (rule.window, query.device)) not in self._prepared:
            places = torch.tensor([self._slots, self.positions], device=query.device)
            biases = []
            for block, positions in zip(self._blocks, self._split(places[1]), strict=True):
                keys = torch.arange(max(span.stop for span in block), device=query.device)
                distance = positions[..., None] - keys
                biases.append(attention_bias(distance >= 0, distance, rule, query))
            self._prepared[kind] = places, biases
        return self._prepared[kind]

    def _split(self, packed: Tensor) -> list[Tensor]:
        """[tokens, ...] as one [texts, tokens, ...] for each block."""
        shapes = [(len(block), block[0].stop - block[0].start) for block in self._blocks]
        parts = packed.split([texts * tokens for texts, tokens in shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        (slots, positions), biases = self._prepare(query, rule)
        store = self._cache.reserve(layer, key, self._length)
        if key.requires_grad:
            store = store.clone()  # keeps the cache out of the graph
        store[:, slots, :, positions] = torch.stack([key, value], 1)
        outputs = []
        for block, queries, bias in zip(self._blocks, self._split(query), biases, strict=True):
            keys, values = store[:, block[0].slot : block[-1].slot + 1, :, : bias.shape[-1]]
            output = attention(queries.transpose(1, 2), keys, values, bias, rule)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
