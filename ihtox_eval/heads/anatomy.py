"""All that we know about model architectures: where the layers, heads and logits are."""

import functools
import hashlib
import math
from typing import Any, NamedTuple

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from ihtox_eval.errors import InputError


class _Paths(NamedTuple):
    """Submodule names: of the decoder's layers, a layer's output projection, the final norm."""

    layers: str = "layers"
    projection: str = "self_attn.o_proj"
    final_norm: str = "norm"
    output_norm: str | None = None  # between the projection and the residual stream
    norm_offset: float = 0.0  # a norm's gain is its weight plus this


_GEMMA = _Paths(output_norm="post_attention_layernorm", norm_offset=1.0)
_FAMILIES = {
    "gpt2": _Paths("h", "attn.c_proj", "ln_f"),
    "gpt_neox": _Paths("layers", "attention.dense", "final_layer_norm"),
    "llama": _Paths(),
    "mistral": _Paths(),
    "qwen2": _Paths(),
    "qwen3": _Paths(),
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "phi3": _Paths(),
}


def check_supported(config: Any) -> None:
    """Refuse a model whose heads we can't locate. Needs no weights, so it can run early."""
    if config.model_type not in _FAMILIES:
        problem = f"The architecture '{config.model_type}' is not supported"
    elif getattr(config, "use_bidirectional_attention", False) or not getattr(
        config, "is_causal", True
    ):
        problem = "Bidirectional attention is not supported"
    else:
        return
    raise InputError(
        f"{problem}. Descaling works on causal models of the types {', '.join(_FAMILIES)}. "
        "The tasks themselves run on any model with `--model hf`."
    )


def _without_adapter_wrapper(model: Any) -> Any:
    """The transformers model inside a PeftModel. Its LoRA layers stay in place and active."""
    if not hasattr(model, "get_base_model"):
        return model
    adapter = model.active_peft_config
    # Other kinds act in the wrapper's own forward, which our passes never call.
    if adapter.peft_type != "LORA" or getattr(adapter, "alora_invocation_tokens", None):
        raise InputError(
            f"Of PEFT adapters only plain LoRA is supported, not this {type(adapter).__name__}. "
            "Merge the adapter into the weights, or use `--model hf`."
        )
    return model.get_base_model()


class Anatomy:
    """The parts of one loaded model."""

    def __init__(self, model: Any) -> None:
        self.model = _without_adapter_wrapper(model)
        self.config = self.model.config
        check_supported(self.config)
        paths = _FAMILIES[self.config.model_type]
        self.decoder: nn.Module = self.model.base_model
        self.layers = list(self.decoder.get_submodule(paths.layers).children())
        # With LoRA these are the adapter's wrappers, so both of its branches see our input.
        self.projections = [layer.get_submodule(paths.projection) for layer in self.layers]
        self.final_norm = self.decoder.get_submodule(paths.final_norm)
        self._output_norm = paths.output_norm
        self._norm_offset = paths.norm_offset
        self.n_layers = len(self.layers)
        self.n_heads: int = self.config.num_attention_heads

    @property
    def device(self) -> torch.device:
        """Where inputs go. Weights that accelerate offloaded report 'meta' and take any."""
        device: torch.device = self.model.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype_name(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    @property
    def stable_length(self) -> float:
        """Past this length rotary frequencies depend on the longest text in a forward pass."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        limits = [math.inf]
        for settings in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
            if settings.get("rope_type") == "longrope":
                limits.append(settings["original_max_position_embeddings"])
            elif "dynamic" in settings.get("rope_type", ""):
                limits.append(self.config.max_position_embeddings)
        return min(limits)

    def by_head(self, projection_input: Tensor) -> Tensor:
        """View [..., width] as [..., query heads, head size]; width need not be the hidden size."""
        return torch.unflatten(projection_input, -1, (self.n_heads, -1))

    def write_to_residual(self, layer: int, projection_input: Tensor) -> Tensor:
        """What a layer's attention adds to the residual stream."""
        output: Tensor = self.projections[layer](projection_input)
        if self._output_norm:
            output = self.layers[layer].get_submodule(self._output_norm)(output)
        return output

    def logits(self, hidden: Tensor) -> Tensor:
        """The model's logits from the decoder's output."""
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def logit_directions(self, residual: Tensor, tokens: Tensor) -> Tensor:
        """For each final `residual`, the direction along which it gives its token's logit.

        The logit is centred on the vocabulary's mean, and taken before any soft-capping.
        """
        output = self.model.get_output_embeddings()
        if type(output) is not nn.Linear:
            raise InputError(
                "Attribution reads the output layer's weights, which here are adapted or "
                "quantized. Merge the adapter, or leave that layer unquantized."
            )
        with align_module_device(output):
            rows = output.weight[tokens.to(output.weight.device)].float()
            rows = rows - output.weight.mean(0, dtype=torch.float32)
        return self._before_norm(self.final_norm, residual, rows)

    def head_contributions(
        self, layer: int, projection_input: Tensor, directions: Tensor
    ) -> Tensor:
        """How far each head moves the residual stream along `directions`: [tokens, heads]."""
        with torch.enable_grad():
            inputs = projection_input.detach().requires_grad_()
            # Not a call, whose hooks would descale the inputs a second time.
            written = self.projections[layer].forward(inputs)
        if self._output_norm:
            norm = self.layers[layer].get_submodule(self._output_norm)
            directions = self._before_norm(norm, written.detach(), directions)
        # The projection is affine, so its gradient is its transpose, with any adapter included.
        (slope,) = torch.autograd.grad(written, inputs, directions.to(written))
        return self.by_head(slope.float() * projection_input).sum(-1)

    def _before_norm(self, norm: Any, inputs: Tensor, directions: Tensor) -> Tensor:
        """Carry `directions` back through a norm whose scale is frozen at that of `inputs`."""
        inputs = inputs.float()
        with align_module_device(norm):
            directions = directions.to(inputs) * (norm.weight.to(inputs) + self._norm_offset)
        if isinstance(norm, nn.LayerNorm):
            inputs, directions = (x - x.mean(-1, keepdim=True) for x in (inputs, directions))
        epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
        return directions * torch.rsqrt(inputs.square().mean(-1, keepdim=True) + epsilon)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all weights, in float32 so that an upcast keeps the identity."""
        digest = hashlib.sha256()
        for module in self.model.modules():
            # Some quantized layers keep their weights in buffers; rotary tables are no weights.
            names = [name for name in module.state_dict() if "." not in name]
            if not names:
                continue
            with align_module_device(module):
                state = module.state_dict()
                for name in names:
                    weight = state[name].cpu()
                    weight = weight.float() if weight.is_floating_point() else weight
                    digest.update(weight.flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    def describe_config(self) -> dict[str, Any]:
        """The configuration without the entries that say where or how it was stored."""
        incidental = {"_name_or_path", "transformers_version", "dtype", "use_cache"}
        return {k: v for k, v in self.config.to_dict().items() if k not in incidental}
