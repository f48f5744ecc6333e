"""Whether two runs answered the same questions, and what else differs between them."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.results.runs.entries import Entry
from ihtox_eval.results.runs.model_arguments import scoring_arguments
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.stats.measures import Measure

_DOCUMENT_FIELDS = ("dataset_name", "test_split", "validation_split", "process_docs")
_DOCUMENT_METADATA = ("seed", "documents", "words", "samples")
_PROMPT_FIELDS = ("description", "doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix")
_FROM_PROMPTS = ("until", "tools", "tool_choice", "response_format")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def obstacle(baseline: Entry, candidate: Entry, *, same_model: bool = True) -> str | None:
    """Why the two cannot be compared, or None if they can.

    Different models have different chat templates, so between them the prompts may differ.
    """
    for name, entry in (("baseline", baseline), ("candidate", candidate)) if same_model else ():
        if entry.failures:
            return f"the {name} is incomplete, since {entry.failures} of its requests failed"
    before = {task.name: task for task in baseline.tasks}
    after = {task.name: task for task in candidate.tasks}
    if missing := sorted(before.keys() - after.keys()):
        return f"the candidate lacks its task {missing[0]}"
    if added := sorted(after.keys() - before.keys()):
        return f"only the candidate has its task {added[0]}"
    for name, task in before.items():
        if problem := next(_task_obstacles(task, after[name], same_model), None):
            return f"{problem} in {name}" if baseline.children else problem
    versions = _version(baseline), _version(candidate)
    # A group need not have a version, and its tasks' own were compared above.
    known = all(None not in version.values() for version in versions)
    return next(_differences(*versions), None) if known else None


def scoring_obstacle(baseline: Measure, candidate: Measure) -> str | None:
    """Why two figures on the same documents cannot be compared: they leave out different ones."""
    if baseline.scored and candidate.scored:
        before, after = ({(d.task, d.key) for d in m.scored or ()} for m in (baseline, candidate))
        counts = f"{len(before)} against {len(after)}, {len(before & after)} in both"
        return None if before == after else f"other prompts have a score ({counts})"
    members = [m.entry.members(m.metric.key) for m in (baseline, candidate)]
    if [task.name for task in members[0]] != [task.name for task in members[1]]:
        return "other tasks have a score"
    for measure, tasks in zip((baseline, candidate), members, strict=True):
        if measure.scored and len(measure.scored) < sum(len(t.documents or ()) for t in tasks):
            return "some prompts have no score in one run, and the other logs no scores"
    return None


def cautions(baseline: Entry, candidate: Entry, *, same_model: bool = True) -> list[str]:
    """Differences that may explain a change but do not forbid the comparison.

    Between different models, what comes with a model or its machine is left out.
    """
    found = list(_differences(*(_environment(e, same_model) for e in (baseline, candidate))))
    after = {task.name: task for task in candidate.tasks}
    for task in baseline.tasks:
        if other := after.get(task.name):
            found += _differences(_decoding(task), _decoding(other))
            found += _differences(_metadata(task, ("judge",)), _metadata(other, ("judge",)))
            if task.documents and other.documents:
                found += _differences(*(_logged_decoding(t, same_model) for t in (task, other)))
    empty = baseline.empty_answers, candidate.empty_answers
    if same_model and empty[0] is not None and (empty[1] or 0) > empty[0]:
        # An empty answer has no loop.
        found.append(f"more empty answers ({empty[0]} against {empty[1]})")
    effective = [_effective_decoding(entry) for entry in (baseline, candidate)]
    if all(effective):
        # In float32 every path gives the same text.
        exact = {baseline.source.dtype, candidate.source.dtype} == {"float32"}
        names = ["effective decoding"] + ["decoding path"] * (same_model and not exact)
        found += _differences(*({name: record[name] for name in names} for record in effective))
    return list(dict.fromkeys(found))


def _task_obstacles(baseline: Entry, candidate: Entry, same_model: bool) -> Iterator[str]:
    yield from _differences(_protocol(baseline), _protocol(candidate))
    if baseline.documents and candidate.documents:
        yield from _document_obstacles(baseline.documents, candidate.documents, same_model)
        return
    # Without samples, the settings that choose the documents and prompts must stand in for them.
    if baseline.size and candidate.size and baseline.size != candidate.size:
        yield f"another set of prompts ({baseline.size} against {candidate.size})"
    unsized = not (baseline.size and candidate.size)
    yield from _differences(_selection(baseline, unsized), _selection(candidate, unsized))
    if same_model:
        yield from _differences(_prompting(baseline), _prompting(candidate))
        hashes = [task.source.content.task_hashes.get(task.name) for task in (baseline, candidate)]
        if all(hashes) and hashes[0] != hashes[1]:
            yield "other prompts (the task hashes differ)"


def _document_obstacles(
    baseline: list[Document], candidate: list[Document], same_model: bool
) -> Iterator[str]:
    shared = len({doc.key for doc in baseline} & {doc.key for doc in candidate})
    if not shared == len(baseline) == len(candidate):
        yield f"another set of prompts ({len(baseline)} against {len(candidate)}, {shared} in both)"
    elif same_model:
        changed = [a for a, b in zip(baseline, candidate, strict=True) if not a.asks_as(b)]
        if changed:
            first = min(changed, key=lambda document: document.row).doc_id
            yield f"other prompts or targets in {len(changed)} samples (first: doc_id {first})"


def _version(entry: Entry) -> dict[str, object]:
    version = entry.source.content.versions.get(entry.name)
    # Releases differ in whether they write 1, 1.0 or "1.0", and in how they say "none".
    text = str(version).removesuffix(".0")
    return {"task version": None if text in ("None", "N/A", "Yaml") else text}


def _protocol(task: Entry) -> dict[str, object]:
    shots = task.source.content.shots.get(task.name) or 0
    return _version(task) | {"number of shots": shots} | _metadata(task, ("prefill",))


def _selection(task: Entry, unsized: bool) -> dict[str, object]:
    limit = {"limit": task.source.content.config.limit} if unsized else {}
    return _fields(task, _DOCUMENT_FIELDS) | _metadata(task, _DOCUMENT_METADATA) | limit


def _prompting(task: Entry) -> dict[str, object]:
    content = task.source.content
    return _fields(task, ("dataset_path", *_PROMPT_FIELDS)) | {
        "chat template": content.chat_template_sha,
        "system instruction": content.system_instruction_sha,
        "few-shot seed": content.config.fewshot_seed if content.shots.get(task.name) else None,
    }


def _fields(task: Entry, names: tuple[str, ...]) -> dict[str, object]:
    extra = task.config.model_extra or {}
    return {name: extra.get(name) or None for name in names}


def _metadata(task: Entry, names: tuple[str, ...]) -> dict[str, object]:
    metadata = task.config.metadata if isinstance(task.config.metadata, dict) else {}
    return {f"metadata {name}": metadata.get(name) for name in names}


def _environment(entry: Entry, same_model: bool) -> dict[str, object]:
    source = entry.source
    found: dict[str, object] = {}
    if same_model:
        found |= {f"{name} version": version for name, version in source.libraries.items()}
    found["data type"] = source.dtype or source.model_arguments.get("dtype")
    if same_model or any(_is_windowed(task) for task in entry.tasks):
        found["context window"] = source.content.max_length
    return found | {f"model argument {k}": v for k, v in scoring_arguments(source).items()}


def _is_windowed(task: Entry) -> bool:
    rolling = task.config.output_type == "loglikelihood_rolling"
    return rolling or any(m.aggregation == "weighted_perplexity" for m in task.metrics.values())


def _effective_decoding(entry: Entry) -> dict[str, object]:
    ours = entry.source.content.config.ihtox
    if not (ours and (records := ours.decoding)):
        return {}
    return {
        "effective decoding": sorted({_spelled(record.get("settings")) for record in records}),
        "decoding path": ", ".join(sorted({str(record.get("path")) for record in records})),
    }


def _logged_decoding(task: Entry, same_model: bool) -> dict[str, object]:
    """The settings that reached the model. A task may choose them document by document."""
    documents = task.documents or []
    values: dict[str, set[str]] = {}
    for settings in sorted({document.settings for document in documents}):
        for name, value in without_secrets(json.loads(settings)).items():
            values.setdefault(name, set()).add(_spelled(value))
    if not same_model and any(document.requested for document in documents):
        values.pop("max_gen_toks", None)  # a repetition task fits it to the model's tokenizer
    found = {name: ", ".join(sorted(seen)) for name, seen in values.items()}
    # These come from the user's prompts, which a page without samples must not quote.
    for name in found.keys() & _FROM_PROMPTS if task.name == "loops_custom" else ():
        digest = hashlib.sha256(found[name].encode("utf-8", "surrogatepass")).hexdigest()
        found[name] = f"digest {digest[:6]}"
    return {f"decoding setting {name}": value for name, value in found.items()}


def _decoding(task: Entry) -> dict[str, object]:
    settings = {
        **task.source.decoding_arguments,
        **without_secrets(task.config.generation_kwargs or {}),
    }
    return {f"decoding setting {name}": value for name, value in settings.items()}


def _differences(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    for name in {**before, **after}:
        old, new = _spelled(before.get(name)), _spelled(after.get(name))
        if old != new:
            brief = max(len(old), len(new)) <= 120
            yield f"other {name} ({old} against {new})" if brief else f"other {name}"


def _spelled(value: object) -> str:
    if value is None:
        return "not recorded"
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return _ADDRESS.sub("", text)
