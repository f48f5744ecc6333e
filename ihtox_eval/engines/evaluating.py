"""lm-eval's `evaluate`, with an engine answering the tasks' generation requests."""

import contextlib
import functools
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.model import CachingLM, hash_args
from lm_eval.evaluator_utils import _handle_back_comp

from ihtox_eval.engines import engine_for
from ihtox_eval.engines.base import Answer, Engine, reply_of
from ihtox_eval.errors import InputError
from ihtox_eval.patching import added, replaced
from ihtox_eval.text.replies import Reply

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

Known = Mapping[str, Reply]
"""Replies that need not be asked for again, by `key_of` their arguments."""


def key_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def evaluate_ours(evaluate: Callable[..., Any], lm: Any, task_dict: Any, **options: Any) -> Any:
    """What plain `lm_eval` runs: our tasks get an engine, and all others run as without us."""
    tasks = task_dict["tasks"] if "tasks" in task_dict else _handle_back_comp(task_dict)[1]
    ours = {name: task for name, task in tasks.items() if hasattr(task, "ihtox_engine")}
    run = functools.partial(evaluate, lm=lm, task_dict=task_dict, **options)
    if not ours:
        return run()
    if not isinstance(lm, CachingLM):
        return evaluate_with(engine_for(lm), ours, run)
    try:
        return evaluate_with(engine_for(lm.lm), ours, run)
    finally:
        for request in _failed(ours):  # the next run must ask again
            lm.dbdict.pop(hash_args("generate_until", request.args), None)


def evaluate_with(
    engine: Engine, tasks: Mapping[str, Any], run: Callable[[], Any], known: Known | None = None
) -> Any:
    """The results of `run`, which evaluates `tasks`, and perhaps others, on the engine's model.

    A failed request gets the metric `failed` and no other. Samples say why each reply ended.
    """
    tasks = {name: task for name, task in tasks.items() if task.OUTPUT_TYPE == "generate_until"}
    with contextlib.ExitStack() as stack:
        answer = functools.partial(_answer, engine, engine.lm.generate_until, tasks, known or {})
        stack.enter_context(replaced(engine.lm, "generate_until", answer))
        for task in tasks.values():
            stack.enter_context(added(task, "ihtox_engine", engine))
            stack.enter_context(replaced(task, "process_results", _counting_failures(task)))
        results = run()
    if problem := describe_failures(tasks):
        if len(_failed(tasks)) == sum(len(task.instances) for task in tasks.values()):
            raise InputError(problem)
        logger.warning("%s They count in no figure, so this run is incomplete.", problem)
    for name in tasks:
        for row in (results or {}).get("samples", {}).get(name, ()):
            reply = reply_of(row["resps"][0][0])
            row |= {name: v for name, v in asdict(reply).items() if v and name != "text"}
    return results


def describe_failures(tasks: Mapping[str, Any]) -> str | None:
    """How many requests of these evaluated tasks failed, and the most common cause."""
    causes = Counter(str(reply_of(request.resps[0]).error) for request in _failed(tasks))
    if not causes:
        return None
    total = sum(len(task.instances) for task in tasks.values())
    return f"{causes.total()} of {total} requests failed ({causes.most_common(1)[0][0]})."


def _failed(tasks: Mapping[str, Any]) -> list[Instance]:
    requests = (request for task in tasks.values() for request in task.instances or ())
    return [
        r
        for r in requests
        if r.resps and isinstance(r.resps[0], Answer) and r.resps[0].reply.failed
    ]


def _answer(
    engine: Engine,
    stock: Callable[..., list[str]],
    tasks: Mapping[str, Any],
    known: Known,
    requests: Sequence[Instance],
    **options: Any,
) -> list[str]:
    ours = {i: request for i, request in enumerate(requests) if request.task_name in tasks}
    keys = {i: key_of(*request.args) for i, request in ours.items()}
    found = {i: known[key] for i, key in keys.items() if key in known}
    if missing := {i: request for i, request in ours.items() if i not in found}:
        found |= zip(missing, engine.generate(list(missing.values())), strict=True)
    for index, request in ours.items():
        if as_scorable := getattr(tasks[request.task_name], "as_scorable", None):  # not stock ones
            found[index] = as_scorable(request.doc, found[index])
    others = [request for i, request in enumerate(requests) if i not in ours]
    texts = iter(stock(others, **options) if others else ())
    return [Answer.of(found[i]) if i in ours else next(texts) for i in range(len(requests))]


def _counting_failures(task: Any) -> Callable[[Any, Any], dict[str, Any]]:
    score = task.process_results
    failed = functools.cache(lambda: {key_of(request.doc) for request in _failed({"": task})})

    def process_results(doc: Any, results: Any) -> dict[str, Any]:
        if not failed():
            return dict(score(doc, results))
        task._aggregation_list["failed"], task._higher_is_better["failed"] = mean, None
        return (
            {"failed": 1.0} if key_of(doc) in failed() else {**score(doc, results), "failed": 0.0}
        )

    return process_results
