"""A second copy of a model's weights, laid out for the few rows of a decoding step.

With few rows, a CPU spends most of a matrix product on rearranging the weights. Here oneDNN does
that once, and layers that read the same input, such as queries, keys and values, become one.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ihtox_eval.errors import InputError
from ihtox_eval.local.anatomy import Anatomy, has_matrix
from ihtox_eval.local.fused_llama import Rotation, fused_forward
from ihtox_eval.local.matmul import FEW_ROWS, is_native, linear
from ihtox_eval.local.recording import pre_hooks
from ihtox_eval.patching import added, replaced

_LIMIT = "IHTOX_PACKED_GB"
_USUAL_ROWS = 16
_product: Any = getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)
_split: Any = torch.split_with_sizes_copy


class _Fused:
    """Layers with one input. The first to be called computes the outputs of all."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self._layers, self._dtype = layers, dtype
        self._widths = [layer.out_features for layer in layers]
        weight = torch.cat([layer.weight for layer in layers]).to(dtype)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self._bias = torch.cat(biases).to(dtype) if biases else None
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def product(self, inputs: Tensor) -> Tensor:
        """All outputs, side by side."""
        dtype = inputs.dtype
        wide = inputs if dtype == self._dtype else inputs.to(self._dtype)
        product: Tensor = _product(wide, self._weight, self._bias, "none", [], "")
        return product if wide is inputs else product.to(dtype)

    def output(self, place: int, inputs: Tensor) -> Tensor:
        if inputs is self._input and place in self._outputs:
            output = self._outputs.pop(place)
            self._input = inputs if self._outputs else None
            return output
        layer = self._layers[place]
        rows = inputs.numel() // layer.in_features
        if place or not rows or (rows > FEW_ROWS and inputs.dtype == torch.float32):
            return linear(inputs, layer.weight, layer.bias)
        product = self.product(inputs)
        if len(self._widths) == 1:
            return product
        # Copies, since a model may view its layer's output in any shape.
        self._input, self._outputs = inputs, dict(enumerate(_split(product, self._widths, -1)))
        return self._outputs.pop(0)


def _is_plain(module: nn.Module, dtype: torch.dtype) -> bool:
    """Not quantized, offloaded, or wrapped by anything that we would skip."""
    return (
        type(module) is nn.Linear
        and type(module.weight) is nn.Parameter
        and (module.weight.device.type, module.weight.dtype) == ("cpu", dtype)
        and "forward" not in vars(module)
    )


def _siblings(anatomy: Anatomy) -> list[list[nn.Linear]]:
    """The linear layers that a trial pass calls, grouped by the tensor that they get."""
    inputs: dict[nn.Linear, Tensor] = {}  # kept alive, so that no two share an id

    def note(layer: Any, args: tuple[Tensor, ...]) -> None:
        if args:
            inputs.setdefault(layer, args[0])

    with pre_hooks([m for m in anatomy.model.modules() if _is_plain(m, anatomy.model.dtype)], note):
        anatomy.own_logits([anatomy.sample_tokens(1)])
    groups: dict[tuple[int, bool], list[nn.Linear]] = {}
    for layer, tensor in inputs.items():
        groups.setdefault((id(tensor), layer.bias is None), []).append(layer)
    return list(groups.values())


def _memory_limit() -> float:
    """The limit in bytes. If it depended on free memory, 16-bit results would vary between runs."""
    try:
        return float(os.environ.get(_LIMIT) or 2) * 2**30
    except ValueError:
        raise InputError(f"{_LIMIT} must be a number, not {os.environ[_LIMIT]!r}.") from None


def layers_to_prepack(anatomy: Anatomy) -> list[list[nn.Linear]]:
    """As many groups as the limit has room for. Call this without hooks in place."""
    room, chosen = _memory_limit(), []
    if anatomy.device.type != "cpu" or not _product or anatomy.model.dtype.itemsize > 4:
        return []
    for group in _siblings(anatomy):
        size = sum(layer.weight.numel() for layer in group) * _dtype(anatomy).itemsize
        if size <= room:
            room -= size
            chosen.append(group)
    return chosen


def _dtype(anatomy: Anatomy) -> torch.dtype:
    own: torch.dtype = anatomy.model.dtype
    return own if is_native(own) else torch.float32


@contextlib.contextmanager
def prepacked_weights(anatomy: Anatomy, groups: Sequence[Sequence[nn.Linear]]) -> Iterator[None]:
    """While this is open, these layers use the copy. It is dropped after, so never goes stale."""
    with contextlib.ExitStack() as stack:
        groups = [g for g in groups if all(_is_plain(layer, anatomy.model.dtype) for layer in g)]
        packed = {tuple(group): _Fused(group, _dtype(anatomy)) for group in groups}
        products, rotate = {group: fused.product for group, fused in packed.items()}, Rotation()
        for block in anatomy.layers:
            if fused_block := fused_forward(block, products, rotate):
                stack.enter_context(replaced(block, "forward", fused_block))
        for group, fused in packed.items():
            for place, layer in enumerate(group):
                output = functools.partial(fused.output, place)
                stack.enter_context(replaced(layer, "forward", output))
        # `quick_matmul` slows all other operations, so turn it off if no product still needs it.
        unpacked = set(anatomy.model.modules()).difference(*groups)
        if all(isinstance(m, nn.Embedding) or not has_matrix(m, recurse=False) for m in unpacked):
            stack.enter_context(added(anatomy.model, "ihtox_is_packed", True))
        yield
