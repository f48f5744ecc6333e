"""A measured variant as the user would ship it: a request's fields, or a call of `generate`."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs.entries import Entry

# Named even where they are off, since `generate` would take the checkpoint's values or its own.
_OFF = {"top_k": 0, "top_p": 1.0}


def decoding_of(task: Entry) -> dict[str, Any]:
    """The settings that a loop task ran with."""
    return dict(task.config.generation_kwargs or {})


def setting_to_paste(task: Entry) -> tuple[str, str] | None:
    """An introduction and the text to paste; None for a variant that cannot be shipped."""
    if (ran := task.source.content.config.ihtox) is None or ran.variant.get("cut"):
        return None
    decoding = decoding_of(task)
    names = ("temperature", *_OFF, "min_p") if decoding.get("temperature") else ()
    sampling = {name: decoding[name] for name in names if name in decoding}
    if ran.server is not None:
        fields = {"temperature": 0} | sampling | ran.request
        return "Send these fields with each request to the server:", json.dumps(fields)
    options = {"do_sample": bool(sampling), **(_OFF if sampling else {}), **sampling}
    with suppress(ValidationError):  # a remedy of a later release
        return "Ship it like this:", _call(Variant.model_validate(ran.variant), options)
    return None


def _call(variant: Variant, options: dict[str, Any]) -> str:
    remedies = variant.remedies.values()
    settings = {name: value for remedy in remedies for name, value in remedy.record().items()}
    if all(remedy.in_generate for remedy in remedies):
        return f"model.generate(**inputs, {_arguments(options | settings)})"
    return (
        f"with ihtox_eval.descaled(model, tokenizer, {_arguments(settings)}):\n"
        f"    model.generate(**inputs, {_arguments(options)})"
    )


def _arguments(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
