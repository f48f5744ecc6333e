"""The suite under `accelerate launch`. The first process runs it, and all share its requests.

So the folder has one writer, and the documents keep the order that they have in one process.
torch and lm-eval are imported only once there are several processes.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ihtox_eval.engines.request import Request, key_of
from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.io.credentials import redacted
from ihtox_eval.patching import replaced

if TYPE_CHECKING:
    from ihtox_eval.harness.model import LmEvalModel

_TIMEOUT = timedelta(days=7)  # one step can take hours; the launcher ends all if one dies
_SCORING = ("loglikelihood", "loglikelihood_rolling")
_GENERATING = "generate"

_Requests = Mapping[int, Any]  # ours for generating, and lm-eval's for scoring
_Work = Callable[[_Requests], Iterator[tuple[int, Any]]]


def _is_launched() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_helper() -> bool:
    """Whether this is one of several processes, and not the first."""
    return _is_launched() and os.environ["RANK"] != "0"


class _Group:
    """All processes, with the first as their leader."""

    def __init__(self) -> None:
        from torch import distributed

        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        self._distributed = distributed
        self._group: Any = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        self.size: int = self._group.size()

    def scatter(self, orders: list[Any] | None = None) -> Any:
        own: list[Any] = [None]
        self._distributed.scatter_object_list(own, orders, src=0, group=self._group)
        return own[0]

    def gather(self, own: Any, outcomes: list[Any] | None = None) -> None:
        self._distributed.gather_object(own, outcomes, dst=0, group=self._group)

    def close(self) -> None:
        """End gloo's threads. One that frees a message while Python exits aborts the process."""
        self._distributed.destroy_process_group(self._group)
        del self._group  # the threads end with the last reference


def _local_engine(model: "LmEvalModel") -> Any:
    """None for a server, which one process asks for as many replies at once as it should."""
    return model.engine if model.engine.limits else None


def _kinds_of_work(model: "LmEvalModel") -> dict[str, _Work]:
    def scores(score: Any, requests: _Requests) -> Iterator[tuple[int, Any]]:
        return zip(requests, score(list(requests.values())) if requests else (), strict=True)

    kinds: dict[str, _Work] = {k: functools.partial(scores, getattr(model.lm, k)) for k in _SCORING}
    return kinds | ({_GENERATING: engine.decode_once} if (engine := _local_engine(model)) else {})


def help_out(model: "LmEvalModel | None") -> None:
    """Answer the first process's requests until it has no more."""
    if model is None:
        return
    group, engine, kinds = _Group(), _local_engine(model), _kinds_of_work(model)
    while order := group.scatter():
        kind, variant, requests = order
        rolls = kind == "loglikelihood_rolling"
        try:
            model.engine.switch(variant)
            with model.perplexity_window() if rolls else contextlib.nullcontext():
                outcome: Any = list(kinds[kind](requests)), engine and engine.notes()
        except Exception as error:  # the first process reports it, and goes on to the next step
            outcome = redacted(cause_of(error), model.arguments)
        group.gather(outcome)
    group.close()


@contextlib.contextmanager
def sharing_work(model: "LmEvalModel | None") -> Iterator[None]:
    """While this is open, a loaded model's requests go to all processes."""
    if model is None or not _is_launched():
        yield
        return
    group = _Group()
    with contextlib.ExitStack() as stack:
        for kind, work in _kinds_of_work(model).items():
            shared = functools.partial(_shared, model, group, kind, work)
            if kind == _GENERATING:
                stack.enter_context(replaced(model.engine, "decode_once", shared))
            else:
                stack.enter_context(replaced(model.lm, kind, functools.partial(_listed, shared)))
        yield
    group.scatter([None] * group.size)
    group.close()


def _listed(work: _Work, requests: Sequence[Any], **_: Any) -> list[Any]:
    found = dict(work(dict(enumerate(requests))))
    return [found[index] for index in range(len(requests))]


def _shares(requests: _Requests, count: int) -> list[dict[int, Any]]:
    """Requests with one context stay together, since they share its work."""
    shares: list[dict[int, Any]] = [{} for _ in range(count)]
    numbers: dict[str, int] = {}
    for index, request in requests.items():
        if isinstance(request, Request):  # without its hooks, since its task cannot be sent
            request = Request(request.context, request.settings, request.task)
        context = request.context if isinstance(request, Request) else request.args[0]
        shares[numbers.setdefault(key_of(context), len(numbers)) % count][index] = request
    return shares


def _shared(
    model: "LmEvalModel", group: _Group, kind: str, work: _Work, requests: _Requests
) -> Iterator[tuple[int, Any]]:
    shares, engine = _shares(requests, group.size), _local_engine(model)
    variant = engine.settled_variant() if engine else model.engine.variant
    group.scatter([(kind, variant, share) for share in shares])
    outcomes: list[Any] = [None] * group.size
    try:
        yield from work(shares[0])
    finally:
        group.gather(None, outcomes)
    for rank, outcome in enumerate(outcomes[1:], 1):
        if isinstance(outcome, str):
            raise InputError(f"Process {rank} failed: {outcome}.")
        if engine:
            engine.add_notes(outcome[1])
        yield from outcome[0]
