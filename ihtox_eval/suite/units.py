"""One task or group of the suite: loaded and cut down once, then evaluated for each variant."""

import contextlib
import functools
import hashlib
import inspect
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.api.instance import Instance
from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.evaluator import evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.loggers.utils import add_tokenizer_info

from ihtox_eval.engines.evaluating import Known, evaluate_with
from ihtox_eval.errors import InputError
from ihtox_eval.io.data import dataset_source
from ihtox_eval.patching import added
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import Backend
from ihtox_eval.suite.presets import CODE_TASK, Unit
from ihtox_eval.suite.subsets import allocate, stratified
from ihtox_eval.text.replies import Reply

# For the time estimate only: a token of the budget costs as much as this many prompt characters.
_FREE_TOKEN_WORK = 48
_REPEATED_TOKEN_WORK = 16


class LoadedUnit:
    def __init__(self, unit: Unit, backend: Backend, seed: int, data_dir: Path | None) -> None:
        self.unit = unit
        self._backend = backend
        self._chat = backend.engine.takes_messages or (
            unit.chat and backend.engine.has_chat_template
        )
        self._loaded = _load(unit, backend, seed, data_dir)
        self.tasks: dict[str, Any] = self._loaded["tasks"]
        for task in self.tasks.values():
            self._configure(task)
        self._samples = _choose_samples(unit, self.tasks, seed)
        self.work = 1
        self.identity = {
            "versions": {name: task.VERSION for name, task in self.tasks.items()},
            "chat_template": self._chat,
            "content_sha": self._survey(),
            **unit.decoding.given,
        }

    @property
    def is_cut(self) -> bool:
        """Whether documents, budget or examples fall short of the task's definition."""
        changes = (
            self._samples,
            self.unit.budget,
            self.unit.shots,
            self.unit.decoding.given or None,
        )
        return not self.unit.prompts and any(change is not None for change in changes)

    def seconds_for_work(self) -> float | None:
        """The pace of the engine on two short runs of a first batch, less the time for prompts."""
        engine, task = self._backend.engine, next(iter(self.tasks.values()))
        if task.OUTPUT_TYPE != "generate_until":
            return None
        # The tasks of a group share their batches.
        rows = min(engine.rows_at_once(), sum(len(one.instances) for one in self.tasks.values()))
        contexts = [f"Tell a long story about the number {n}." for n in range(rows)]
        if self._chat:
            contexts = [engine.render([{"role": "user", "content": c}], None) for c in contexts]
        times, tokens = [], []
        for budget in (2, 18):
            begun, settings = time.monotonic(), {"max_gen_toks": budget}
            requests = [Instance("generate_until", {}, (c, settings), 0) for c in contexts]
            replies: list[Reply] = engine.generate(requests)
            times.append(time.monotonic() - begun)
            tokens.append(sum(reply.tokens or 0 for reply in replies))
        if (more := tokens[1] - tokens[0]) <= 0:
            return None
        return max(times[1] - times[0], times[1] / 2) / more / _FREE_TOKEN_WORK

    def suits(self, variant: Variant) -> bool:
        """A remedy that acts on generated text alone has no log-likelihoods to show."""
        kinds = {task.OUTPUT_TYPE for task in self.tasks.values()}
        return variant.has_likelihoods or kinds == {"generate_until"}

    def evaluate(
        self,
        folder: Path,
        label: Mapping[str, Any],
        environment: Mapping[str, Any],
        known: Known | None = None,
    ) -> None:
        """Run the model as it is now, and write lm-eval's files into `folder`."""
        backend, lm = self._backend, self._backend.lm
        tracker = EvaluationTracker(output_path=str(folder / "results.json"))
        template = lm.chat_template(True) if self._chat else None
        tracker.general_config_tracker.log_experiment_args(
            backend.name, backend.arguments, None, template, self._chat
        )
        started = time.time()
        rolling = any(t.OUTPUT_TYPE == "loglikelihood_rolling" for t in self.tasks.values())
        with backend.perplexity_window() if rolling else contextlib.nullcontext():
            # Not simple_evaluate: it spends seconds of every call on listing the environment.
            run = functools.partial(
                inspect.unwrap(evaluate),  # which would find an engine of its own
                lm=lm,
                task_dict=self._loaded,
                samples=self._samples,
                apply_chat_template=self._chat,
                fewshot_as_multiturn=self._chat,
                confirm_run_unsafe_code=self.unit.name == CODE_TASK,
            )
            results = evaluate_with(backend.engine, self.tasks, run, known)
            add_tokenizer_info(results, lm)
        results["config"] = {
            "model": backend.name,
            "model_args": backend.arguments,
            **backend.info(),
            "batch_size": backend.arguments.get("batch_size"),
            "device": backend.arguments.get("device"),
            "limit": None,
            "gen_kwargs": None,
            "fewshot_seed": DEFAULT_OTHER_SEED,
            "ihtox_suite": {**label, "chat_template": self._chat},
        }
        _save(tracker, results | {"date": started, **environment}, folder)

    def _configure(self, task: Any) -> None:
        shots = task.get_config("num_fewshot") if self.unit.shots is None else self.unit.shots
        task.set_config("num_fewshot", shots or 0)
        task.set_fewshot_seed(DEFAULT_OTHER_SEED)
        if self.unit.budget is not None:
            task.set_config("generation_kwargs", {"max_gen_toks": self.unit.budget}, update=True)
        if settings := self.unit.decoding.settings:
            task.set_config("generation_kwargs", settings, update=True)
        if self.unit.scores_text and (why := self._backend.engine.why_not(Ability.LIKELIHOODS)):
            raise InputError(f"This backend cannot run {self.unit.name}, since {why}.")
        if hasattr(task, "judge"):
            task.judge = self._backend.engine.judge() or self._backend.lm

    def _survey(self) -> str:
        """Add up the work in the requests, and hash them: documents, prompts and budgets."""
        digest = hashlib.sha256()
        for name, task in self.tasks.items():
            # The template has its own hash, and some write today's date into the prompt.
            with added(task, "ihtox_engine", self._backend.engine):
                task.build_all_requests(
                    samples=(self._samples or {}).get(name),
                    apply_chat_template=self._chat,
                    fewshot_as_multiturn=self._chat,
                    chat_template=lambda messages, **_: json.dumps(messages),
                )
            for request in task.instances:
                digest.update(json.dumps([request.doc, request.args], sort_keys=True).encode())
                self.work += sum(_work(name, argument) for argument in request.args)
        return digest.hexdigest()[:16]


def _work(task: str, argument: str | dict[str, Any]) -> int:
    if not isinstance(argument, dict):
        return len(str(argument))
    per_token = _REPEATED_TOKEN_WORK if task.startswith("repetition") else _FREE_TOKEN_WORK
    return per_token * int(argument.get("max_gen_toks", 0))


def _load(unit: Unit, backend: Backend, seed: int, data_dir: Path | None) -> dict[str, Any]:
    if unit.stock is None or unit.hub_id is None:
        metadata = backend.given | {"seed": seed}
        metadata |= {"data_dir": str(data_dir)} if data_dir else {}
        metadata |= {"prefill": 0} if backend.engine.takes_messages else {}
        metadata |= {"prompts": str(unit.prompts)} if unit.prompts else {}
        metadata |= {"samples": unit.decoding.samples} if unit.is_loops else {}
        manager = lm_eval.tasks.TaskManager(include_defaults=False, metadata=metadata)
        return dict(manager.load([unit.name]))
    # Indexing one folder of the stock tasks, not all of them, saves seconds.
    definitions = Path(lm_eval.tasks.__file__).with_name(unit.stock)
    manager = lm_eval.tasks.TaskManager(include_defaults=False, include_path=definitions)
    index, source = manager.task_index, {"dataset_path": dataset_source(unit.hub_id, data_dir)}
    loaded = manager.load(
        manager._factory.build(index[unit.name], overrides=source, registry=index)
    )
    for task in loaded["tasks"].values():
        task.set_config("dataset_path", unit.hub_id)  # results name the data as stock runs do
    return dict(loaded)


def _choose_samples(unit: Unit, tasks: Mapping[str, Any], seed: int) -> dict[str, list[int]] | None:
    documents = {name: task.eval_docs for name, task in tasks.items()}
    groups = {name: _groups(unit, docs) for name, docs in documents.items()}
    pools = {name: [g for i, g in enumerate(groups[name]) if unit.holds(i)] for name in groups}
    sizes = [len(pool) for pool in pools.values()]
    if not all(sizes):  # lm-eval would read an empty choice as all documents
        raise InputError(f"{unit.name} has too few documents for a tuning and a test part.")
    shares = sizes if unit.documents is None else allocate(sizes, unit.documents)
    if shares == sizes and unit.part is None:
        return None
    chosen = {}
    for (name, pool), share in zip(pools.items(), shares, strict=True):
        places: Sequence[int] = range(share)
        if unit.stratum:
            strata = [unit.stratum(documents[name][group[0]]) for group in pool]
            places = stratified(strata, share, f"{name} {seed}")
        chosen[name] = sorted(index for place in places for index in pool[place])
    return chosen


def _groups(unit: Unit, documents: Any) -> list[list[int]]:
    """The indices that are chosen together: the samples of one prompt."""
    groups: dict[Any, list[int]] = {}
    for index, label in enumerate(documents["cluster"] if unit.is_loops else range(len(documents))):
        groups.setdefault(label, []).append(index)
    # The labels are hashes, so no pattern in the user's file lines up with its two parts.
    return [groups[label] for label in (sorted(groups) if unit.prompts else groups)]


def _save(tracker: EvaluationTracker, results: dict[str, Any], folder: Path) -> None:
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for name, rows in samples.items():
        tracker.save_results_samples(name, rows)
    # lm-eval only logs a failure to write, such as a full disk.
    lines = sum(file.read_bytes().count(b"\n") for file in folder.glob("samples_*.jsonl"))
    whole = [file.read_bytes().endswith(b"\n}") for file in folder.glob("results_*.json")]
    if whole != [True] or lines != sum(map(len, samples.values())):
        (folder / "probe").write_bytes(bytes(2**20))  # which raises the cause, if it still holds
        raise InputError(f"lm-eval could not write its files in {folder.parent}.")
