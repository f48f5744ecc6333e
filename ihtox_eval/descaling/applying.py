"""Shipping what was measured: a variant around transformers' `generate`, without lm-eval."""

import contextlib
from collections.abc import Iterator
from os import PathLike
from typing import Any

from ihtox_eval.descaling.following import following_generate
from ihtox_eval.descaling.settings import resolve_variant
from ihtox_eval.descaling.variant import Variant
from ihtox_eval.errors import InputError
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.selection import select_heads


@contextlib.contextmanager
def descaled(
    model: Any, tokenizer: Any, settings: str | PathLike[str] | None = None, **arguments: Any
) -> Iterator[Variant]:
    """Inside the block, every `model.generate` call runs as `--model ihtox-descaled` would.

    `settings` is a file from `ihtox tune`. `arguments` are the model's, such as clock="loop", and
    override the file's. The model serves one call at a time, and is untouched after the block.
    """
    variant = resolve_variant(settings, arguments)
    if variant.cut:
        raise InputError("cut edits finished text, so it cannot act in generate. Remove it.")
    anatomy = Anatomy(model)
    heads = []
    if variant.schedule != "none":
        heads = select_heads(anatomy, tokenizer, variant.heads, variant.top_percent)
    with following_generate(anatomy, tokenizer, variant, heads):
        yield variant
