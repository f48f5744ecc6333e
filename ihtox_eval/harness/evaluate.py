"""lm-eval's `evaluate`, with an engine answering the tasks' generation requests."""

import contextlib
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.model import CachingLM, hash_args
from lm_eval.evaluator_utils import _handle_back_comp
from lm_eval.models.utils import normalize_gen_kwargs

from ihtox_eval.engines.base import Answer, Engine, describe_failures
from ihtox_eval.engines.request import Request, key_of
from ihtox_eval.errors import InputError
from ihtox_eval.harness.engines import engine_for, reply_of
from ihtox_eval.patching import replaced
from ihtox_eval.text.replies import Reply

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

Generate = Callable[[Sequence[Instance]], list[Reply]]


def request_of(instance: Instance) -> Request:
    """Our tasks attach their own request to lm-eval's."""
    context, settings = instance.args
    own: Request | None = getattr(instance, "ihtox_request", None)
    if own and (own.context, own.settings) == (context, settings):
        return own
    normalize_gen_kwargs(settings)  # for its warnings about settings that contradict each other
    return Request(context, settings, instance.task_name or "", instance.doc)


def generate_cached(
    lm: Any, engine: Engine, instances: Sequence[Instance], quiet: bool = False
) -> list[Reply]:
    """Each reply goes to any --use_cache file as it arrives, so an interrupted run keeps it."""

    def keep(request: Request, reply: Reply) -> None:
        arguments = request.context, request.settings
        if not reply.failed:
            lm.cache_hook.add_partial("generate_until", arguments, Answer.of(reply))

    return engine.generate(list(map(request_of, instances)), keep, quiet or lm.rank > 0)


def evaluate_ours(evaluate: Callable[..., Any], lm: Any, task_dict: Any, **options: Any) -> Any:
    """What plain `lm_eval` runs: our tasks get an engine, and all others run as without us."""
    tasks = task_dict["tasks"] if "tasks" in task_dict else _handle_back_comp(task_dict)[1]
    ours = {name: task for name, task in tasks.items() if hasattr(task, "ihtox_engine")}
    run = functools.partial(evaluate, lm=lm, task_dict=task_dict, **options)
    if not ours:
        return run()
    model = lm.lm if isinstance(lm, CachingLM) else lm
    engine = engine_for(model)
    for task in ours.values():
        task.ihtox_engine = engine
    try:
        results = evaluate_with(model, functools.partial(generate_cached, model, engine), ours, run)
    finally:
        for task in ours.values():
            task.ihtox_engine = None
            for instance in _failed(task) if model is not lm else ():  # the next run must ask again
                lm.dbdict.pop(hash_args("generate_until", instance.args), None)
    if problem := describe_failures(replies := replies_of(ours)):
        if all(reply.failed for reply in replies):
            raise InputError(problem)
        logger.warning("%s They count in no figure, so this run is incomplete.", problem)
    return results


def evaluate_with(
    lm: Any, generate: Generate, tasks: Mapping[str, Any], run: Callable[[], Any]
) -> Any:
    """The results of `run`, which evaluates `tasks`, and perhaps others, on `lm`.

    A failed request gets the metric `failed` and no other. Samples say why each reply ended.
    """
    tasks = {name: task for name, task in tasks.items() if task.OUTPUT_TYPE == "generate_until"}
    stock = lm.generate_until

    def generate_until(instances: Sequence[Instance], **options: Any) -> list[str]:
        ours = map(Answer.of, generate([i for i in instances if i.task_name in tasks]))
        others = [instance for instance in instances if instance.task_name not in tasks]
        theirs = iter(stock(others, **options) if others else ())
        return [next(ours if instance.task_name in tasks else theirs) for instance in instances]

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(lm, "generate_until", generate_until))
        for task in tasks.values():
            stack.enter_context(replaced(task, "process_results", _counting_failures(task)))
        results = run()
    for name, task in tasks.items():
        for row in (results or {}).get("samples", {}).get(name, ()):
            row |= (reply := reply_of(row["resps"][0][0])).details
            if hasattr(task, "ihtox_engine"):  # one of ours
                row |= task.own.notes(row["doc"], reply, row)
    return results


def replies_of(tasks: Mapping[str, Any]) -> list[Reply]:
    """Of tasks that have been evaluated."""
    generating = [task for task in tasks.values() if task.OUTPUT_TYPE == "generate_until"]
    return [reply_of(instance.resps[0]) for task in generating for instance in task.instances]


def _failed(task: Any) -> list[Instance]:
    return [i for i in task.instances or () if i.resps and reply_of(i.resps[0]).failed]


def _counting_failures(task: Any) -> Callable[[Any, Any], dict[str, Any]]:
    score = task.process_results
    failed = functools.cache(lambda: {key_of(instance.doc) for instance in _failed(task)})

    def process_results(doc: Any, results: Any) -> dict[str, Any]:
        if not failed():
            return dict(score(doc, results))
        task._aggregation_list["failed"], task._higher_is_better["failed"] = mean, None
        return (
            {"failed": 1.0} if key_of(doc) in failed() else {**score(doc, results), "failed": 0.0}
        )

    return process_results
