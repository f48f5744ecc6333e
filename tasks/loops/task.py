"""The lm-eval class behind the loop tasks: conversations, checks, samples and their seeds."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
from lm_eval.api.instance import Instance
from lm_eval.models.utils import normalize_gen_kwargs

from ihtox_eval.engines.base import Engine
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability

from ..base import UncachedTask
from .documents import prompt_of

_MAX_SAMPLES = 1024
_OF_THE_WHOLE_TEXT = ("loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share", "length")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _with_samples(documents: Iterable[dict[str, Any]], samples: int) -> Iterator[dict[str, Any]]:
    """The replies to one prompt form a cluster, also where a file holds that prompt twice."""
    seen: Counter[str] = Counter()
    for document in documents:
        cluster = _digest(document)
        for _ in range(samples):
            yield document | {"cluster": cluster, "sample": seen[cluster]}
            seen[cluster] += 1


class LoopTask(UncachedTask):
    counts_tokens = False

    def download(self, dataset_kwargs: Any = None, **options: Any) -> None:
        samples = self.config.metadata.get("samples", 1)
        if type(samples) is not int or not 1 <= samples <= _MAX_SAMPLES:
            raise InputError(f"samples must be from 1 to {_MAX_SAMPLES}, not {samples!r}.")
        split = self.config.test_split
        documents = list(_with_samples(self.documents(), samples))
        self.dataset = {split: datasets.Dataset.from_list(documents)}

    def documents(self) -> Iterable[dict[str, Any]]:
        return list(self.config.custom_dataset(**self.config.metadata)[self.config.test_split])

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Instance:
        request: Instance = super().construct_requests(doc, ctx, **kwargs)
        settings, metadata = request.args[1], self.config.metadata
        # A temperature alone would sample on a server, and leave a local model greedy.
        if settings.get("temperature"):
            settings["do_sample"] = True
        elif settings.get("do_sample"):
            settings["temperature"] = 1.0
        elif metadata.get("samples", 1) > 1:
            raise InputError("Greedy samples would all be the same. Give a temperature above 0.")
        if STOP_STUCK in settings and not (settings[STOP_STUCK] and self._may_stop()):
            del settings[STOP_STUCK], self.config.generation_kwargs[STOP_STUCK]
        if settings.get("do_sample"):
            seed = settings.get("seed", metadata.get("seed", 0))
            settings["seed"] = int(_digest(seed, doc["cluster"], doc["sample"]), 16) % 2**31
        return request

    def _may_stop(self) -> bool:
        """Only where the headline is a verdict, and the engine can follow a reply."""
        can_follow = self.ihtox_engine and Ability.CONTINUING not in self.ihtox_engine.lacks
        return bool(can_follow) and self.config.metric_list[0]["metric"] == "usable"

    def process_results(self, doc: dict[str, Any], results: Any) -> dict[str, float]:
        metrics = super().process_results(doc, results)
        changed = _OF_THE_WHOLE_TEXT if self.config.generation_kwargs.get(STOP_STUCK) else ()
        listed = {entry["metric"] for entry in self.config.metric_list}.difference(changed)
        return {name: value for name, value in metrics.items() if name in listed}


class CustomTask(LoopTask):
    """The prompts of the user's file. All of each reaches the model, or its line is refused."""

    def documents(self) -> Iterable[dict[str, Any]]:
        if not (name := self.config.metadata.get("prompts")):
            raise InputError(
                'loops_custom needs a file of prompts. Add --metadata \'{"prompts": "FILE"}\'.'
            )
        self._file = Path(str(name)).expanduser()
        self._lines: dict[str, int] = {}
        for line, prompt in read_prompts(self._file):
            self._lines.setdefault(row := prompt.to_json(), line)
            said = prompt.chat[-1].get("content")
            yield {"prompt": said if isinstance(said, str) else json.dumps(said), "row": row}

    def fewshot_context(self, doc: dict[str, Any], *args: Any, **options: Any) -> Any:
        prompt = prompt_of(doc)
        if not (prompt.messages or prompt.tools or prompt.response_format):
            return super().fewshot_context(doc, *args, **options)
        system = options.get("system_instruction")
        opening = [{"role": "system", "content": system}] if system else []
        with self._engine_for(prompt) as engine:
            return engine.render(opening + prompt.chat, prompt.tools)

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Instance:
        with self._engine_for(prompt := prompt_of(doc)) as engine:
            request = super().construct_requests(doc, ctx, **kwargs)
            settings = request.args[1]
            settings |= engine.request_fields(prompt)
            settings["until"] = [*normalize_gen_kwargs(settings)["until"], *prompt.stop]
        return request

    @contextlib.contextmanager
    def _engine_for(self, prompt: Prompt) -> Iterator[Engine]:
        """Its refusals get the prompt's line."""
        if self.ihtox_engine is None:
            raise InputError("Call ihtox_eval.register() before you import lm-eval's `evaluate`.")
        try:
            yield self.ihtox_engine
        except InputError as error:
            line, cause = self._lines[prompt.to_json()], str(error).rstrip(".")
            raise InputError(f"{self._file}, line {line}: {cause}.") from None
