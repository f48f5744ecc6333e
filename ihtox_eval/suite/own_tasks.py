"""Running one of our tasks, or a group of them: prompts in, replies out, then their scores."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.request import Request
from ihtox_eval.suite.results_file import Evaluation, evaluation_of, sample_row
from ihtox_eval.suite.task import read_config, task_class
from ihtox_eval.text.replies import Reply

# The first of these metrics that a reply has decides its word in the running counts.
_VERDICTS = {
    "usable": "usable",
    "stuck_rate": "stuck",
    "exact": "exact",
    "exact_match": "exact",
    "runaway": "runaway",
    "derailed": "derailed",
    "cut_off_rate": "cut off",
    "wrong_rate": "wrong",
}


class OwnTasks:
    """`changes` go into each task's config, where `metadata` and `generation_kwargs` are merged."""

    output_types = frozenset({"generate_until"})

    def __init__(
        self, name: str, changes: Mapping[str, Any], engine: Engine, is_chat: bool
    ) -> None:
        self._engine, self._is_chat = engine, is_chat
        config = read_config(name)
        self._group = config if "group" in config else None
        configs = [read_config(member) for member in config["task"]] if self._group else [config]
        for own in configs:
            merged = {k: own[k] | copy.copy(changes[k]) for k in ("metadata", "generation_kwargs")}
            own |= {**changes, **merged}
        self.tasks = {own["task"]: task_class(own)(own) for own in configs}
        self.documents = {name: task.documents() for name, task in self.tasks.items()}
        self.versions = {name: task.metadata["version"] for name, task in self.tasks.items()}

    def choose(self, samples: Mapping[str, Sequence[int]] | None) -> None:
        """Build the requests for these documents of each task; None means all."""
        template = self._engine.apply_template if self._is_chat else None
        self.requests: list[Request] = []
        self._doc_ids: list[int] = []
        for name, task in self.tasks.items():
            task.prepare(self._engine, self._is_chat)
            for doc_id in samples[name] if samples else range(len(self.documents[name])):
                doc = self.documents[name][doc_id]
                self.requests.append(task.request(doc, task.context(doc, template)))
                self._doc_ids.append(doc_id)

    def contents(self) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
        """Each request's task, document and arguments, with JSON in place of the chat template."""
        template = (lambda messages, **_: json.dumps(messages)) if self._is_chat else None
        for r in self.requests:
            yield r.task, r.doc, (self.tasks[r.task].context(r.doc, template), r.settings)

    def contexts(self) -> list[Any]:
        return [request.context for request in self.requests]

    def verdict(self, request: Request, reply: Reply) -> str | None:
        """One word for a reply that has just arrived, if its task can tell that quickly."""
        task = self.tasks[request.task]
        if not task.scores_quickly:
            return None
        metrics = self._early[id(request.doc)] = task.score(request.doc, reply)
        return next((word for name, word in _VERDICTS.items() if metrics.get(name)), None)

    def evaluate(self, generate: Callable[[Sequence[Request]], list[Reply]]) -> Evaluation:
        self._early: dict[int, dict[str, Any]] = {}  # what `verdict` scored, by document
        replies = generate(self.requests)
        rows: dict[str, list[dict[str, Any]]] = {}
        for name, task in self.tasks.items():
            every = zip(self._doc_ids, self.requests, replies, strict=True)
            own = [(doc_id, r, reply) for doc_id, r, reply in every if r.task == name]
            answered = [(request, reply) for _, request, reply in own if not reply.failed]
            task.before_scoring(answered)
            rows[name] = []
            for doc_id, request, reply in own:
                # A failed request gets the metric `failed` and no other.
                early = self._early.get(id(request.doc))
                metrics = {} if reply.failed else early or task.score(request.doc, reply)
                if len(answered) < len(own):
                    metrics["failed"] = float(reply.failed)
                target = task.target(request.doc)
                row = sample_row(doc_id, request, target, reply, metrics)
                rows[name].append(row | task.notes(request.doc, reply, metrics))
        configs = {name: task.config for name, task in self.tasks.items()}
        sizes = {name: len(documents) for name, documents in self.documents.items()}
        return evaluation_of(rows, configs, sizes, self._group)
