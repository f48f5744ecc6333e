"""A KV cache with one slot for each text, and the layout of a pass that extends those texts.

A slot has no length of its own. A pass says where each span starts, and whatever lay beyond is
overwritten or masked, so rolling back costs nothing, also past a sliding window.
"""

import contextlib
import math
import mmap
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ihtox_eval.local.packed import Rule, attention, attention_bias

_LEAST_ROOM = 256  # positions
_KEYS_PER_CALL = 512  # masked keys that cost as much as another call of attention


class Span(NamedTuple):
    """The positions start..stop of the text in `slot`."""

    slot: int
    start: int
    stop: int


def _zeros(like: Tensor, *shape: int) -> Tensor:
    """Zeros like `like`. On a CPU, their pages take memory only once they are written to."""
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.element_size(), access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class KVCache:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._layers: dict[int, Tensor] = {}  # [key or value, slot, head, position, head size]
        self._held = [0] * slots  # positions that may still be read
        self._written = [0] * slots  # positions that take memory

    def hold(self, spans: Sequence[Span]) -> None:
        """Note where a pass is about to write."""
        for slot, _, stop in spans:
            self._held[slot] = max(self._held[slot], stop)
            self._written[slot] = max(self._written[slot], stop)

    def reserve(self, layer: int, like: Tensor, length: int) -> Tensor:
        """The layer's storage, with room for `length` positions of keys such as `like`."""
        room = length + max(length // 2, min(length, _LEAST_ROOM), 1)
        if layer not in self._layers:
            self._layers[layer] = _zeros(like, 2, self.slots, like.shape[1], room, like.shape[2])
        elif length > self._layers[layer].shape[3]:
            self._move(layer, room)
        return self._layers[layer]

    def _move(self, layer: int, room: int) -> None:
        old = self._layers[layer]
        new = self._layers[layer] = _zeros(old, *old.shape[:3], room, old.shape[4])
        for slot, held in enumerate(self._held):
            length = min(held, old.shape[3])
            new[:, slot, :, :length] = old[:, slot, :, :length]

    def copy(self, source: int, target: int, length: int) -> None:
        """Leave in `target` the first `length` positions of `source`, and nothing else."""
        if source != target:
            for store in self._layers.values():
                store[:, target, :, :length] = store[:, source, :, :length]
        self._held[target] = 0
        self.hold([Span(target, 0, length)])
        if sum(self._written) > 2 * sum(self._held) + 4 * _LEAST_ROOM * self.slots:
            for layer in self._layers:
                self._move(layer, max(self._held) + _LEAST_ROOM)
            self._written = list(self._held)


def _blocks(spans: Sequence[Span]) -> list[list[Span]]:
    """Groups neighbouring slots into one attention call, if their lengths are similar enough."""
    blocks, longest = [[spans[0]]], spans[0].stop
    for span in spans[1:]:
        last, size = blocks[-1][-1], span.stop - span.start
        masked = max((span.stop - longest) * len(blocks[-1]), longest - span.stop)
        fits = span.slot == last.slot + 1 and size == last.stop - last.start
        if fits and masked * size <= _KEYS_PER_CALL:
            blocks[-1].append(span)
            longest = max(longest, span.stop)
        else:
            blocks.append([span])
            longest = span.stop
    return blocks


class CacheLayout:
    """A pass over `spans`, which are in the order of their slots."""

    def __init__(self, cache: KVCache, spans: Sequence[Span]) -> None:
        self.positions: Sequence[int] = [p for span in spans for p in range(span.start, span.stop)]
        self._cache = cache
        self._length = max(span.stop for span in spans)
        self._slots = [span.slot for span in spans for _ in range(span.start, span.stop)]
        self._blocks = _blocks(spans)
        cache.hold(spans)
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
