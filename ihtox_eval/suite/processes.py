"""The suite under `accelerate launch`. The first process runs it, and all share its requests.

So the folder has one writer, and the documents keep the order that they have in one process.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from lm_eval.api.instance import Instance
from torch import distributed

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.evaluating import key_of
from ihtox_eval.engines.generate import GenerateEngine
from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.io.credentials import redacted
from ihtox_eval.patching import replaced
from ihtox_eval.suite.backend import Backend

_PATIENCE = timedelta(days=7)  # one step can take hours; the launcher ends all if one dies
_SCORING = ("loglikelihood", "loglikelihood_rolling")
_WRITING = "answer_once"

_Requests = Mapping[int, Instance]
_Work = Callable[[_Requests], Iterator[tuple[int, Any]]]


def _is_launched() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_helper() -> bool:
    """Whether this is one of several processes, and not the first."""
    return _is_launched() and os.environ["RANK"] != "0"


def _join() -> Any:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    return distributed.new_group(backend="gloo", timeout=_PATIENCE)


def _scores(score: Any, requests: _Requests) -> Iterator[tuple[int, Any]]:
    return zip(requests, score(list(requests.values())) if requests else (), strict=True)


def _kinds_of_work(backend: Backend) -> dict[str, _Work]:
    """A server's replies are left out: one process asks for as many at once as it should."""
    kinds: dict[str, _Work] = {
        kind: functools.partial(_scores, getattr(backend.lm, kind)) for kind in _SCORING
    }
    if isinstance(backend.engine, GenerateEngine):
        kinds[_WRITING] = backend.engine.answer_once
    return kinds


def help_out(backend: Backend) -> None:
    """Answer the first process's requests until it has no more."""
    group, engine, kinds = _join(), backend.engine, _kinds_of_work(backend)
    while order := _scatter(group, None):
        kind, variant, requests = order
        rolls = kind == "loglikelihood_rolling"
        try:
            engine.switch(variant)
            with backend.perplexity_window() if rolls else contextlib.nullcontext():
                outcome: Any = list(kinds[kind](requests)), engine.notes()
        except Exception as error:  # the first process reports it, and goes on to the next step
            outcome = redacted(cause_of(error), backend.given)
        distributed.gather_object(outcome, dst=0, group=group)


@contextlib.contextmanager
def sharing_work(backend: Backend) -> Iterator[None]:
    """While this is open, the backend's requests go to all processes."""
    if not _is_launched():
        yield
        return
    group = _join()
    with contextlib.ExitStack() as stack:
        for kind, work in _kinds_of_work(backend).items():
            shared = functools.partial(_shared, backend.engine, group, kind, work)
            if kind == _WRITING:
                stack.enter_context(replaced(backend.engine, kind, shared))
            else:
                stack.enter_context(replaced(backend.lm, kind, functools.partial(_listed, shared)))
        yield
    _scatter(group, [None] * group.size())


def _listed(work: _Work, requests: Sequence[Instance], **_: Any) -> list[Any]:
    found = dict(work(dict(enumerate(requests))))
    return [found[index] for index in range(len(requests))]


def _scatter(group: Any, orders: list[Any] | None) -> Any:
    own: list[Any] = [None]
    distributed.scatter_object_list(own, orders, src=0, group=group)
    return own[0]


def _shares(requests: _Requests, count: int) -> list[dict[int, Instance]]:
    """Requests with one context stay together, since they share its work."""
    shares: list[dict[int, Instance]] = [{} for _ in range(count)]
    numbers: dict[str, int] = {}
    for index, r in requests.items():
        number = numbers.setdefault(key_of(r.args[0]), len(numbers))
        # A plain copy: a task's own requests refer to the task, which cannot be sent.
        plain = Instance(r.request_type, {}, r.args, r.idx, (r.task_name, r.doc_id, r.repeats))
        shares[number % count][index] = plain
    return shares


def _shared(
    engine: Engine, group: Any, kind: str, work: _Work, requests: _Requests
) -> Iterator[tuple[int, Any]]:
    shares = _shares(requests, group.size())
    _scatter(group, [(kind, engine.settled_variant(), share) for share in shares])
    outcomes: list[Any] = [None] * group.size()
    try:
        yield from work(shares[0])
    finally:
        distributed.gather_object(None, outcomes, dst=0, group=group)
    for rank, outcome in enumerate(outcomes[1:], 1):
        if isinstance(outcome, str):
            raise InputError(f"Process {rank} failed: {outcome}.")
        engine.add_notes(outcome[1])
        yield from outcome[0]
