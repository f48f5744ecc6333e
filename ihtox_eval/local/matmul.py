"""Quicker matrix products on CPUs for which torch picks a slow kernel.

Each kernel here sums in float32 and rounds once, as torch's own does: only the order of the sum
changes.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_Kernel = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_MIN_ROWS = 4  # with fewer, reading the weights takes all the time
FEW_ROWS = 128  # up to here MKL spends much of a product on rearranging the weights
_CHUNK = 1 << 21  # weights widened at a time; an output layer can be gigabytes


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch's float32 default, MKL, is slower with few rows, and on AMD's CPUs with AVX-512."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product


def _widened(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Without 16-bit arithmetic, torch's fallback is several times slower than float32."""
    wide = inputs.float()
    step = max(1, _CHUNK // weight.shape[1])
    parts = [
        functional.linear(
            wide, weight[i : i + step].float(), None if bias is None else bias[i : i + step].float()
        ).to(inputs.dtype)
        for i in range(0, len(weight), step)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


@functools.cache
def _kernel(device: torch.device, dtype: torch.dtype, few_rows: bool = False) -> _Kernel | None:
    """A quicker kernel than torch's own, if we know one."""
    if device.type != "cpu":
        return None
    wide_vectors = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if dtype == torch.float32:
        is_quicker = wide_vectors or (
            few_rows and torch.backends.cpu.get_cpu_capability() == "AVX2"
        )
        return _onednn if is_quicker and hasattr(torch.ops.mkldnn, "_linear_pointwise") else None
    if dtype == torch.bfloat16 and wide_vectors:
        # oneDNN claims bfloat16 on every CPU with AVX-512, and emulates it on the older ones.
        return None if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else _widened
    if name := {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype):
        is_native = getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", None)
        return None if is_native and is_native() else _widened
    return None


def is_native(dtype: torch.dtype) -> bool:
    """Whether this CPU has arithmetic of that type."""
    return _kernel(torch.device("cpu"), dtype) is not _widened


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """One product by the quickest kernel."""
    rows = inputs.numel() // weight.shape[1]
    kernel = _kernel(weight.device, weight.dtype, rows <= FEW_ROWS) if rows >= _MIN_ROWS else None
    return (kernel or functional.linear)(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    """A gradient for the inputs alone, which keeps no widened copy of the weight."""

    @staticmethod
    def forward(
        context: Any, kernel: _Kernel, inputs: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        context.kernel = kernel
        context.save_for_backward(weight)
        return kernel(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None, None]:
        return None, context.kernel(gradient, context.saved_tensors[0].T, None), None, None


class _Rerouted(TorchFunctionMode):
    def __init__(self, few_rows: bool) -> None:
        self._few_rows = few_rows

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and (func is functional.linear or func is torch.addmm):
            # GPT-2 stores its weights transposed and calls addmm.
            operands: Any = (
                (args[1], args[2].T, args[0]) if func is torch.addmm else (*args, None)[:3]
            )
            inputs, weight = operands[:2]
            plain = type(weight) in (Tensor, torch.nn.Parameter)  # not a quantized subclass
            kernel = _kernel(weight.device, weight.dtype, self._few_rows)
            if kernel and plain and inputs.dtype == weight.dtype and inputs.numel():
                if inputs.requires_grad:
                    return _Linear.apply(kernel, *operands)  # type: ignore[no-untyped-call]
                return kernel(*operands)
        return func(*args, **(kwargs or {}))


def quick_matmul(model: Any, rows: int) -> contextlib.AbstractContextManager[Any]:
    """While this is open, products over `rows` tokens use our kernels, if those are quicker."""
    wanted = rows >= _MIN_ROWS and "ihtox_is_packed" not in vars(model)
    wanted = wanted and _kernel(model.device, model.dtype, rows <= FEW_ROWS) is not None
    if wanted and not torch.is_autocast_enabled("cpu"):
        return _Rerouted(rows <= FEW_ROWS)
    return contextlib.nullcontext()
