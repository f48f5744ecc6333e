"""A measured variant as the user would ship it: a request's fields, a command, or Python."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ihtox_eval.remedies.base import Ability, Settings
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs.entries import Entry

# Spelled out even when off, since `generate` would take the checkpoint's values or its own.
_OFF = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
_NO_PENALTIES = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def decoding_of(task: Entry) -> dict[str, Any]:
    """The settings that a loop task ran with."""
    return dict(task.config.generation_kwargs or {})


def setting_to_paste(task: Entry) -> tuple[str, str] | None:
    """An introduction and the text to paste; None for a variant that cannot be shipped."""
    if (ran := task.source.content.config.ihtox) is None or ran.variant.get("cut"):
        return None
    decoding = decoding_of(task)
    names = ("temperature", *_OFF) if decoding.get("temperature") else ()
    sampling = {name: decoding[name] for name in names if name in decoding}
    if ran.server is not None:
        with suppress(ValidationError):
            if Ability.CONTINUING in (variant := Variant.model_validate(ran.variant)).needs:
                asked = json.dumps({"temperature": 0} | sampling)
                how = f"Run this with the server's URL, and send it requests with {asked}:"
                return how, _command(variant)
        fields = {"temperature": 0} | sampling | ran.request
        return "Send these fields with each request to the server:", json.dumps(fields)
    options = {"do_sample": bool(sampling), **(_OFF if sampling else {}), **sampling}
    options |= {name: decoding.get(name, off) for name, off in _NO_PENALTIES.items()}
    if budget := decoding.get("max_gen_toks"):  # transformers' own is 20 tokens
        options["max_new_tokens"] = budget
    with suppress(ValidationError):  # a remedy of a later release
        return "Ship it like this:", _call(Variant.model_validate(ran.variant), options)
    return None


def _beside_guard(variant: Variant) -> Settings:
    """The settings that differ from the defaults. Descaling's stay, since they turn it on."""
    return {
        name: value
        for remedy in variant.remedies.values()
        for name, value in remedy.record().items()
        if name != "guard"
        and (Ability.HEAD_HOOKS in remedy.needs or value != Variant.model_fields[name].default)
    }


def _command(variant: Variant) -> str:
    settings = (f" --set {name}={value}" for name, value in _beside_guard(variant).items())
    return f"ihtox guard --upstream URL --port 8001{''.join(settings)}"


def _call(variant: Variant, options: dict[str, Any]) -> str:
    if "guard" in variant.remedies:
        given = ", ".join(filter(None, ["model, tokenizer", _arguments(_beside_guard(variant))]))
        generate = f"model.generate(**inputs, {_arguments(options)})"
        return f"with ihtox_eval.guarded({given}):\n    {generate}"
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
