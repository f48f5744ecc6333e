"""The engine of `ihtox-descaled`: packed passes where a model allows them, and all remedies."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch

from ihtox_eval.engines.local.generate import GenerateEngine
from ihtox_eval.engines.local.jobs import (
    PLAIN_GREEDY,
    Work,
    cut_left,
    effective_settings,
    split_sampling,
)
from ihtox_eval.engines.local.shared_starts import SharedStart
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.heads.selection import select_heads
from ihtox_eval.local import decoding, scoring
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.generate_hooks import hook_generate
from ihtox_eval.local.head_scaling import DescaledModel, descale, uncompiled
from ihtox_eval.local.packed_check import why_not_packed
from ihtox_eval.local.prepacked_weights import layers_to_prepack
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.descaling import Head
from ihtox_eval.remedies.variant import Variant

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers


class DescaledEngine(GenerateEngine):
    loaded: Any  # an Anatomy, unless there is a reason `why_no_heads`
    why_no_heads: str | None = None
    why_not_packed: str | None  # why the model runs by its own forward pass
    _starts: defaultdict[str, SharedStart] | None = None  # by request

    def __init__(self, lm: Any, batch_size: Callable[[], int]) -> None:
        super().__init__(lm, batch_size)
        with uncompiled():
            try:
                self.loaded = Anatomy(lm.model)
                self.why_not_packed = why_not_packed(self.loaded)
            except InputError as error:
                self.why_no_heads, self.why_not_packed = str(error), "its heads cannot be located"
        if self.why_not_packed:
            logger.info("Using the model's own, slower forward pass: %s.", self.why_not_packed)
        packs = not self.why_not_packed and lm.mixed_precision_dtype is None
        with uncompiled(), torch.no_grad():
            self._to_pack = layers_to_prepack(self.loaded) if packs else []

    @property
    def lacks(self) -> Mapping[Ability, str]:
        heads = {Ability.HEAD_HOOKS: self.why_no_heads} if self.why_no_heads else {}
        return heads | {k: v for k, v in super().lacks.items() if k is Ability.CONTINUING}

    def switch(self, variant: Variant) -> None:
        if Ability.CONTINUING in variant.needs and (why := self.why_not(Ability.CONTINUING)):
            raise InputError(f"This model cannot be guarded, since {why}.")
        self.heads = self._select(variant) if variant.descaling.is_on else []
        self.variant = variant
        # For `clock=loop`: tokens by task and by whether they were descaled. Each process
        # counts its own, and `share_counts` adds them up.
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._shared_counts: Counter[tuple[str, bool]] = Counter()
        self._paths: list[dict[str, Any]] = []
        self._penalties = variant.logit_edit(self.lm.tokenizer)

    def _select(self, variant: Variant) -> list[Head]:
        """Rank 0 chooses for all: other machines have another cache and may round differently."""
        if self.why_no_heads:
            raise InputError(self.why_no_heads)
        wanted = variant.descaling.heads, variant.descaling.top_percent
        outcome: list[Any] = [None]
        if self.lm.rank == 0:
            try:
                with uncompiled():
                    outcome[0] = select_heads(self.loaded, self.lm.tokenizer, *wanted)
            except InputError as error:
                outcome[0] = error
        if self.lm.world_size > 1:
            torch.distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return list(outcome[0])

    def describe(self) -> dict[str, Any]:
        """What ran, for a results file."""
        lm = self.lm
        name = lm.pretrained if isinstance(lm.pretrained, str) else lm.config.name_or_path
        return {
            "model": "+".join(filter(None, [name, lm.peft, lm.delta])),
            "fingerprint": self.loaded.fingerprint,
            "variant": self.variant.model_dump(),
            "heads": [str(head) for head in self.heads],
            "device": str(lm.device).replace("cpu:0", "cpu"),  # as accelerate names it
            "dtype": self.loaded.dtype_name,
            "forward": "own" if self.why_not_packed else "packed",
            "why_not_packed": self.why_not_packed,
            "decoding": list(self._paths),
        }

    @contextlib.contextmanager
    def descaled(self) -> Iterator[DescaledModel]:
        precision = self.lm.mixed_precision_dtype
        with (
            torch.autocast(self.lm.device.type, precision, enabled=precision is not None),
            descale(self.loaded, self.variant, self.heads) as model,
        ):
            yield model

    @contextlib.contextmanager
    def generating(self, skips_descaling: bool = False) -> Iterator[None]:
        heads = [] if skips_descaling else self.heads
        with (
            super().generating(),
            hook_generate(self.loaded, self.lm.tokenizer, self.variant, heads),
        ):
            yield

    def note_tokens(self, task: str, prompt: Sequence[int], new: Sequence[int]) -> None:
        if self.variant.descaling.waits_for_loops:
            times = Clock(self.variant, prompt).times(new, 0, len(new))
            self._counts.update((task, t > 0) for t in times)

    def share_counts(self, processes: int) -> None:
        """Add up what all processes have counted. All must call this equally often."""
        parts: list[Any] = [self._counts] * processes
        if processes > 1 and self.variant.descaling.waits_for_loops:
            torch.distributed.all_gather_object(parts, self._counts)
        self._shared_counts, self._counts = sum(parts, self._shared_counts), Counter()

    def descaled_tokens(self) -> dict[str, dict[str, float]]:
        """By task: its tokens, and how many were descaled (the stored key is `gated`)."""
        found, counts = {}, self._shared_counts + self._counts
        for task in sorted({task for task, _ in counts}):
            descaled = counts[task, True]
            tokens = descaled + counts[task, False]
            found[task] = {"tokens": tokens, "gated": descaled, "share": descaled / tokens}
        return found

    def settled_variant(self) -> Variant:
        heads = {"heads": "+".join(map(str, self.heads))} if self.heads else {}
        settled: Variant = self.variant.model_copy(update=heads)
        return settled

    def notes(self) -> Any:
        return self._paths, self._counts

    def add_notes(self, notes: Any) -> None:
        self._paths += [path for path in notes[0] if path not in self._paths]
        self._counts += notes[1]

    def share_starts(self) -> None:
        self._starts = defaultdict(SharedStart)

    def _decode(self, work: Work, batch_size: int) -> Iterator[tuple[int, list[int]]]:
        fast = {i: job for i, (request, job) in work.items() if self._takes_fast_path(request, job)}
        slow = {index: pair for index, pair in work.items() if index not in fast}
        if self._starts is not None:
            for index, job in list(fast.items()):
                start = self._starts[work[index][0].key]
                if not (new := start.replay(job, self.variant)):
                    fast[index] = start.recording(job, self.variant)
                elif again := job.next_attempt and job.next_attempt(new):
                    fast[index] = again
                else:
                    del fast[index]
                    yield index, new
        if fast:
            indices, jobs = list(fast), list(fast.values())
            with self.descaled() as model:
                found = decoding.decode(model, jobs, batch_size, self.lm.speculate, self._to_pack)
                yield from ((indices[place], tokens) for place, tokens in found)
        yield from super()._decode(slow, batch_size)

    def _takes_fast_path(self, request: Request, job: decoding.Job) -> bool:
        """Also notes the request's path for the results."""
        settings = effective_settings(request)
        fast = settings == PLAIN_GREEDY and not self.why_not_packed
        fast = fast and len(job.prompt) + job.budget <= self.loaded.stable_length
        path = "speculative" if self.lm.speculate and not self._penalties else "greedy"
        if sampler := split_sampling(request)[0]:
            drawn = {name: value for name, value in asdict(sampler).items() if name != "seed"}
            settings |= drawn | {"do_sample": True}
        record = {"path": path if fast else "generate", "settings": settings}
        if record not in self._paths:
            self._paths.append(record)
        return fast

    def score(
        self, pairs: Sequence[tuple[list[int], list[int]]], batch_size: int
    ) -> Iterator[tuple[int, scoring.Score]]:
        """Each index of a (context, continuation) with its score, in any order."""
        score = scoring.score_padded if self.why_not_packed else scoring.score_packed
        fitted = [self._fit_window(*pair) for pair in pairs]
        with self.descaled() as model:
            yield from score(model, fitted, batch_size, self.lm.softmax_dtype)

    def _fit_window(self, context: list[int], scored: list[int]) -> tuple[list[int], list[int]]:
        room = self.lm.max_length + 1 - len(scored)
        if not (context and scored and room > 0):
            raise InputError(
                f"Cannot score {len(scored)} tokens after a context of {len(context)}: both need "
                f"at least one, and the context window is {self.lm.max_length}."
            )
        return cut_left(context, room), scored
