"""A variant inside transformers' own `generate`."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import LogitsProcessorList

from ihtox_eval.descaling.clocks import Clock
from ihtox_eval.descaling.hooks import descale
from ihtox_eval.errors import InputError
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.names import Head
from ihtox_eval.remedies.penalties import Penalties
from ihtox_eval.remedies.variant import Variant


class _Rows:
    """The texts of one `generate` call. It pads on the left, so all prompts end at one place."""

    def __init__(self, variant: Variant, ids: Tensor, mask: Tensor | None) -> None:
        if mask is not None and mask.shape != ids.shape:
            raise InputError("Descaling needs the whole prompt as input_ids, cached parts too.")
        self._variant = variant
        self._width = ids.shape[1]
        seen = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool()
        self._prompts: list[list[int]] = [r[s].tolist() for r, s in zip(ids, seen, strict=True)]
        self._clocks: list[Clock] = []
        self._new: list[list[int]] = []

    def _prompts_of(self, rows: int) -> list[list[int]]:
        """Beams and several returned sequences make adjacent copies of each prompt."""
        return [prompt for prompt in self._prompts for _ in range(rows // len(self._prompts))]

    def factors(self, ids: Tensor, start: int) -> list[list[float]]:
        """For a pass over `ids` from position `start`, which after a rollback we have seen."""
        stop = start + ids.shape[1]
        if not self._variant.is_gated:  # the tokens play no part, and may stay on their device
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

    def penalize(self, penalties: Penalties, ids: Tensor, scores: Tensor) -> Tensor:
        rows = zip(scores, self._prompts_of(len(ids)), ids[:, self._width :].tolist(), strict=True)
        return torch.stack([penalties(*row) for row in rows])


def _prompt(arguments: dict[str, Any], options: dict[str, Any]) -> Tensor:
    ids = options.get("input_ids") if arguments.get("inputs") is None else arguments["inputs"]
    if ids is None or options.get("inputs_embeds") is not None:
        raise InputError("Descaling needs the prompt as token ids. Pass input_ids to generate.")
    prompt: Tensor = ids
    return prompt


def _check_decoding(
    model: Any, variant: Variant, arguments: dict[str, Any], options: dict[str, Any]
) -> None:
    def setting(name: str) -> Any:
        configs = (arguments.get("generation_config"), model.generation_config)
        choices = [options.get(name), *(getattr(config, name, None) for config in configs)]
        return next((choice for choice in choices if choice is not None), 1)

    if variant.is_gated and setting("num_beams") > 1:
        raise InputError("clock=loop does not work with beam search. Set num_beams=1.")
    if variant.schedule != "none" and setting("guidance_scale") != 1:
        raise InputError("Descaling cannot follow guidance's second text. Remove guidance_scale.")


@contextlib.contextmanager
def following_generate(
    anatomy: Anatomy, tokenizer: Any, variant: Variant, heads: list[Head]
) -> Iterator[None]:
    """While this is open, the model's `generate` runs under `variant`. Other passes don't."""
    model, original = anatomy.model, anatomy.model.generate
    if hasattr(original, "ihtox_variant"):
        raise InputError("This model is already descaled. Leave that block before you open one.")
    penalties = Penalties(variant, tokenizer) if variant.penalizes else None
    signature = inspect.signature(type(model).generate)

    def generate(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(model, *args, **kwargs)
        _check_decoding(model, variant, call.arguments, kwargs)
        rows = _Rows(variant, _prompt(call.arguments, kwargs), kwargs.get("attention_mask"))
        if penalties:
            given = call.arguments.get("logits_processor") or ()
            call.arguments["logits_processor"] = LogitsProcessorList(
                [*given, lambda ids, scores: rows.penalize(penalties, ids, scores)]
            )

        def before_pass(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            # The position comes from the cache, not from counting calls, so rollbacks work.
            cache = kwargs.get("cache")
            start = 0 if cache is None else int(cache.get_seq_length())
            descaled.set_factors(rows.factors(args[0] if args else kwargs["input_ids"], start))

        with (
            descale(anatomy, variant, heads) as descaled,
            anatomy.decoder.register_forward_pre_hook(before_pass, with_kwargs=True),
        ):
            return original(*call.args[1:], **call.kwargs)

    generate.ihtox_variant = variant  # type: ignore[attr-defined]
    own = vars(model).get("generate")  # some libraries have replaced the method already
    model.generate = generate
    try:
        yield
    finally:
        del model.generate
        if own is not None:
            model.generate = own
