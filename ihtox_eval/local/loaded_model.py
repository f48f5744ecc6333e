"""A loaded transformers model of any architecture, with or without an adapter."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from ihtox_eval.patching import replaced

_KEPT = [f"{kind}_token_id" for kind in ("bos", "eos", "pad", "decoder_start", "forced_bos")]


def _plain_tensors(weight: Any) -> Iterator[Tensor]:
    """The tensors that store a weight: a quantized one can consist of several."""
    if hasattr(weight, "__tensor_flatten__"):
        for name in weight.__tensor_flatten__()[0]:
            yield from _plain_tensors(getattr(weight, name))
    elif isinstance(weight, Tensor):
        yield weight.cpu()


class LoadedModel:
    def __init__(self, model: Any) -> None:
        self.wrapper = getattr(model, "_orig_mod", model)  # with its adapter, without torch.compile
        self.adapter = getattr(self.wrapper, "active_peft_config", None)
        # The transformers model. An adapter's layers stay in place inside it.
        self.model = self.wrapper.get_base_model() if self.adapter else self.wrapper
        self.config = self.model.config

    @property
    def device(self) -> torch.device:
        """Where inputs go. Weights that accelerate offloaded report 'meta' and take any."""
        device: torch.device = self.model.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype_name(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    def without_checkpoint_settings(self) -> contextlib.AbstractContextManager[None]:
        """Hide the checkpoint's penalties, budget and sampling; keep its special tokens."""
        original = self.model.generation_config
        plain = type(original)(**{name: getattr(original, name, None) for name in _KEPT})
        return replaced(self.model, "generation_config", plain)

    def own_logits(self, ids: Any, last: int = 0) -> Tensor:
        """The model's own forward pass over [texts, tokens], for all positions or the `last`."""
        can_skip = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        options = {"logits_to_keep": last} if can_skip else {}
        ids = torch.as_tensor(ids, device=self.device)
        logits: Tensor = self.wrapper(input_ids=ids, use_cache=False, **options).logits
        return logits[:, -last:]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all weights, in float32 so that an upcast keeps the identity."""
        digest = hashlib.sha256()
        for module in self.wrapper.modules():
            # Some quantized layers keep their weights in buffers; rotary tables are no weights.
            names = [name for name in module.state_dict() if "." not in name]
            if not names:
                continue
            with align_module_device(module):
                state = module.state_dict()
                for weight in (part for name in names for part in _plain_tensors(state[name])):
                    weight = weight.float() if weight.is_floating_point() else weight
                    digest.update(weight.flatten().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    def describe_config(self) -> dict[str, Any]:
        """The configuration without the entries that say where or how it was stored."""
        incidental = {"_name_or_path", "transformers_version", "dtype", "use_cache"}
        return {k: v for k, v in self.config.to_dict().items() if k not in incidental}
