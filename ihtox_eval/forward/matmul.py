"""Quick 16-bit matrix products on CPUs that have no 16-bit arithmetic.

There torch falls back to a kernel several times slower than float32's. It, too, sums in float32
and rounds once, so widening the operands changes nothing but the order of the sum.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MIN_ROWS = 5  # with fewer, widening the weights costs more than it saves
_CHUNK = 1 << 21  # weights widened at a time; an output layer can be gigabytes


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    wide = inputs.float()
    step = max(1, _CHUNK // weight.shape[1])
    parts = [
        functional.linear(
            wide, weight[i : i + step].float(), None if bias is None else bias[i : i + step].float()
        ).to(inputs.dtype)
        for i in range(0, len(weight), step)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class _WideLinear(torch.autograd.Function):
    """Keeps the 16-bit weight for the backward pass; autograd would keep the widened copy."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, context.saved_tensors[0].T, None), None, None


class _Widen(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and func in (functional.linear, torch.addmm):
            # GPT-2 stores its weights transposed and calls addmm.
            operands: Any = (
                (args[1], args[2].T, args[0]) if func is torch.addmm else (*args, None)[:3]
            )
            inputs, weight = operands[:2]
            plain = type(weight) in (Tensor, torch.nn.Parameter)  # not a quantized subclass
            if plain and inputs.dtype == weight.dtype and _is_slow(weight.device, weight.dtype):
                return _WideLinear.apply(*operands)  # type: ignore[no-untyped-call]
        return func(*args, **(kwargs or {}))


@functools.cache
def _is_slow(device: torch.device, dtype: torch.dtype) -> bool:
    names = {torch.bfloat16: "bf16", torch.float16: "fp16"}
    if device.type != "cpu" or dtype not in names:
        return False
    has_kernel = getattr(torch.ops.mkldnn, f"_is_mkldnn_{names[dtype]}_supported", None)
    return not (has_kernel and has_kernel())


def quick_matmul(model: Any, rows: int) -> contextlib.AbstractContextManager[Any]:
    """Widen `model`'s products over `rows` tokens, where that is quicker."""
    wanted = rows >= _MIN_ROWS and _is_slow(model.device, model.dtype)
    return _Widen() if wanted and not torch.is_autocast_enabled("cpu") else contextlib.nullcontext()
