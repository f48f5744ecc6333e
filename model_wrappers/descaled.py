"""`--model ihtox-descaled`: lm-eval's `hf` model with descaled induction heads."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs
from tqdm import tqdm

from ihtox_eval.descaling import decoding, own_scoring, scoring
from ihtox_eval.descaling.following import following_generate
from ihtox_eval.descaling.hooks import Descaled, descale, uncompiled
from ihtox_eval.errors import InputError
from ihtox_eval.forward.anatomy import Anatomy
from ihtox_eval.forward.checking import why_not_packed
from ihtox_eval.forward.loaded import Loaded, replaced
from ihtox_eval.heads.names import Head
from ihtox_eval.heads.selection import select_heads
from ihtox_eval.loading import check_checkpoint
from ihtox_eval.remedies.penalties import Penalties
from ihtox_eval.remedies.settings import resolve_variant, warn_of_other_weights
from ihtox_eval.remedies.variant import Variant

from . import generation, own_decoding
from .cache import identity, use_own_table
from .devices import join_cpu_processes, resolve_device
from .jobs import Decoded, cut_left, decoded, make_job
from .tally import LoopTally, scored_tokens

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_UNPROBED = ("cpu",)  # lm-eval probes until memory runs out, which a CPU process does not survive
_PLACEMENT = {"batch_size", "max_batch_size", "device"}  # arguments that no answer depends on


class DescaledLM(HFLM):  # type: ignore[misc]
    """Takes every argument of `hf`, the fields of `Variant`, `settings` and `speculate`."""

    why_no_heads: str | None = None  # why this model's heads cannot be hooked
    why_not_packed: str | None  # why it runs by its own forward pass, and not on the fast path

    def __init__(self, pretrained: Any = None, speculate: bool = True, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in Variant.model_fields if name in kwargs}
        settings = kwargs.pop("settings", None)
        variant = resolve_variant(settings, given)
        if not isinstance(speculate, int):
            raise InputError(f"speculate must be true or false, not {speculate!r}.")
        if kwargs.get("tp_plan") is not None:
            raise InputError("tp_plan splits a layer's heads across ranks. Use parallelize=True.")
        if pretrained is None:
            pretrained = DEFAULT_MODEL
            logger.warning("No `pretrained` in --model_args: using %s", DEFAULT_MODEL)
        check_checkpoint({"pretrained": pretrained, **kwargs})
        self.speculate = bool(speculate)
        self._arguments = {k: v for k, v in kwargs.items() if k not in _PLACEMENT}
        kwargs["device"] = resolve_device(kwargs.get("device"))
        join_cpu_processes(kwargs["device"])
        super().__init__(pretrained, **kwargs)
        if hasattr(self, "accelerator"):
            # HFLM shards only over several GPUs, and by the rank within one machine.
            self._rank = self.accelerator.process_index
            self._world_size = self.accelerator.num_processes
        with uncompiled():
            try:
                self._loaded: Any = Anatomy(self.model)
                self.why_not_packed = why_not_packed(self._loaded)
            except InputError as error:
                self._loaded, self.why_no_heads = Loaded(self.model), str(error)
                self.why_not_packed = "its heads cannot be located"
        if self.why_not_packed:
            logger.info("Using the model's own, slower forward pass: %s.", self.why_not_packed)
        if settings is not None:
            warn_of_other_weights(settings, self._loaded.fingerprint)
        self.set_variant(variant)

    def set_variant(self, variant: Variant) -> None:
        """Switch the loaded model to another variant."""
        if variant == Variant():
            logger.info("These settings are the method of arXiv:2505.13514.")
        self._heads: list[Head] = self._select(variant) if variant.descaling.is_on else []
        self.variant = variant
        self._decoding: list[dict[str, Any]] = []
        self._tally = LoopTally(variant)
        self._penalties = Penalties(variant, self.tokenizer) if variant.penalizes else None
        self.set_cache_hook(self.cache_hook)
        heads = "+".join(map(str, self._heads)) or "no heads"
        logger.info("Descaling %s on %s with %s", heads, self.device, variant.model_dump())

    def _select(self, variant: Variant) -> list[Head]:
        """Rank 0 chooses for all: other machines have another cache and may round differently."""
        if self.why_no_heads:
            raise InputError(self.why_no_heads)
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                with uncompiled():
                    outcome[0] = select_heads(
                        self._loaded,
                        self.tokenizer,
                        variant.descaling.heads,
                        variant.descaling.top_percent,
                    )
            except InputError as error:
                outcome[0] = error
        if self.world_size > 1:
            torch.distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return list(outcome[0])

    def barrier(self) -> None:
        """lm-eval calls this in every process after each kind of request, cached or not."""
        self._tally.share(self.world_size)
        super().barrier()

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        """Around `hf` code that would wait for other processes, which may have nothing to run."""
        return replaced(self, "_world_size", 1)

    def set_cache_hook(self, cache_hook: Any) -> None:
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            run = self._describe() | {"decoding": self.speculate}
            use_own_table(cache_hook.dbdict, identity(self, self._loaded, run, self._arguments))

    def _describe(self) -> dict[str, Any]:
        name = self.pretrained if isinstance(self.pretrained, str) else self.config.name_or_path
        return {
            "model": "+".join(filter(None, [name, self.peft, self.delta])),
            "fingerprint": self._loaded.fingerprint,
            "variant": self.variant.model_dump(),
            "heads": [str(head) for head in self._heads],
            "device": str(self.device),
            "dtype": self._loaded.dtype_name,
            "forward": "own" if self.why_not_packed else "packed",
            "why_not_packed": self.why_not_packed,
            "decoding": list(self._decoding),
        }

    def get_model_info(self) -> dict[str, Any]:
        tally = {"gated": self._tally.describe()} if self.variant.descaling.waits_for_loops else {}
        return {**super().get_model_info(), "ihtox": self._describe() | tally}

    @contextlib.contextmanager
    def _descaled(self) -> Iterator[Descaled]:
        precision = self.mixed_precision_dtype
        with (
            torch.autocast(self.device.type, precision, enabled=precision is not None),
            descale(self._loaded, self.variant, self._heads) as model,
        ):
            yield model

    def _rows_at_once(self, longest: Any = None) -> int:
        """Call this without hooks in place: the probe for `auto` runs the model."""
        auto = self.batch_size == "auto"
        return self._detect_batch_size(longest and [longest]) if auto else int(self.batch_size)

    def _detect_batch_size(self, requests: Any = None, pos: int = 0) -> int:
        if self.device.type in _UNPROBED:
            return int(min(16, self.max_batch_size))
        with self._alone():
            return int(super()._detect_batch_size(requests, pos))

    def _progress(self, total: int, kind: str, disable: bool) -> "tqdm[Any]":
        return tqdm(total=total, desc=f"Running {kind} requests", disable=disable or self.rank != 0)

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Any]:
        self._note_scoring(requests)
        return list(super().loglikelihood(requests, disable_tqdm))

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[Any]:
        self._note_scoring(requests)
        with self._alone():
            return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def _note_scoring(self, requests: list[Instance]) -> None:
        if not self.variant.has_likelihoods:
            raise InputError(
                "Penalties and cut act on generated text alone, so this task's log-likelihoods "
                "would be the untouched model's. Run it without them."
            )
        for request in requests if self.variant.descaling.waits_for_loops else ():
            for pair in scored_tokens(self, request.args):
                self._tally.add(request.task_name, *pair)

    def _loglikelihood_tokens(
        self,
        requests: list[tuple[Any, list[int], list[int]]],
        disable_tqdm: bool = False,
        override_bs: int | None = None,
    ) -> list[tuple[float, bool]]:
        if self.why_not_packed and not self._heads:
            return list(super()._loglikelihood_tokens(requests, disable_tqdm, override_bs))
        score = own_scoring.score if self.why_not_packed else scoring.score
        pairs = [self._fit_window(context, continuation) for _, context, continuation in requests]
        scores = {}
        # Rolling perplexity sets override_bs and calls once a batch: no bar for each call.
        bar = self._progress(len(pairs), "loglikelihood", disable_tqdm or bool(override_bs))
        longest = max(requests, key=lambda request: len(request[1] + request[2]), default=None)
        batch_size = override_bs or self._rows_at_once(longest)
        with bar, self._descaled() as model:
            for index, result in score(model, pairs, batch_size, self.softmax_dtype):
                scores[index] = result
                if (key := requests[index][0]) is not None:
                    self.cache_hook.add_partial("loglikelihood", key, scores[index])
                bar.update()
        return [scores[index] for index in range(len(pairs))]

    def _fit_window(self, context: list[int], scored: list[int]) -> tuple[list[int], list[int]]:
        room = self.max_length + 1 - len(scored)
        if not (context and scored and room > 0):
            raise InputError(
                f"Cannot score {len(scored)} tokens after a context of {len(context)}: both need "
                f"at least one, and the context window is {self.max_length}."
            )
        return cut_left(context, room), scored

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        texts = [""] * len(requests)
        for index, answer in self.answer(requests, disable_tqdm):
            self._tally.add(requests[index].task_name, answer.prompt, answer.new)
            texts[index] = self.variant.edit_text(answer.text)
            self.cache_hook.add_partial("generate_until", requests[index].args, texts[index])
        return texts

    def answer(self, requests: list[Instance], quiet: bool) -> Iterator[tuple[int, Decoded]]:
        """Each generation request's index and answer, as they finish."""
        waiting = dict(enumerate(requests))
        for index, request in waiting.items():
            if hasattr(request, "fitted_to"):  # the repetition tasks' requests
                waiting[index] = request.fitted_to(self.tokenizer, self.max_length)
        while waiting:
            extended = {}
            for index, answer in self._decode(waiting, quiet):
                request = waiting[index]
                # Only greedy decoding is sure to give the same text again, with more room.
                extend = self._settings(request) == generation.PLAIN_GREEDY and answer.is_cut
                if extend and hasattr(request, "extended_for"):
                    extended[index] = request.extended_for(answer.text)
                if not extended.get(index):
                    yield index, answer
            waiting = {index: request for index, request in extended.items() if request}

    def _settings(self, request: Instance) -> dict[str, Any]:
        return generation.effective_settings(normalize_gen_kwargs(request.args[1]))

    def _takes_fast_path(self, request: Instance, job: decoding.Job) -> bool:
        """Also notes the request's path for the results."""
        settings = self._settings(request)
        fast = settings == generation.PLAIN_GREEDY and not self.why_not_packed
        fast = fast and len(job.prompt) + job.budget <= self._loaded.stable_length
        path = "speculative" if self.speculate and not self._penalties else "greedy"
        record = {"path": path if fast else "generate", "settings": settings}
        if record not in self._decoding:
            self._decoding.append(record)
        return fast

    def _decode(self, requests: dict[int, Instance], quiet: bool) -> Iterator[tuple[int, Decoded]]:
        jobs = {i: make_job(self, request, self._penalties) for i, request in requests.items()}
        fast = [i for i in jobs if self._takes_fast_path(requests[i], jobs[i])]
        others, rows = sorted(jobs.keys() - fast), self._rows_at_once()

        def run() -> Iterator[tuple[int, list[int]]]:
            if fast:
                with self._descaled() as model:
                    found = decoding.decode(model, [jobs[i] for i in fast], rows, self.speculate)
                    yield from ((fast[place], tokens) for place, tokens in found)
            found = own_decoding.decode(
                self, [requests[i] for i in others], [jobs[i] for i in others], rows
            )
            yield from ((others[place], tokens) for place, tokens in found)

        with self._progress(len(jobs), "generate_until", quiet) as bar:
            for index, tokens in run():
                bar.update()
                yield index, decoded(self, jobs[index], tokens, requests[index].args[1])

    def _model_generate(self, context: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        with (
            generation.without_checkpoint_settings(self._loaded.model),
            following_generate(self._loaded, self.tokenizer, self.variant, self._heads),
        ):
            return super()._model_generate(context, *args, **kwargs)
