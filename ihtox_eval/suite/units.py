"""One task or group of the suite: loaded and cut down once, then evaluated for each variant."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ihtox_eval.engines.base import describe_failures
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.io.data import dataset_source
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import FEWSHOT_SEED, Backend
from ihtox_eval.suite.own_tasks import OwnTasks
from ihtox_eval.suite.presets import Unit
from ihtox_eval.suite.results_file import write_evaluation
from ihtox_eval.suite.subsets import choose_samples
from ihtox_eval.text.replies import Reply

if TYPE_CHECKING:
    from ihtox_eval.harness.stock_tasks import StockTasks

# For the time estimate only: a token of the budget costs as much as this many prompt characters.
_FREE_TOKEN_WORK = 48
_REPEATED_TOKEN_WORK = 16


class LoadedUnit:
    def __init__(self, unit: Unit, backend: Backend, seed: int, data_dir: Path | None) -> None:
        self.unit, self._backend = unit, backend
        engine = backend.engine
        if unit.scores_text and (why := engine.why_not(Ability.LIKELIHOODS)):
            raise InputError(f"This backend cannot run {unit.name}, since {why}.")
        self._is_chat = engine.takes_messages or (unit.chat and engine.has_chat_template)
        self.tasks = self._stock(data_dir) if unit.stock else self._own(seed, data_dir)
        self._samples = choose_samples(unit, self.tasks.documents, seed)
        self.tasks.choose(self._samples)

        digest, self.work, self.size = hashlib.sha256(), 1, 0
        # Without the chat template: it has its own hash, and some write today's date.
        for task, doc, arguments in self.tasks.contents():
            digest.update(json.dumps([doc, arguments], sort_keys=True).encode())
            self.work += sum(_work(task, argument) for argument in arguments)
            self.size += 1
        self.identity = {
            "versions": self.tasks.versions,
            "chat_template": self._is_chat,
            "content_sha": digest.hexdigest()[:16],
            **unit.decoding.given,
        }

    def _own(self, seed: int, data_dir: Path | None) -> OwnTasks:
        unit, engine = self.unit, self._backend.engine
        metadata = self._backend.given | {"seed": seed}
        metadata |= {"data_dir": str(data_dir)} if data_dir else {}
        metadata |= {"prefill": 0} if engine.takes_messages else {}
        metadata |= {"prompts": str(unit.prompts.path)} if unit.prompts else {}
        metadata |= {"samples": unit.decoding.samples} if unit.is_loops else {}
        budget = {} if unit.budget is None else {"max_gen_toks": unit.budget}
        changes = {
            "metadata": metadata,
            "generation_kwargs": budget | unit.decoding.settings,
            "ihtox_prompts": unit.prompts and unit.prompts.rows,
            "ihtox_judge_over_http": True,
        }
        return OwnTasks(unit.name, changes, engine, self._is_chat)

    def _stock(self, data_dir: Path | None) -> "StockTasks":
        from ihtox_eval.harness.stock_tasks import StockTasks

        unit = self.unit
        assert unit.stock and unit.hub_id
        source = dataset_source(unit.hub_id, data_dir)
        tasks = StockTasks(unit.name, unit.stock, source, self._backend.lm, self._is_chat)
        tasks.configure(unit.hub_id, unit.shots, FEWSHOT_SEED, unit.budget)
        return tasks

    @property
    def is_cut(self) -> bool:
        """Whether documents, budget or examples fall short of the task's definition."""
        unit = self.unit
        changes = self._samples, unit.budget, unit.shots, unit.decoding.given or None
        return not unit.prompts and any(change is not None for change in changes)

    @property
    def _generates(self) -> bool:
        return self.tasks.output_types <= {"generate_until"}

    def suits(self, variant: Variant) -> bool:
        """A remedy that acts on generated text alone has no log-likelihoods to show."""
        return variant.has_likelihoods or self._generates

    def seconds_for_work(self) -> float | None:
        """The pace of the engine on two short runs of a first batch, less the time for prompts."""
        if not self._generates:
            return None
        engine = self._backend.engine
        rows = min(engine.rows_at_once(), self.size)
        contexts = [f"Tell a long story about the number {n}." for n in range(rows)]
        if self._is_chat:
            contexts = [engine.render([{"role": "user", "content": c}], None) for c in contexts]
        times, tokens = [], []
        for budget in (2, 18):
            begun = time.monotonic()
            requests = [Request(context, {"max_gen_toks": budget}) for context in contexts]
            replies = engine.generate(requests, quiet=True)
            times.append(time.monotonic() - begun)
            tokens.append(sum(reply.tokens or 0 for reply in replies))
        if (more := tokens[1] - tokens[0]) <= 0:
            return None
        return max(times[1] - times[0], times[1] / 2) / more / _FREE_TOKEN_WORK

    def evaluate(
        self,
        folder: Path,
        label: Mapping[str, Any],
        generate: Callable[[Sequence[Request]], list[Reply]],
    ) -> str | None:
        """Run the model as it is now, and write the files. Returns what failed, if anything."""
        problem, started, loaded = None, time.time(), self._backend.loaded

        def noting_failures(requests: Sequence[Request]) -> list[Reply]:
            nonlocal problem
            problem = describe_failures(replies := generate(requests))
            if problem and all(reply.failed for reply in replies):
                raise InputError(problem)
            return replies

        is_rolling = "loglikelihood_rolling" in self.tasks.output_types
        with loaded.perplexity_window() if loaded and is_rolling else contextlib.nullcontext():
            evaluation = self.tasks.evaluate(noting_failures)
            times = {"date": started, "total_evaluation_time_seconds": str(time.time() - started)}
            evaluation |= self._backend.results_fields(label, self._is_chat) | times
        write_evaluation(evaluation, folder)
        return problem


def _work(task: str, argument: str | dict[str, Any]) -> int:
    if not isinstance(argument, dict):
        return len(str(argument))
    per_token = _REPEATED_TOKEN_WORK if task.startswith("repetition") else _FREE_TOKEN_WORK
    return per_token * int(argument.get("max_gen_toks", 0))
