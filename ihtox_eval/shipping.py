"""`descaled` and `guarded`: a variant around transformers' `generate`, without lm-eval."""

import contextlib
import logging
from collections.abc import Iterator
from os import PathLike
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.heads.selection import select_heads
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.generate_hooks import hook_generate
from ihtox_eval.local.guarded_generate import guard_generate
from ihtox_eval.local.head_scaling import uncompiled
from ihtox_eval.local.loaded_model import LoadedModel
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.settings_file import resolve_variant, warn_of_other_weights
from ihtox_eval.remedies.variant import Variant

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def descaled(
    model: Any, tokenizer: Any, settings: str | PathLike[str] | None = None, **arguments: Any
) -> Iterator[Variant]:
    """Inside the block, every `model.generate` call runs under the variant that these describe.

    `settings` is a file from `ihtox tune`. `arguments` are the model's, such as clock="loop", and
    override the file's. The model serves one call at a time, and is untouched after the block.
    """
    variant = resolve_variant(settings, arguments)
    if variant.cut:
        raise InputError("cut edits finished text, so it cannot act in generate. Remove it.")
    loaded, heads = LoadedModel(model), []
    if (descaling := variant.descaling).is_on:
        with uncompiled():
            loaded = Anatomy(model)
            heads = select_heads(loaded, tokenizer, descaling.heads, descaling.top_percent)
    if settings is not None:
        warn_of_other_weights(settings, loaded.fingerprint)
    for name, neutral in {"repetition_penalty": 1, "no_repeat_ngram_size": 0}.items():
        if getattr(loaded.model.generation_config, name, None) not in (None, neutral):
            logger.warning(
                "The model's generation_config sets %s, which our measurements leave out. "
                "Pass %s=%s to generate for the same behaviour.",
                *(name, name, neutral),
            )
    untouched = loaded.model.generate
    with hook_generate(loaded, tokenizer, variant, heads), contextlib.ExitStack() as stack:
        if Ability.CONTINUING in variant.needs:
            first = untouched if variant.descales_repairs else loaded.model.generate
            stack.enter_context(guard_generate(loaded.model, tokenizer, variant, first))
        yield variant


def guarded(
    model: Any, tokenizer: Any, settings: str | PathLike[str] | None = None, **arguments: Any
) -> contextlib.AbstractContextManager[Variant]:
    """Inside the block, `model.generate` repairs a reply that gets stuck, and no other.

    It is `descaled` with guard=True. After each call, `model.ihtox_repairs` lists for each reply
    what was done to it.
    """
    return descaled(model, tokenizer, settings, **{"guard": True} | arguments)
