"""Hooks that record a forward pass: the inputs of modules, and attention weights."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SOFTMAX = (functional.softmax, torch.softmax, Tensor.softmax)


@contextlib.contextmanager
def pre_hooks(modules: Sequence[nn.Module], hook: Callable[..., Any]) -> Iterator[None]:
    """Call `hook(module, args)` before each call of `modules`. It may return other arguments."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(hook))
        yield


@contextlib.contextmanager
def recording(modules: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """The first argument of each call of `modules`, in order."""
    inputs: list[Tensor] = []
    with pre_hooks(modules, lambda _, args: inputs.append(args[0])):
        yield inputs


class AttentionWatcher(TorchFunctionMode):
    """Calls `see` with the weights [heads, queries, keys] of each causal attention over one text.

    It recognizes them as a lower-triangular softmax, so it works with any model's code. `see` may
    edit them in place. Keys beyond the text's `length`, such as attention sinks, are left out.
    """

    def __init__(self, length: int, see: Callable[[Tensor], None]) -> None:
        self._length, self._see = length, see

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and len(args) >= 3:
            # The fused kernel forms no weights, but gives them when the values are the identity.
            query, key, value, *rest = args
            identity = torch.eye(value.shape[-2]).to(value).expand(*value.shape[:-1], -1)
            weights = self._show(func(query, key, identity, *rest, **kwargs))
            return weights @ value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
        result = func(*args, **kwargs)
        return self._show(result) if func in _SOFTMAX else result

    def _show(self, weights: Tensor) -> Tensor:
        if weights.ndim > 2 and weights.shape[-1] >= weights.shape[-2] == self._length:
            weights = weights.contiguous()
            square = weights.flatten(0, -3)[..., : self._length]
            if not square.triu(1).any():
                self._see(square)
        return weights
