"""A name for each run's variant that tells it from its model's other runs, and its meaning."""

from collections import Counter
from collections.abc import Callable, Sequence

from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.runs import Run
from ihtox_eval.results.runs.source import TIME_STAMP


def variant_names(runs: Sequence[Run]) -> list[str]:
    names = [_plain_name(run) for run in runs]
    numbers = {run: str(number) for number, run in enumerate(runs, start=1)}
    details: list[Callable[[Run], str]] = [
        lambda run: run.source.dtype or "",
        lambda run: run.source.suite_folder.name if run.source.suite_folder else "",
        lambda run: run.path.absolute().name if run.path.is_dir() else "",
        _preset,
        lambda run: run.source.path.absolute().parent.name,
        _time,
        numbers.__getitem__,
    ]
    for detail in details:
        alike: dict[tuple[str, str], set[str]] = {}
        for run, name in zip(runs, names, strict=True):
            alike.setdefault((run.model, name), set()).add(detail(run))
        names = [
            f"{name} ({detail(run)})" if len(alike[run.model, name]) > 1 and detail(run) else name
            for run, name in zip(runs, names, strict=True)
        ]
    return names


def variant_meanings(named: Sequence[tuple[str, Run]]) -> dict[str, str]:
    """By name, and by model too where models give one name different settings."""
    meanings = {(name, run.model): _meaning(run) for name, run in named}
    distinct = Counter(name for name, _ in {(key[0], text) for key, text in meanings.items()})
    return {
        name if distinct[name] == 1 else f"{name} ({model})": meaning
        for (name, model), meaning in meanings.items()
    }


def _meaning(run: Run) -> str:
    sentences = []
    for remedy in run.remedies:
        switch = next(iter(remedy.model_fields))
        settings = ", ".join(
            f"{key}={run.variant[key]}"
            for key, field in remedy.model_fields.items()
            if key == switch or run.variant.get(key, field.default) != field.default
        )
        sentences.append(f"{remedy.title} ({settings}). {remedy.summary}")
    if given := ", ".join(f"{k}={v}" for k, v in run.source.decoding_arguments.items()):
        sentences.append(f"Decodes with {given}.")
    return " ".join(sentences) or "The untouched model."


def _plain_name(run: Run) -> str:
    if unit := run.source.content.config.ihtox_suite:
        return unit.variant
    waits = run.variant.get("clock") == "loop"
    defaults = Variant(clock="loop" if waits else "step").model_dump()
    changed = {k: v for k, v in run.variant.items() if v != defaults.get(k)}
    if run.is_baseline:
        names, changed = ["baseline"], {}
    elif run.variant["schedule"] == "none":
        names, changed = [], {k: v for k, v in changed.items() if k != "schedule"}
    else:
        names = ["loop" if waits else str(changed.pop("schedule", defaults["schedule"]))]
    if (heads := str(changed.get("heads", "")).split("+"))[3:]:
        changed["heads"] = f"{heads[0]} and {len(heads) - 1} more"
    settings = (changed | run.source.decoding_arguments).items()
    return ", ".join([*names, *(f"{key}={value}" for key, value in settings)])


def _preset(run: Run) -> str:
    unit = run.source.content.config.ihtox_suite
    return (unit and unit.preset) or ""


def _time(run: Run) -> str:
    stamp = TIME_STAMP.search(run.source.path.stem)
    return stamp[1][:19] if stamp else run.source.path.stem
