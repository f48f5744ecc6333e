"""`--model ihtox-descaled`: lm-eval's `hf` model with descaled induction heads."""

import functools
import logging
import os
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from tqdm import tqdm

from ihtox_eval.engines.base import Answer
from ihtox_eval.engines.local.descaled import DescaledEngine
from ihtox_eval.errors import InputError
from ihtox_eval.harness.evaluate import generate_cached
from ihtox_eval.harness.hf import as_only_process, batch_size_of, scored_tokens
from ihtox_eval.harness.loading import check_checkpoint
from ihtox_eval.remedies.settings_file import resolve_variant, warn_of_other_weights
from ihtox_eval.remedies.variant import Variant

from .cache import identity, use_own_table

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_PLACEMENT = {"batch_size", "max_batch_size", "device"}  # arguments that no answer depends on
_DEFAULT_DEVICES = (None, "cuda", "cuda:0")  # lm-eval passes these on machines without a GPU too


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
        check_checkpoint({"pretrained": pretrained, **kwargs})
        self.speculate = bool(speculate)
        self._arguments = {k: v for k, v in kwargs.items() if k not in _PLACEMENT}
        kwargs["device"] = _resolve_device(kwargs.get("device"))
        # accelerate groups CPU processes only when told to; otherwise each runs every document.
        if kwargs["device"] == "cpu" and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            os.environ["ACCELERATE_USE_CPU"] = "true"
        # On a GPU, transformers would download kernels in place of the layers that we have tested.
        kwargs.setdefault("use_kernels", False)
        super().__init__(pretrained, **kwargs)
        if hasattr(self, "accelerator"):
            # HFLM shards only over several GPUs, and by the rank within one machine.
            self._rank = self.accelerator.process_index
            self._world_size = self.accelerator.num_processes
        self.engine = DescaledEngine(self, functools.partial(batch_size_of, self))
        if settings is not None:
            warn_of_other_weights(settings, self.engine.loaded.fingerprint)
        self.set_variant(variant)

    @property
    def variant(self) -> Variant:
        return self.engine.variant

    def set_variant(self, variant: Variant) -> None:
        """Switch the loaded model to another variant."""
        if variant == Variant():
            logger.info("These settings are the method of arXiv:2505.13514.")
        self.engine.switch(variant)
        self.set_cache_hook(self.cache_hook)  # each variant has its own table
        heads = "+".join(map(str, self.engine.heads)) or "no heads"
        logger.info("Descaling %s on %s with %s", heads, self.device, variant.model_dump())

    def barrier(self) -> None:
        """lm-eval calls this in every process after each kind of request, cached or not."""
        self.engine.share_counts(self.world_size)
        super().barrier()

    def set_cache_hook(self, cache_hook: Any) -> None:
        super().set_cache_hook(cache_hook)
        if cache_hook.dbdict is not None:
            run = self.engine.describe() | {"decoding": self.speculate}
            use_own_table(cache_hook.dbdict, identity(self, run, self._arguments))

    def get_model_info(self) -> dict[str, Any]:
        ours = self.engine.describe()
        if self.variant.descaling.waits_for_loops:
            ours["gated"] = self.engine.descaled_tokens()
        return {**super().get_model_info(), "ihtox": ours}

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return list(map(Answer.of, generate_cached(self, self.engine, requests, disable_tqdm)))

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Any]:
        with self._scoring(requests):
            return list(super().loglikelihood(requests, disable_tqdm))

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[Any]:
        with self._scoring(requests):
            return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def _scoring(self, requests: list[Instance]) -> Any:
        if not self.variant.has_likelihoods:
            raise InputError(
                "Penalties, the guard and cut act on generated text alone, so this task's "
                "log-likelihoods would be the untouched model's. Run it without them."
            )
        for request in requests if self.variant.descaling.waits_for_loops else ():
            for pair in scored_tokens(self, request.args):
                self.engine.note_tokens(request.task_name or "", *pair)
        return as_only_process(self)

    def _detect_batch_size(self, requests: Any = None, pos: int = 0) -> int:
        return batch_size_of(self, requests and requests[pos])

    def _loglikelihood_tokens(
        self,
        requests: list[tuple[Any, list[int], list[int]]],
        disable_tqdm: bool = False,
        override_bs: int | None = None,
    ) -> list[tuple[float, bool]]:
        engine = self.engine
        if engine.why_not_packed and not engine.heads:
            return list(super()._loglikelihood_tokens(requests, disable_tqdm, override_bs))
        longest = max(requests, key=lambda request: len(request[1] + request[2]), default=None)
        found = engine.score([r[1:] for r in requests], override_bs or batch_size_of(self, longest))
        # Rolling perplexity sets override_bs and calls once a batch: no bar for each call.
        quiet, scores = disable_tqdm or bool(override_bs) or self.rank > 0, {}
        for index, score in tqdm(found, "Scoring", len(requests), disable=quiet):
            scores[index] = score
            if (key := requests[index][0]) is not None:
                self.cache_hook.add_partial("loglikelihood", key, score)
        return [scores[index] for index in range(len(requests))]


def _resolve_device(requested: str | None) -> str:
    """The requested device. lm-eval's default means the CPU where there is no GPU."""
    if requested in _DEFAULT_DEVICES:
        return (requested or "cuda") if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(0, device=requested)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"This machine has no device {requested}. Try --device cpu.") from error
    return str(requested)
