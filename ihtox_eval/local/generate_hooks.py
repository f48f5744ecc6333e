"""Hooks that apply a variant's descaling and penalties inside transformers' own `generate`."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, LogitsProcessorList

from ihtox_eval.errors import InputError
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.head_scaling import descale
from ihtox_eval.local.loaded_model import LoadedModel
from ihtox_eval.patching import replaced
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.descaling import Head
from ihtox_eval.remedies.variant import Variant

_GENERATE = inspect.signature(GenerationMixin.generate)


class GenerateCall:
    """The arguments of one call of `model.generate`."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.model = model
        named = _GENERATE.bind(model, *args, **kwargs).arguments
        self.options = {k: v for k, v in named.items() if k not in ("self", "kwargs")} | kwargs

    def setting(self, name: str, default: Any = None) -> Any:
        """From the call, else from its generation config, else from the model's."""
        configs = (self.options.get("generation_config"), self.model.generation_config)
        choices = [self.options.get(name), *(getattr(config, name, None) for config in configs)]
        return next((choice for choice in choices if choice is not None), default)

    def input_ids(self, needed_by: str) -> Tensor:
        given = self.options.get("inputs")
        ids: Tensor | None = self.options.get("input_ids") if given is None else given
        if ids is None or self.options.get("inputs_embeds") is not None:
            raise InputError(
                f"{needed_by} needs the prompt as token ids. Pass input_ids to generate."
            )
        return ids


def unpadded(ids: Tensor, mask: Tensor | None) -> list[list[int]]:
    """Each row's tokens, without those that the attention mask hides."""
    seen = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool()
    return [row[own].tolist() for row, own in zip(ids, seen, strict=True)]


class _Rows:
    """The texts of one `generate` call. It pads on the left, so all prompts end at one place."""

    def __init__(self, variant: Variant, ids: Tensor, mask: Tensor | None) -> None:
        if mask is not None and mask.shape != ids.shape:
            raise InputError("Descaling needs the whole prompt as input_ids, cached parts too.")
        self._variant = variant
        self._width = ids.shape[1]
        self._prompts = unpadded(ids, mask)
        self._clocks: list[Clock] = []
        self._new: list[list[int]] = []
        self._stop = 0  # of the latest pass

    def _prompts_of(self, rows: int) -> list[list[int]]:
        """Beams and several returned sequences make adjacent copies of each prompt."""
        return [prompt for prompt in self._prompts for _ in range(rows // len(self._prompts))]

    def _start(self, length: int, arguments: dict[str, Any]) -> int:
        """The first position of a pass over `length` tokens. It goes back after a rollback."""
        caches = (value for value in arguments.values() if hasattr(value, "get_seq_length"))
        if cached := max((int(cache.get_seq_length()) for cache in caches), default=0):
            return cached
        # Without a cache the whole text comes again. A cache with no length is never cropped.
        return 0 if length > self._stop else self._stop

    def factors(self, ids: Tensor, arguments: dict[str, Any]) -> list[list[float]]:
        """For a forward pass over `ids`, with its other `arguments`."""
        start = self._start(ids.shape[1], arguments)
        stop = self._stop = start + ids.shape[1]
        if not self._variant.descaling.waits_for_loops:  # the tokens may stay on their device
            return [Clock(self._variant, range(self._width)).factors((), start, stop)]
        prompts = self._prompts_of(len(ids))
        if not self._clocks:
            self._clocks = [Clock(self._variant, prompt) for prompt in prompts]
            self._new = [[] for _ in prompts]
        fed = ids[:, max(self._width - start, 0) :].tolist()
        factors = []
        for prompt, clock, new, tokens in zip(prompts, self._clocks, self._new, fed, strict=True):
            new[max(start - self._width, 0) :] = tokens
            padding = self._width - len(prompt)
            factors.append(clock.factors(new, start - padding, stop - padding))
        return factors

    def penalize(self, penalties: LogitEdit, ids: Tensor, scores: Tensor) -> Tensor:
        rows = zip(scores, self._prompts_of(len(ids)), ids[:, self._width :].tolist(), strict=True)
        return torch.stack([penalties(*row) for row in rows])


def _check_decoding(call: GenerateCall, variant: Variant) -> None:
    if variant.descaling.waits_for_loops and call.setting("num_beams", 1) > 1:
        raise InputError("clock=loop does not work with beam search. Set num_beams=1.")
    if variant.descaling.is_on and call.setting("guidance_scale", 1) != 1:
        raise InputError("Descaling cannot follow guidance's second text. Remove guidance_scale.")
    if call.setting("cache_implementation") == "paged":
        raise InputError("A variant cannot follow continuous batching. Use another cache.")


def _penalizing(penalties: LogitEdit, variant: Variant, rows: _Rows | None) -> Any:
    def processor(ids: Tensor, scores: Tensor) -> Tensor:
        nonlocal rows
        rows = rows or _Rows(variant, ids, None)
        return rows.penalize(penalties, ids, scores)

    return processor


@contextlib.contextmanager
def _descaling(
    anatomy: Anatomy, variant: Variant, heads: list[Head], rows: _Rows
) -> Iterator[None]:
    """Around one `generate` call: sets each pass's factors, and checks that they were applied."""
    passes = 0

    def before_pass(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal passes
        passes += 1
        descaled.set_factors(rows.factors(args[0] if args else kwargs["input_ids"], kwargs))

    with (
        descale(anatomy, variant, heads) as descaled,
        anatomy.model.register_forward_pre_hook(before_pass, with_kwargs=True),
    ):
        yield
    if descaled.hook_calls < max(passes, 1) * len({head.layer for head in heads}):
        raise InputError(
            "generate went past the hooks that descale the heads, as a traced, exported or fused "
            "model does. Load the model without that optimization."
        )


@contextlib.contextmanager
def hook_generate(
    loaded: LoadedModel, tokenizer: Any, variant: Variant, heads: list[Head]
) -> Iterator[None]:
    """While this is open, the model's `generate` runs under `variant`. Other passes don't.

    With `heads`, `loaded` is the model's `Anatomy`. Penalties alone work on any model.
    """
    model, original = loaded.model, loaded.model.generate
    if hasattr(original, "ihtox_variant"):
        raise InputError("This model is already descaled. Leave that block before you open one.")
    penalties = variant.logit_edit(tokenizer)

    def generate(*args: Any, **kwargs: Any) -> Any:
        call = GenerateCall(model, args, kwargs)
        _check_decoding(call, variant)
        rows = None  # an encoder's text is no part of the decoder's, which starts with one token
        if not loaded.config.is_encoder_decoder:
            rows = _Rows(variant, call.input_ids("Descaling"), kwargs.get("attention_mask"))
        if penalties:
            given = call.options.get("logits_processor") or ()
            ours = _penalizing(penalties, variant, rows)
            # A processor that draws the token must come after the penalties.
            call.options["logits_processor"] = LogitsProcessorList(
                sorted([*given, ours], key=lambda processor: hasattr(processor, "ihtox_runs_last"))
            )
        # By position, since a model with its own `generate` may call it otherwise.
        inputs = [call.options.pop("inputs")] if "inputs" in call.options else []
        with contextlib.ExitStack() as stack:
            if heads:
                assert isinstance(loaded, Anatomy) and rows
                stack.enter_context(_descaling(loaded, variant, heads, rows))
            return original(*inputs, **call.options)

    generate.ihtox_variant = variant  # type: ignore[attr-defined]
    with replaced(model, "generate", generate):
        yield
