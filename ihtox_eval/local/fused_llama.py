"""Llama's decoder layer, fused into a third of the operations, for decoding on a CPU.

With few rows, torch spends about as long on starting a layer's small operations as on its matrix
products. Every other kind of layer, and any that is wrapped or hooked, runs its own code.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN

from ihtox_eval.local.matmul import FEW_ROWS
from ihtox_eval.local.packed import Rule, running_layout

Product = Callable[[Tensor], Tensor]

# transformers generates the code of all three from Llama's.
_KINDS = {
    "transformers.models.llama.modeling_llama.LlamaDecoderLayer",
    "transformers.models.mistral.modeling_mistral.MistralDecoderLayer",
    "transformers.models.qwen2.modeling_qwen2.Qwen2DecoderLayer",
}


def _norm(module: Any) -> Product:
    size, dtype = len(module.weight), module.weight.dtype
    if dtype != torch.float32:  # 16 bits keep the model's own roundings
        return lambda x: module.forward(x)
    floor, gain = torch.tensor(size * module.variance_epsilon).sqrt(), module.weight * size**0.5
    length = functools.partial(torch.linalg.vector_norm, dim=-1, keepdim=True)
    return lambda x: x.div(length(x).hypot_(floor)).mul_(gain)


class Rotation:
    """The rotary embedding of a pass, which all its layers share."""

    _cos: Tensor | None = None

    def __call__(self, heads: Tensor, cos: Tensor, sin: Tensor) -> None:
        """In place, on [tokens, heads, head size]."""
        half = cos.shape[-1] // 2
        if cos is not self._cos:
            signed = torch.cat([-sin[..., :half], sin[..., half:]], -1)
            self._cos, self._factors = cos, (cos[0, :, None], signed[0, :, None])
        rotated = heads.roll(half, -1).mul_(self._factors[1])
        heads.mul_(self._factors[0]).add_(rotated)


def _is_untouched(layer: Any) -> bool:
    """Hooks on the output projection are ours, and a fused layer still calls them."""
    kind = type(layer)
    return (
        f"{kind.__module__}.{kind.__name__}" in _KINDS
        and type(layer.mlp.act_fn) in (nn.SiLU, type(ACT2FN["silu"]))
        and not any(
            "forward" in vars(part)
            or not type(part).__module__.startswith(("transformers.", "torch.nn."))
            or (part._forward_hooks or part._forward_pre_hooks)
            for part in layer.modules()
            if part is not layer.self_attn.o_proj
        )
    )


def fused_forward(
    layer: Any, products: Mapping[tuple[Any, ...], Product], rotate: Rotation
) -> Callable[..., Tensor] | None:
    """A replacement for `layer.forward`, if it can be fused. `products` are by linear layers."""
    if not _is_untouched(layer):
        return None
    attention, mlp, own = layer.self_attn, layer.mlp, layer.forward
    qkv = attention.q_proj, attention.k_proj, attention.v_proj
    groups = qkv, (mlp.gate_proj, mlp.up_proj), (mlp.down_proj,)
    if not all(group in products for group in groups):
        return None
    project_qkv, gate_up, down = (products[group] for group in groups)
    attention_norm, mlp_norm = _norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)
    size, o_proj = attention.head_dim, attention.o_proj
    counts = [part.out_features // size for part in qkv]
    # Qwen2 has a window for each layer, Mistral one for all, and Llama ignores any.
    has_one = type(layer).__name__ == "MistralDecoderLayer"
    window = getattr(attention.config if has_one else attention, "sliding_window", None)
    rule = Rule(attention.scaling, window, None)

    def forward(hidden: Tensor, *args: Any, **options: Any) -> Tensor:
        tokens, layout = hidden.shape[1], running_layout()
        if layout is None or tokens > FEW_ROWS:
            return own(hidden, *args, **options)  # type: ignore[no-any-return]
        heads = project_qkv(attention_norm(hidden)).view(tokens, -1, size)
        rotate(heads.narrow(1, 0, counts[0] + counts[1]), *options["position_embeddings"])
        query, key, value = heads.split_with_sizes(counts, 1)
        mixed = layout.attend(id(attention), query, key, value, rule)
        hidden = hidden + o_proj(mixed.reshape(1, tokens, -1))
        gate, up = gate_up(mlp_norm(hidden)).chunk(2, -1)
        output: Tensor = hidden.add_(down(functional.silu(gate).mul_(up)))
        return output

    return forward
