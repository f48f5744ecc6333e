"""Locating a model's attention heads by one trial pass, so that no architecture needs its own code.

The pass marks each head's attention with NaN at positions that encode the head's number in binary.
The first weights that the marks reach are the output projection, and there they show whether each
head has a slice of the input to itself.
"""

import contextlib
import functools
import math
import random
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.local.loaded_model import LoadedModel
from ihtox_eval.local.recording import AttentionWatcher, pre_hooks
from ihtox_eval.patching import replaced

_TRIAL_TOKENS = 9  # enough bits for 511 heads
_LAYER = re.compile(r"(.*?)\.(\d+)(\.|$)")  # the first number in a module's name


def has_matrix(module: nn.Module, recurse: bool = True) -> bool:
    """Whether a module has weights that mix its input's features, unlike a norm or dropout."""
    return any(w.ndim > 1 for w in (*module.parameters(recurse), *module.buffers(recurse)))


class _Marks:
    """The hooks of the trial pass."""

    def __init__(self) -> None:
        self.heads: dict[nn.Module, int] = {}  # each projection, in the order of the pass
        self.pending: Tensor | None = None  # [head, position]: marks not yet seen at a projection

    def mark(self, weights: Tensor) -> None:
        if self.pending is not None:
            raise InputError("a layer combines several attentions before its output projection")
        numbers = torch.arange(1, len(weights) + 1, device=weights.device)[:, None]
        self.pending = (numbers >> torch.arange(_TRIAL_TOKENS, device=weights.device)) % 2 == 1
        weights[self.pending] = torch.nan

    def meet(self, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        inputs = args[0] if args else None
        if self.pending is None or not (isinstance(inputs, Tensor) and inputs.isnan().any()):
            return None
        slices = self.pending.T.repeat_interleave(inputs.shape[-1] // len(self.pending), 1)
        if not torch.equal(inputs.isnan(), slices[None].to(inputs.device)):
            raise InputError(
                "its heads are mixed, regrouped or normalized together before the output "
                "projection, so no slice of that projection's input belongs to one head"
            )
        if module in self.heads:
            raise InputError("it runs the same heads several times in one pass")
        self.heads[module], self.pending = len(self.pending), None
        return inputs.nan_to_num(), *args[1:]


class Anatomy(LoadedModel):
    """A model with its heads located. Raises an InputError with the cause where they can't be."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        names = {module: name for name, module in self.model.named_modules()}
        configs = (getattr(module, "config", None) for module in names)
        self._configs = list(
            {id(c): c for c in configs if isinstance(c, PreTrainedConfig)}.values()
        )
        self.decoder: Any = None  # the part below the output layer, if it is a model of its own
        self.decoder_output: Any = None  # the class of what it returns
        try:
            self.text_config = self.config.get_text_config(decoder=True)
            heads = self._observe(list(names))
        except Exception as error:  # a model's own code can raise anything
            cause = error if isinstance(error, InputError) else f"a trial failed: {cause_of(error)}"
            raise InputError(
                f"The heads of this {self.config.model_type} model cannot be descaled: {cause}. "
                "The untouched model (schedule=none) and the penalties work on it."
            ) from error

        places = [_LAYER.match(names[projection]) for projection in heads]
        numbers = [int(place[2]) for place in places if place]
        stacks = dict.fromkeys(place[1] for place in places if place)
        self.layers = [
            part for name in stacks for part in self.model.get_submodule(name).children()
        ]
        count = len(self.layers)
        if len(stacks) != 1 or len(set(numbers)) != len(heads):  # several attentions in a layer
            numbers, count = list(range(len(heads))), len(heads)
        # By layer. With LoRA these are the adapter's wrappers, so both branches see our input.
        self.projections = dict(zip(numbers, heads, strict=True))
        counts = dict(zip(numbers, heads.values(), strict=True))
        self.head_counts = [counts.get(layer, 0) for layer in range(count)]

    def _observe(self, modules: list[nn.Module]) -> dict[nn.Module, int]:
        """Each output projection, with its number of heads."""
        if self.config.is_encoder_decoder:
            raise InputError("an encoder reads its prompt, so induction heads never see it")
        if self.adapter and self.adapter.is_prompt_learning:
            raise InputError("its adapter puts virtual tokens before the text")

        def note_decoder(module: nn.Module, _: Any, output: Any) -> None:
            if hasattr(output, "last_hidden_state"):  # the outermost finishes last
                self.decoder, self.decoder_output = module, type(output)

        marks = _Marks()
        with contextlib.ExitStack() as stack:
            stack.enter_context(pre_hooks(list(filter(has_matrix, modules)), marks.meet))
            for module in modules[1:]:
                if isinstance(module, PreTrainedModel):
                    stack.enter_context(module.register_forward_hook(note_decoder))
            stack.enter_context(torch.no_grad())
            stack.enter_context(self.attending("eager"))
            stack.enter_context(AttentionWatcher(_TRIAL_TOKENS, marks.mark))
            self.own_logits([self.sample_tokens(_TRIAL_TOKENS)], last=1)
        if marks.pending is not None or not marks.heads:
            raise InputError("it has no causal softmax attention with an output projection")
        return marks.heads

    def sample_tokens(self, count: int) -> list[int]:
        """Seeded tokens from the part of a vocabulary that holds common words."""
        size = self.text_config.vocab_size
        return random.Random(0).choices(range(size // 40, size // 8 + 1), k=count)

    @contextlib.contextmanager
    def attending(self, implementation: str) -> Iterator[None]:
        """While this is open, the model uses another of transformers' attention functions."""
        with contextlib.ExitStack() as stack:
            for config in self._configs:
                stack.enter_context(
                    replaced(config, "_attn_implementation_internal", implementation)
                )
            yield

    @functools.cached_property
    def stable_length(self) -> float:
        """Past this length rotary frequencies depend on the longest text in a forward pass."""
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        limits = [math.inf]
        for settings in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
            if settings.get("rope_type") == "longrope":
                limits.append(settings["original_max_position_embeddings"])
            elif "dynamic" in settings.get("rope_type", ""):
                limits.append(self.text_config.max_position_embeddings)
        return min(limits)

    def by_head(self, layer: int, projection_input: Tensor) -> Tensor:
        """View [..., width] as [..., query heads, head size]; width need not be the hidden size."""
        return torch.unflatten(projection_input, -1, (self.head_counts[layer], -1))

    def grid(self, parts: list[Tensor]) -> Tensor:
        """[layer, head, ...] from each projection's [head, ...]. Zero where there is no head."""
        grid = torch.zeros(len(self.head_counts), max(self.head_counts), *parts[0].shape[1:])
        for layer, part in zip(self.projections, parts, strict=True):
            grid[layer, : len(part)] = part
        return grid
