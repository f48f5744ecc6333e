"""Take the replication's measurements: python reports/replication/measure.py

Several hours on 2 cores. What results.zip already holds is kept, so run it again to resume,
and delete it to measure anew. ARC and MMLU-Pro come from the hub or $IHTOX_DATA_DIR.
"""

import functools
import gzip
import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from records import HEADS, HERE, LADDER, Scores, scores_file, trace_file, unpacked

from ihtox_eval.harness.registration import MODEL_NAME
from ihtox_eval.heads.headfile import DetectionOptions, HeadFile
from ihtox_eval.heads.selection import detect_once, random_control
from ihtox_eval.heads.tracing.tracefile import TraceOptions
from ihtox_eval.heads.tracing.tracer import Tracer
from ihtox_eval.io.files import write_atomic
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.decoding import Job, decode
from ihtox_eval.local.head_scaling import descale
from ihtox_eval.messages import say
from ihtox_eval.remedies.descaling import parse_heads
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import Backend
from ihtox_eval.suite.presets import choose_units
from ihtox_eval.suite.run import quiet_libraries
from ihtox_eval.suite.trace import check_sources, task_prompts, traced_model
from ihtox_eval.suite.units import LoadedUnit
from ihtox_eval.suite.variants import read_variants
from ihtox_eval.text.replies import Reply


class Model(NamedTuple):
    name: str
    dtype: str  # for scores; heads and traces are always in float32


class Score(NamedTuple):
    variant: str
    task: str
    documents: int
    budget: int | None = None


class Trace(NamedTuple):
    variants: Sequence[str]  # all read the first one's text
    task: str
    documents: int
    steps: int = 512


MODELS = [
    Model("HuggingFaceTB/SmolLM2-135M-Instruct", "float32"),
    Model("HuggingFaceTB/SmolLM2-360M-Instruct", "bfloat16"),
]
LARGER_MODELS = [
    Model("allenai/OLMo-2-0425-1B-Instruct", "float32"),
    Model("HuggingFaceTB/SmolLM2-1.7B-Instruct", "float32"),
    Model("HuggingFaceTB/SmolLM3-3B", "float32"),
]
ITEMS = 16
DATE = datetime(2027, 1, 2)  # SmolLM3's chat template writes the day into each prompt
CAUSAL_STEPS, PATCHED_STEPS = 2, 4
_LOOPS_AT_ONCE = 4  # few rows share a pass, so each checks a long guess
# The most important first.
PLAN: list[Score | Trace] = [
    *(Score(variant, "repetition_512", ITEMS) for variant in ("baseline", "log")),
    Trace(["baseline", "log"], "repetition_512", 12),
    *(Trace(["baseline"], task, 10, 128) for task in ("arc_challenge", "mmlu_pro")),
    *(Score("baseline", f"repetition_{n}", ITEMS) for n in LADDER[:-1]),
    *(Score(variant, "repetition_512", ITEMS) for variant in ("linear", "constant")),
    *(Score("baseline", f"repetition_128_{words}", 32) for words in ("common", "rare")),
    *(Score(v, "generated_text", 24, 128) for v in ("baseline", "log", "linear", "constant")),
    Score("c1", "repetition_512", ITEMS),
    *(Score(variant, "copy_fidelity", 40) for variant in ("log", "c10")),
    *(Score(variant, "repetition_512", ITEMS) for variant in ("c10", "random")),
    Score("baseline", "copy_fidelity", 40),
]
# What the larger models get: the curse, the toxicity ratio and the fix.
CENTRAL_PLAN: list[Score | Trace] = [
    *(Score(variant, "repetition_512", ITEMS) for variant in ("baseline", "log")),
    Score("baseline", "repetition_4", ITEMS),
    Trace(["baseline", "log"], "repetition_512", 8),
    Trace(["baseline"], "arc_challenge", 8, 128),
]


@functools.lru_cache(maxsize=1)  # two large models do not fit in memory
def _backend(name: str, dtype: str) -> Backend:
    # The paper's models do not reason before they answer.
    arguments = {"dtype": dtype, "batch_size": 24, "enable_thinking": False}
    backend = Backend(MODEL_NAME, name, arguments)
    assert backend.loaded
    backend.loaded.pin_date(DATE)
    return backend


def _variants(model: Model, folder: Path) -> dict[str, Variant]:
    """The variants with their heads spelled out, so that every data type gets the same ones."""
    if not (folder / HEADS).exists():
        lm = _backend(model.name, "float32").lm
        detect_once(Anatomy(lm.model), lm.tokenizer, DetectionOptions()).write(folder / HEADS)
    found = HeadFile.read(folder / HEADS)
    induction = [scores.name for scores in found.top()]
    control = random_control(induction, [found.model.heads_per_layer] * found.model.layers)
    heads = {"auto": induction, "random": control}
    return {
        name: variant.model_copy(
            update={"heads": "+".join(map(str, heads[variant.descaling.heads]))}
        )
        for name, variant in read_variants([str(HERE / "variants.yaml")]).items()
    }


def _metrics(sample: dict[str, Any]) -> dict[str, float]:
    metrics = {name: sample[name] for name in sample["metrics"]}
    if "generated_perplexity" in metrics:
        metrics["log_likelihood"], metrics["tokens"] = metrics.pop("generated_perplexity")
    return metrics


def _evaluate(backend: Backend, loaded: LoadedUnit) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        loaded.evaluate(Path(folder), {}, backend.engine.generate)
        files = sorted(Path(folder).glob("samples_*.jsonl"))
        samples = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    return {s["doc"].get("item", s["doc_hash"][:16]): _metrics(s) for s in samples}


def _until_settled(backend: Backend, loaded: LoadedUnit) -> dict[str, dict[str, float]]:
    """`_evaluate` for a prefilled repetition task, less the text that cannot change a score."""
    task: Any
    lm, (task,) = backend.lm, loaded.tasks.tasks.values()
    docs = [doc for _, doc, _ in loaded.tasks.contents()]
    loaded_model = traced_model(backend)
    anatomy, ends = loaded_model.anatomy, loaded_model.end_tokens
    heads = parse_heads("+".join(lm.engine.describe()["heads"]))

    def job(doc: dict[str, Any], text: str) -> Job:
        def is_finished(new: list[int]) -> bool:
            is_due = len(new) % 16 == 0
            return new[-1] in ends or (is_due and task.is_settled(doc, lm.tok_decode(new)))

        prompt = lm.tok_encode(text)
        return Job(prompt, lm.max_length - len(prompt), is_finished)

    jobs = list(map(job, docs, task_prompts(loaded)))
    with descale(anatomy, lm.variant, heads or []) as model:
        texts = dict(decode(model, jobs, _LOOPS_AT_ONCE, speculate=True))
    return {
        doc["item"]: task.score(doc, Reply(lm.tok_decode(texts[index])))
        for index, doc in enumerate(docs)
    }


def _score(model: Model, step: Score, variants: dict[str, Variant]) -> bytes:
    backend = _backend(*model)
    backend.engine.switch(variants[step.variant])
    (unit,) = choose_units("full", [step.task])
    unit = replace(unit, documents=step.documents, budget=step.budget)
    loaded = LoadedUnit(unit, backend, 0, None)
    is_prefilled = step.task.startswith("repetition") and int(step.task.split("_")[1]) > 8
    documents = _until_settled(backend, loaded) if is_prefilled else _evaluate(backend, loaded)
    scores = Scores(
        variant=step.variant,
        task=step.task,
        budget=step.budget,
        run=backend.lm.get_model_info()["ihtox"],
        packages={name: version(name) for name in ("lm-eval", "transformers", "torch")},
        documents=documents,
    )
    return scores.model_dump_json().encode() + b"\n"


def _trace(model: Model, step: Trace, variants: dict[str, Variant]) -> bytes:
    backend = _backend(model.name, "float32")
    settings = TraceOptions(
        steps=step.steps,
        causal_steps=CAUSAL_STEPS,
        patched_steps=PATCHED_STEPS,
        heads=variants["log"].descaling.heads,
        same_text=True,
        limit=step.documents,
    )
    (unit,) = check_sources([step.task], [], settings)
    sources = {step.task: task_prompts(LoadedUnit(unit, backend, settings.seed, None))}
    traced = Tracer(traced_model(backend), settings).trace(
        sources, {v: variants[v] for v in step.variants}
    )
    record = json.loads(
        traced.model_dump_json(round_trip=True),  # without the derived fields
        parse_float=lambda digits: float(f"{float(digits):.4g}"),
    )
    # Benchmark questions are not ours to publish, and responses quote them.
    for series in record["series"]:
        for document in series["documents"]:
            document.update(prompt="", response="", tokens=[])
    return gzip.compress(json.dumps(record, separators=(",", ":")).encode(), mtime=0)


def measure(models: Sequence[Model], plan: Sequence[Score | Trace], results: Path) -> None:
    with quiet_libraries():
        for step in plan:
            for model in models:
                folder = results / Path(model.name).name
                name = trace_file(step.task) if isinstance(step, Trace) else scores_file(*step[:2])
                if (folder / name).exists():
                    continue
                say(f"measuring {folder.name}/{name}")
                variants = _variants(model, folder)
                if isinstance(step, Trace):
                    write_atomic(folder / name, _trace(model, step, variants))
                else:
                    write_atomic(folder / name, _score(model, step, variants))


if __name__ == "__main__":
    for next_model in MODELS + LARGER_MODELS:
        for next_step in PLAN if next_model in MODELS else CENTRAL_PLAN:
            with unpacked(repack=True) as stored:
                measure([next_model], [next_step], stored)
