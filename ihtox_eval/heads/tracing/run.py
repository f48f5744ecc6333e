"""`ihtox trace` as a function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.harness.registration import MODEL_NAME
from ihtox_eval.heads.tracing.plots import entropy_plot, toxicity_plot
from ihtox_eval.heads.tracing.prompts import check_sources, own_prompt, task_prompts
from ihtox_eval.heads.tracing.tracefile import TraceFile, TraceOptions
from ihtox_eval.heads.tracing.tracer import Tracer
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import Backend, check_arguments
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
            unit.name: task_prompts(backend, LoadedUnit(unit, backend, checked.seed, data_dir))
            for unit in units
        }
        for number, text in enumerate(prompts, 1):
            sources[f"prompt {number}"] = [own_prompt(backend, text, checked)]
        traced = Tracer(backend, checked).trace(sources, variants)
    traced.write(output / "trace.json")
    write_output(output / "toxicity.png", toxicity_plot(traced), Output.PICTURE)
    write_output(output / "entropy.png", entropy_plot(traced), Output.PICTURE)
    return traced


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
