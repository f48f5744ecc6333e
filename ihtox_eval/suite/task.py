"""One of our own tasks, without lm-eval: its documents, their prompts, and a reply's scores.

The suite runs these itself. `tasks/adapter.py` presents the same objects to plain `lm_eval`.
"""

import copy
import functools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import yaml

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.request import BUDGET_NAMES, Request
from ihtox_eval.errors import InputError
from ihtox_eval.harness.limits import has_own_penalty, is_served, limits_of
from ihtox_eval.text.replies import Reply

Doc = Mapping[str, Any]
Template = Callable[..., Any]
"""A chat template: from messages to a request's context."""


class Task(ABC):
    """`config` is the task's YAML file, with the model's arguments added to its metadata."""

    counts_tokens = True  # false where the engine's word on why a reply ended is enough
    scores_quickly = True  # so each reply can be scored as it arrives
    engine: Engine | None = None  # None only if lm-eval runs without our hook
    is_chat = False

    def __init__(self, config: dict[str, Any]) -> None:
        self.config, self.name, self.metadata = config, config["task"], config["metadata"]
        self.settings: dict[str, Any] = config["generation_kwargs"]
        self.limits = limits_of(self.metadata, self.counts_tokens)
        if has_own_penalty(self.metadata):
            # The engine hides it anyway. Named here, it is recorded and is part of cache keys.
            self.settings["repetition_penalty"] = 1.0

    @classmethod  # noqa: B027
    def check_data(cls, data_dir: Path | None) -> None:
        """Refuse missing data or packages before the wait for a model."""

    @abstractmethod
    def documents(self) -> list[dict[str, Any]]:
        """The rows that the samples store under `doc`."""

    @abstractmethod
    def score(self, doc: Doc, reply: Reply) -> dict[str, Any]:
        """The metrics of a reply that did not fail."""

    def prepare(self, engine: Engine | None, is_chat: bool) -> None:
        """Called before any request is built, so that it can refuse what would fail later."""
        self.engine, self.is_chat = engine, is_chat

    def before_scoring(self, answered: Sequence[tuple[Request, Reply]]) -> None:  # noqa: B027
        """Called with all replies that did not fail, for work that is quicker in one batch."""

    def notes(self, doc: Doc, reply: Reply, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """What a sample stores for its reader, beside the metrics."""
        return {}

    def text(self, doc: Doc) -> str:
        return _filled(self.config["doc_to_text"], doc)

    def target(self, doc: Doc) -> str:
        return _filled(self.config["doc_to_target"], doc)

    def prefill(self, doc: Doc) -> str:
        """The start of the answer, which the model continues."""
        return _filled(self.config.get("gen_prefix", ""), doc)

    def context(self, doc: Doc, template: Template | None, system: str | None = None) -> Any:
        """The prompt as the model gets it. It is what lm-eval would build, with no examples."""
        text, prefill = self.text(doc), self.prefill(doc)
        if template is None:
            is_spaced = not prefill or text[-1:].isspace() or prefill[0].isspace()
            delimiter = "" if is_spaced else self.config.get("target_delimiter", " ")
            return (system or "") + text + delimiter + prefill
        turns = {"system": system, "user": text, "assistant": prefill}
        messages = [{"role": role, "content": said} for role, said in turns.items() if said]
        return template(messages, add_generation_prompt=not prefill)

    def request(self, doc: Doc, context: Any) -> Request:
        if self.prefill(doc) and not isinstance(context, str):
            raise InputError(
                "The prompt goes out as chat messages, and a chat API can't continue a prefilled "
                "answer. Add --metadata '{\"prefill\": 0}', or see docs/servers.md."
            )
        return Request(context, self.settings_for(doc, context), self.name, doc)

    def settings_for(self, doc: Doc, context: Any) -> dict[str, Any]:
        """The generation settings for one document. Refuses a budget that does not fit."""
        # lm-eval's API clients differ in which of these names they prefer.
        budget = max(int(self.settings.get(name) or 0) for name in BUDGET_NAMES)
        # Without these checks, `hf` would cut the prompt and a server would cut the reply.
        room = self.engine.room_after(context) if self.engine else None
        if room is not None and room < budget:
            raise InputError(
                f"the model's context has room for {max(room, 0)} tokens after this prompt, "
                f"and the budget is {budget}. Lower the budget, or shorten the prompt"
            )
        window, tokenizer = self.limits.window(context), self.limits.tokenizer
        if window is not None and is_served(self.metadata):
            # Without a tokenizer we count words, which are fewer.
            pieces = str(context).split() if tokenizer is None else tokenizer.encode(str(context))
            if (total := budget + len(pieces)) > window:
                raise InputError(
                    f"{self.name} has a budget of {budget} tokens, {total} with the prompt, but "
                    f"the context window is {window}. Raise max_length and the server's context."
                )
        return copy.deepcopy(self.settings)


def _filled(field: str, doc: Doc) -> str:
    """As in lm-eval's YAML files, `field` names a column or is a Jinja template."""
    return str(doc[field]) if field in doc else _compiled(field).render(**doc)


@functools.cache
def _compiled(source: str) -> jinja2.Template:
    template: jinja2.Template = jinja2.Template(source, keep_trailing_newline=True)
    return template


class _Loader(yaml.SafeLoader):
    """Leaves lm-eval's `!function` as a dotted name, since some of those import lm-eval."""


_Loader.add_constructor("!function", lambda _, node: node.value)


def read_config(name: str) -> dict[str, Any]:
    """The YAML file of one of our tasks or groups, with the files that it includes."""
    return _read_yaml(next(Path(str(files("ihtox_eval.tasks"))).rglob(f"{name}.yaml")))


def _read_yaml(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = yaml.load(path.read_bytes(), _Loader)
    included = config.pop("include", None)
    return _read_yaml(path.parent / included) | config if included else config


def task_class(config: Mapping[str, Any]) -> type[Task]:
    kind: type[Task] = pkgutil.resolve_name(config["ihtox_task"])
    return kind
