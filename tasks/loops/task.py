"""The loop tasks: conversations, checks, several samples of a prompt, and their seeds."""

import contextlib
import json
import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.request import Request, key_of
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.logs.prompt_files import PromptRow, read_prompts
from ihtox_eval.prompts.checks import failed_check
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.suite.task import Doc, Task, Template
from ihtox_eval.text.replies import Reply

from .scoring import score_reply

_MAX_SAMPLES = 1024
_OF_THE_WHOLE_TEXT = ("loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share", "length")


class LoopTask(Task):
    counts_tokens = False

    def documents(self) -> list[dict[str, Any]]:
        """The replies to one prompt form a cluster, also where a file holds that prompt twice."""
        samples = self.metadata.get("samples", 1)
        if type(samples) is not int or not 1 <= samples <= _MAX_SAMPLES:
            raise InputError(f"samples must be from 1 to {_MAX_SAMPLES}, not {samples!r}.")
        documents: list[dict[str, Any]] = []
        seen: Counter[str] = Counter()
        for row in self.rows():
            cluster = key_of(row)[:12]
            numbers = range(seen[cluster], seen[cluster] + samples)
            documents += [row | {"cluster": cluster, "sample": number} for number in numbers]
            seen[cluster] += samples
        return documents

    def rows(self) -> Iterable[dict[str, Any]]:
        """One for each prompt."""
        load = pkgutil.resolve_name(self.config["ihtox_documents"])
        return list(load(self.metadata.get("data_dir"))[self.config["test_split"]])

    def prompt(self, doc: Doc) -> Prompt:
        """A document's whole prompt, with its checks."""
        if "row" in doc:
            return Prompt.model_validate_json(doc["row"])
        return Prompt(prompt=doc["prefix"])

    def prepare(self, engine: Engine | None, is_chat: bool) -> None:
        super().prepare(engine, is_chat)
        # Replies end early only where the headline is a verdict, and the engine can follow them.
        can_follow = engine and Ability.CONTINUING not in engine.lacks
        has_verdict = self.config["metric_list"][0]["metric"] in ("usable", "degenerate_rate")
        if not (can_follow and has_verdict and self.settings.get(STOP_STUCK)):
            self.settings.pop(STOP_STUCK, None)

    def settings_for(self, doc: Doc, context: Any) -> dict[str, Any]:
        settings = super().settings_for(doc, context)
        # A temperature alone would sample on a server, and leave a local model greedy.
        if settings.get("temperature"):
            settings["do_sample"] = True
        elif settings.get("do_sample"):
            settings["temperature"] = 1.0
        elif self.metadata.get("samples", 1) > 1:
            raise InputError("Greedy samples would all be the same. Give a temperature above 0.")
        if settings.get("do_sample"):
            seed = settings.get("seed", self.metadata.get("seed", 0))
            settings["seed"] = int(key_of(seed, doc["cluster"], doc["sample"])[:12], 16) % 2**31
        return settings

    def failure(self, doc: Doc, reply: Reply) -> str | None:
        return failed_check(self.prompt(doc), reply)

    def score(self, doc: Doc, reply: Reply) -> dict[str, float]:
        changed = _OF_THE_WHOLE_TEXT if self.settings.get(STOP_STUCK) else ()
        listed = {entry["metric"] for entry in self.config["metric_list"]}.difference(changed)
        metrics = score_reply(self.prompt(doc), reply, partial(self.failure, doc))
        return {name: value for name, value in metrics.items() if name in listed}

    def notes(self, doc: Doc, reply: Reply, metrics: Mapping[str, Any]) -> dict[str, Any]:
        is_wrong = metrics.get("wrong_rate")
        return {"failed_check": self.failure(doc, reply)} if is_wrong else {}


class CustomTask(LoopTask):
    """The prompts of the user's file. All of each reaches the model, or its line is refused."""

    def rows(self) -> Iterable[dict[str, Any]]:
        if not (name := self.metadata.get("prompts")):
            raise InputError(
                'loops_custom needs a file of prompts. Add --metadata \'{"prompts": "FILE"}\'.'
            )
        self._file = Path(str(name)).expanduser()
        self._rows: dict[str, list[PromptRow]] = {}  # a file can hold one prompt several times
        # The suite has read the file already, to refuse a bad row before the wait for the model.
        for found in self.config.get("ihtox_prompts") or read_prompts(self._file):
            self._rows.setdefault(row := found.prompt.to_json(), []).append(found)
            said = found.prompt.chat[-1].get("content")
            yield {"prompt": said if isinstance(said, str) else json.dumps(said), "row": row}

    def _row(self, doc: Doc) -> PromptRow:
        return self._rows[doc["row"]][int(doc["sample"] // self.metadata.get("samples", 1))]

    def prompt(self, doc: Doc) -> Prompt:
        return self._row(doc).prompt

    def notes(self, doc: Doc, reply: Reply, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Not in the document itself, whose hash must not change when the file is reordered."""
        row = self._row(doc)
        place = {"prompt_line": row.line} | ({"prompt_id": row.id} if row.id else {})
        return place | super().notes(doc, reply, metrics)

    def context(self, doc: Doc, template: Template | None, system: str | None = None) -> Any:
        prompt = self.prompt(doc)
        if not (prompt.messages or prompt.tools or prompt.response_format):
            return super().context(doc, template, system)
        opening = [{"role": "system", "content": system}] if system else []
        with self._engine_for(doc) as engine:
            return engine.render(opening + prompt.chat, prompt.tools)

    def settings_for(self, doc: Doc, context: Any) -> dict[str, Any]:
        with self._engine_for(doc) as engine:
            prompt, settings = self.prompt(doc), super().settings_for(doc, context)
            stops = [*Request(context, settings).stops, *prompt.stop]
            return settings | engine.request_fields(prompt) | {"until": stops}

    @contextlib.contextmanager
    def _engine_for(self, doc: Doc) -> Iterator[Engine]:
        """Its refusals get the prompt's line."""
        if self.engine is None:
            raise InputError("Call ihtox_eval.register() before you import lm-eval's `evaluate`.")
        try:
            yield self.engine
        except InputError as error:
            line, cause = self._row(doc).line, str(error).rstrip(".")
            raise InputError(f"{self._file}, line {line}: {cause}.") from None
