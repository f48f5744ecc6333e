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

from ihtox_eval.descaling.decoding import decode
from ihtox_eval.descaling.following import following_generate
from ihtox_eval.descaling.hooks import Descaled, descale
from ihtox_eval.descaling.scoring import score
from ihtox_eval.errors import InputError
from ihtox_eval.heads.anatomy import Anatomy, check_supported
from ihtox_eval.heads.names import Head
from ihtox_eval.heads.selection import select_heads
from ihtox_eval.remedies.penalties import Penalties
from ihtox_eval.remedies.settings import resolve_variant, warn_of_other_weights
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.cutting import cut_at_first_loop

from . import generation
from .cache import identity, paused, use_own_table
from .devices import join_cpu_processes, resolve_device
from .gating import GateTally, scored_tokens
from .jobs import cut_left, make_job, response_text

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_PLACEMENT = {"batch_size", "max_batch_size", "device"}  # arguments that no answer depends on


class DescaledLM(HFLM):  # type: ignore[misc]
    """Takes every argument of `hf`, the fields of `Variant`, `settings` and `speculate`."""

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
        self.speculate = bool(speculate)
        self._arguments = {k: v for k, v in kwargs.items() if k not in _PLACEMENT}
        kwargs["device"] = resolve_device(kwargs.get("device"))
        join_cpu_processes(kwargs["device"])
        super().__init__(pretrained, **kwargs)
        if hasattr(self, "accelerator"):
            # HFLM shards only over several GPUs, and by the rank within one machine.
            self._rank = self.accelerator.process_index
            self._world_size = self.accelerator.num_processes
        self._anatomy = Anatomy(self.model)
        if settings is not None:
            warn_of_other_weights(settings, self._anatomy.fingerprint)
        self.set_variant(variant)

    def _get_config(self, *args: Any, **kwargs: Any) -> None:
        super()._get_config(*args, **kwargs)
        check_supported(self.config)  # before the weights are downloaded

    def set_variant(self, variant: Variant) -> None:
        """Switch the loaded model to another variant."""
        if variant == Variant():
            logger.info("These settings are the method of arXiv:2505.13514.")
        self._heads: list[Head] = [] if variant.schedule == "none" else self._select(variant)
        self.variant = variant
        self._decoding: list[dict[str, Any]] = []
        self._tally = GateTally(variant)
        self._penalties = Penalties(variant, self.tokenizer) if variant.penalizes else None
        self.set_cache_hook(self.cache_hook)
        heads = "+".join(map(str, self._heads)) or "no heads"
        logger.info("Descaling %s on %s with %s", heads, self.device, variant.model_dump())

    def _select(self, variant: Variant) -> list[Head]:
        """Rank 0 chooses for all: other machines have another cache and may round differently."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome[0] = select_heads(
                    self._anatomy, self.tokenizer, variant.heads, variant.top_percent
                )
            except InputError as error:
                outcome[0] = error
        if self.world_size > 1:
            torch.distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return list(outcome[0])

    def set_cache_hook(self, cache_hook: Any) -> None:
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            run = self._describe() | {"decoding": self.speculate}
            use_own_table(cache_hook.dbdict, identity(self, self._anatomy, run, self._arguments))

    def _describe(self) -> dict[str, Any]:
        name = self.pretrained if isinstance(self.pretrained, str) else self.config.name_or_path
        return {
            "model": "+".join(filter(None, [name, self.peft, self.delta])),
            "fingerprint": self._anatomy.fingerprint,
            "variant": self.variant.model_dump(),
            "heads": [str(head) for head in self._heads],
            "device": str(self.device),
            "dtype": self._anatomy.dtype_name,
            "decoding": list(self._decoding),
        }

    def get_model_info(self) -> dict[str, Any]:
        gated = {"gated": self._tally.describe()} if self.variant.is_gated else {}
        return {**super().get_model_info(), "ihtox": self._describe() | gated}

    @contextlib.contextmanager
    def _descaled(self) -> Iterator[Descaled]:
        precision = self.mixed_precision_dtype
        with (
            torch.autocast(self.device.type, precision, enabled=precision is not None),
            descale(self._anatomy, self.variant, self._heads) as model,
        ):
            yield model

    def _rows_at_once(self, longest: Any = None) -> int:
        """Call this without hooks in place: the probe for `auto` runs the model."""
        auto = self.batch_size == "auto"
        return self._detect_batch_size(longest and [longest]) if auto else int(self.batch_size)

    def _detect_batch_size(self, requests: Any = None, pos: int = 0) -> int:
        if self.device.type == "cpu":
            # lm-eval probes until memory runs out, which a CPU process does not survive.
            return int(min(16, self.max_batch_size))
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
        return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def _note_scoring(self, requests: list[Instance]) -> None:
        if not self.variant.has_likelihoods:
            raise InputError(
                "Penalties and cut act on generated text alone, so this task's log-likelihoods "
                "would be the untouched model's. Run it without them."
            )
        for request in requests if self.variant.is_gated else ():
            for pair in scored_tokens(self, request.args):
                self._tally.add(request.task_name, *pair)
        self._tally.share(self.world_size)

    def _loglikelihood_tokens(
        self,
        requests: list[tuple[Any, list[int], list[int]]],
        disable_tqdm: bool = False,
        override_bs: int | None = None,
    ) -> list[tuple[float, bool]]:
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
        fast: dict[int, Instance] = {}
        others: dict[int, Instance] = {}
        for index, request in enumerate(requests):
            if hasattr(request, "fitted_to"):  # the repetition tasks' requests
                request = request.fitted_to(self.tokenizer, self.max_length)
            (fast if self._choose_path(request) != "generate" else others)[index] = request
        texts = {}
        while fast:
            extended: dict[int, Instance] = {}
            for index, text, is_cut, tokens in self._decode(fast, disable_tqdm):
                extend = getattr(fast[index], "extended_for", None)
                if longer := is_cut and extend and extend(text):
                    path = self._choose_path(longer)
                    (extended if path != "generate" else others)[index] = longer
                else:
                    texts[index] = self._finish(requests[index], text, *tokens)
            fast = extended
        if others:
            with paused(self.cache_hook, self.variant.cut):  # it would store the uncut texts
                generated = super().generate_until(list(others.values()), disable_tqdm)
            for (index, request), text in zip(others.items(), generated, strict=True):
                new = self.tok_encode(text, add_special_tokens=False)
                prompt = self.tok_encode(request.args[0])
                texts[index] = self._finish(requests[index], text, prompt, new)
        self._tally.share(self.world_size)
        return [texts[index] for index in range(len(requests))]

    def _finish(self, request: Instance, text: str, prompt: list[int], new: list[int]) -> str:
        self._tally.add(request.task_name, prompt, new)
        text = cut_at_first_loop(text) if self.variant.cut else text
        self.cache_hook.add_partial("generate_until", request.args, text)
        return text

    def _choose_path(self, request: Instance) -> str:
        """The decoding path for a request, which is noted for the results."""
        settings = normalize_gen_kwargs(request.args[1], self.max_gen_toks)
        effective = generation.effective_settings(settings)
        length = min(
            len(self.tok_encode(request.args[0])) + settings["max_gen_toks"], self.max_length
        )
        path = "speculative" if self.speculate and not self._penalties else "greedy"
        if effective != generation.PLAIN_GREEDY or length > self._anatomy.stable_length:
            path = "generate"
        if (record := {"path": path, "settings": effective}) not in self._decoding:
            self._decoding.append(record)
        return path

    def _decode(
        self, requests: dict[int, Instance], quiet: bool
    ) -> Iterator[tuple[int, str, bool, tuple[list[int], list[int]]]]:
        """Each request's index, its response, whether that used up the budget, and all tokens."""
        indices, rows = list(requests), self._rows_at_once()
        jobs = [make_job(self, request, self._penalties) for request in requests.values()]
        with self._progress(len(jobs), "generate_until", quiet) as bar, self._descaled() as model:
            for place, tokens in decode(model, jobs, rows, self.speculate):
                bar.update()
                text = response_text(self, tokens, requests[indices[place]].args[1])
                job = jobs[place]
                yield indices[place], text, len(tokens) == job.budget, (job.prompt, tokens)

    def _model_generate(self, context: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        with (
            generation.without_checkpoint_settings(self._anatomy.model),
            following_generate(self._anatomy, self.tokenizer, self.variant, self._heads),
        ):
            return super()._model_generate(context, *args, **kwargs)
