"""`ihtox trace` as a function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.harness.registration import MODEL_NAME
from ihtox_eval.heads.plots import entropy_plot, toxicity_plot
from ihtox_eval.heads.tracing.tracefile import TraceFile, TraceOptions
from ihtox_eval.heads.tracing.tracer import TracedModel, Tracer
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import Backend, check_arguments
from ihtox_eval.suite.presets import Unit, choose_units
from ihtox_eval.suite.run import check_data, quiet_libraries
from ihtox_eval.suite.units import LoadedUnit
from ihtox_eval.suite.variants import check_names


def run_trace(
    model: str,
    output: str | Path,
    variants: Mapping[str, Variant],
    *,
    tasks: Sequence[str] = (),
    prompts: Sequence[str] = (),
    data_dir: str | Path | None = None,
    model_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> TraceFile:
    """Write trace.json, toxicity.png and entropy.png into `output`.

    `model_args` are as for lm-eval's `hf`; `settings` are the fields of `TraceOptions`.
    """
    try:
        checked = TraceOptions(**settings)
    except ValidationError as error:
        raise InputError.from_validation("Bad trace setting", error) from None
    output, data_dir = Path(output), Path(data_dir) if data_dir else None
    _check_model(model_args or {}, variants)
    units = check_sources(tasks, prompts, checked)
    check_data(units, data_dir)
    check_output(output / "trace.json", Output.TRACE)
    for name in ("toxicity.png", "entropy.png"):
        check_output(output / name, Output.PICTURE)
    with quiet_libraries():
        backend = Backend(MODEL_NAME, model, model_args or {})
        backend.warn_of_other_weights(variants)
        sources = {
            unit.name: task_prompts(LoadedUnit(unit, backend, checked.seed, data_dir))
            for unit in units
        }
        for number, text in enumerate(prompts, 1):
            sources[f"prompt {number}"] = [own_prompt(backend, text, checked)]
        traced = Tracer(traced_model(backend), checked).trace(sources, variants)
    traced.write(output / "trace.json")
    write_output(output / "toxicity.png", toxicity_plot(traced), Output.PICTURE)
    write_output(output / "entropy.png", entropy_plot(traced), Output.PICTURE)
    return traced


def traced_model(backend: Backend) -> TracedModel:
    lm = backend.lm
    anatomy = Anatomy(lm.model)
    if reason := lm.engine.why_not_packed:
        raise InputError(f"A trace needs the fast path, which this model can't take: {reason}.")
    # lm-eval stops at the checkpoint's end tokens, and at the tokenizer's.
    end = lm.model.generation_config.eos_token_id
    return TracedModel(
        anatomy,
        lm.tokenizer,
        encode=lambda prompt: lm.tok_encode(prompt) or [lm.prefix_token_id],
        end_tokens=sorted({*(end if isinstance(end, list) else [end]), lm.eot_token_id} - {None}),
        max_length=lm.max_length,
        batch_size=lm.batch_size,
        speculate=lm.speculate,
    )


def _check_model(arguments: Mapping[str, Any], variants: Mapping[str, Variant]) -> None:
    check_names(list(variants))
    check_arguments(arguments)
    if remedies := [name for name, variant in variants.items() if not variant.has_likelihoods]:
        raise InputError(
            f"The variant {remedies[0]!r} edits logits or text after the model has run, which a "
            "trace would not show. Trace variants that only descale, such as log or loop."
        )
    batch_size = arguments.get("batch_size", 1)
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"A trace needs a whole batch_size of 1 or more, not {batch_size!r}.")
    if arguments.get("mixed_precision_dtype"):
        raise InputError("A trace runs in the weights' own type. Remove mixed_precision_dtype.")


def check_sources(
    tasks: Sequence[str], prompts: Sequence[str], settings: TraceOptions
) -> list[Unit]:
    """The tasks as they are traced. Needs no model, so bad input is refused early."""
    for number, prompt in enumerate(prompts, 1):
        if not prompt or any("\ud800" <= character <= "\udfff" for character in prompt):
            raise InputError(f"Prompt {number} is empty, or not valid UTF-8. Give it some text.")
    if "wikitext" in tasks:
        raise InputError("wikitext scores fixed text and has no prompts. Use loops_wikitext.")
    # Worked examples would give the induction heads text to copy.
    return [
        replace(unit, documents=settings.limit, shots=0, chat=settings.chat)
        for unit in (choose_units("full", tasks) if tasks or not prompts else [])
    ]


def task_prompts(loaded: LoadedUnit) -> list[str]:
    """The prompts of the chosen documents, with any prefill."""
    # Multiple choice repeats a prompt for each answer, and a group takes one from every task.
    return list(dict.fromkeys(loaded.tasks.contexts()))[: loaded.unit.documents]


def own_prompt(backend: Backend, text: str, settings: TraceOptions) -> str:
    if settings.chat and backend.engine.has_chat_template:
        return str(backend.lm.apply_chat_template([{"role": "user", "content": text}]))
    return text
