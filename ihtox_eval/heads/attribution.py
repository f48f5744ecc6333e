"""Direct attribution: what each head adds to a logit without passing through a later layer.

Inside the layers, every weight matrix but the output projection gets a detached input. What is
left for the gradient is the direct path, with whatever norms and multipliers the model has on it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ihtox_eval.errors import InputError
from ihtox_eval.local.anatomy import Anatomy, has_matrix
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.local.recording import pre_hooks


@contextlib.contextmanager
def without_weight_gradients(model: nn.Module) -> Iterator[None]:
    """Gradients are off until asked for, and then autograd keeps no layer's input for a weight."""
    with contextlib.ExitStack() as stack:
        for parameter in filter(lambda p: p.requires_grad, model.parameters()):
            stack.callback(parameter.requires_grad_)
            parameter.requires_grad_(False)
        with torch.inference_mode(False), torch.no_grad():
            yield


def head_gradients(anatomy: Anatomy, total: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """The gradient of `total` at each projection's input, as [token, head, head size]."""
    try:
        with quick_matmul(anatomy.model, inputs[0].shape[-2]):
            found = torch.autograd.grad(total, inputs)
    except RuntimeError as error:
        raise InputError(
            "Scoring heads takes gradients, which this model's kernels do not give. Run "
            "`ihtox heads` on its unquantized weights, and pass that file as `heads`."
        ) from error
    pairs = zip(anatomy.projections, found, strict=True)
    return [anatomy.by_head(layer, gradient.flatten(0, 1)).float() for layer, gradient in pairs]


def _freeze_scale(norm: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    """A norm's output, with the gradient that it would have if its divisor were a constant."""
    if not (args and args[0].requires_grad):
        return None
    # Probe the norm with three inputs, to find its bias, gain and whether it subtracts a mean.
    signs = 1 - 2 * (torch.arange(args[0].shape[-1], device=output.device) % 2)
    probes = 128 * torch.stack([0 * signs, signs * signs, signs])
    bias, level, gain = norm.forward(probes[None].to(args[0]))[0].float()
    inputs = args[0].float()
    if torch.allclose(level, bias, atol=1e-3):
        inputs = inputs - inputs.mean(-1, keepdim=True)
    linear = inputs * (gain - bias) * signs
    scale = ((output - bias) * linear).sum(-1, keepdim=True) / linear.square().sum(-1, keepdim=True)
    linear = linear * scale.detach().nan_to_num()
    frozen: Tensor = output.detach() + (linear - linear.detach()).to(output.dtype)
    return frozen


@contextlib.contextmanager
def direct_paths(anatomy: Anatomy, freeze_norms: bool) -> Iterator[Callable[[Tensor], Tensor]]:
    """Around one pass. Gives a function from a sum of logits to its parts: [layer, head, token].

    With `freeze_norms` the parts of all components add up to the logit. Without, a part is the
    logit's slope as the head is scaled.
    """
    outputs: list[Tensor] = []

    def start_path(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs.append(args[0].detach().requires_grad_())
        return outputs[-1], *args[1:]

    def cut_path(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(arg.detach() if isinstance(arg, Tensor) else arg for arg in args)

    def attribute(total: Tensor) -> Tensor:
        pairs = zip(head_gradients(anatomy, total, outputs), outputs, strict=True)
        return anatomy.grid([(s * x.detach().reshape(s.shape)).sum(-1).T for s, x in pairs])

    projections = list(anatomy.projections.values())
    on_path = {part for projection in projections for part in projection.modules()}
    others = {part for layer in anatomy.layers for part in layer.modules()} - on_path
    with contextlib.ExitStack() as stack:
        stack.enter_context(pre_hooks(projections, start_path))
        stack.enter_context(pre_hooks([m for m in others if has_matrix(m, False)], cut_path))
        for module in anatomy.model.modules() if freeze_norms else ():
            if type(module).__name__.endswith("Norm"):
                stack.enter_context(module.register_forward_hook(_freeze_scale))
        stack.enter_context(torch.enable_grad())
        yield attribute
