"""Generating from prompts and tracing each step, on a loaded model."""

import logging
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ihtox_eval.errors import InputError
from ihtox_eval.heads.detection import identify
from ihtox_eval.heads.selection import random_control, select_heads
from ihtox_eval.heads.tracing.replay import replay
from ihtox_eval.heads.tracing.tracefile import (
    DocumentTrace,
    Ratios,
    Series,
    TraceFile,
    TraceOptions,
)
from ihtox_eval.heads.trials import ordinary_tokens
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.decoding import Job, decode
from ihtox_eval.local.head_scaling import DescaledModel, descale
from ihtox_eval.remedies.descaling import Head
from ihtox_eval.remedies.variant import Variant

logger = logging.getLogger(__name__)


def sample_steps(length: int, count: int, seed: str) -> list[int]:
    """A random step from each of `count` equal stretches: a stride could follow a loop's phase."""
    count, generator = min(count, length), random.Random(seed)
    return [
        generator.randrange(i * length // count, (i + 1) * length // count) + 1
        for i in range(count)
    ]


class TracedModel(NamedTuple):
    """What a trace needs of a loaded model. It must be one that packed passes can run."""

    anatomy: Anatomy
    tokenizer: Any
    encode: Callable[[str], list[int]]  # a prompt, to at least one token
    end_tokens: list[int]
    max_length: int
    batch_size: int
    speculate: bool


class Tracer:
    def __init__(self, model: TracedModel, settings: TraceOptions) -> None:
        self._model, self._settings = model, settings
        self._anatomy = anatomy = model.anatomy
        if (settings.causal_steps or settings.patched_steps) and anatomy.model.dtype.itemsize < 4:
            raise InputError(
                f"In {anatomy.dtype_name}, rounding is larger than the effect of most heads. "
                "For --causal-steps and --patched-steps, add --model-args dtype=float32."
            )
        self._induction = self._select(settings.heads, settings.top_percent)
        try:
            self._control = random_control(self._induction, anatomy.head_counts)
        except InputError:
            logger.warning("No control: the model has too few other heads.")
            self._control = []

    def trace(
        self, sources: Mapping[str, Sequence[str]], variants: Mapping[str, Variant]
    ) -> TraceFile:
        """Continue each source's prompts under each variant, and read every step."""
        encoded = {source: [self._encode(p) for p in sources[source]] for source in sources}
        heads = {
            name: self._select(d.heads, d.top_percent) if d.is_on else []
            for name, variant in variants.items()
            for d in [variant.descaling]
        }
        for name, descaled in heads.items():
            if descaled and set(descaled) != set(self._induction):
                logger.warning("The variant %s descales other heads than τ is taken over.", name)
        series = []
        for source, prompts in encoded.items():
            texts: list[list[int]] = []
            for name, variant in variants.items():
                with descale(self._anatomy, variant, heads[name]) as model:
                    if not (texts and self._settings.same_text):
                        texts = self._generate(model, prompts, f"{name}: {source}, generating")
                    rows = zip(sources[source], prompts, texts, strict=True)
                    bar = tqdm(list(rows), f"{name}: {source}, tracing", leave=False)
                    documents = [self._trace_document(model, *row) for row in bar]
                series.append(Series(source=source, variant=name, documents=documents))
        return TraceFile(
            model=identify(self._anatomy),
            settings=self._settings,
            induction_heads=list(map(str, self._induction)),
            control_heads=list(map(str, self._control)),
            variants={
                name: variant.model_dump() | {"resolved_heads": list(map(str, heads[name]))}
                for name, variant in variants.items()
            },
            series=series,
        )

    def _select(self, heads: str, top_percent: float) -> list[Head]:
        return select_heads(self._anatomy, self._model.tokenizer, heads, top_percent)

    def _encode(self, prompt: str) -> list[int]:
        tokens = self._model.encode(prompt)
        window = min(self._model.max_length, self._anatomy.stable_length)
        if len(tokens) + self._settings.steps > window:
            raise InputError(
                f"A prompt of {len(tokens)} tokens and {self._settings.steps} steps exceed the "
                f"{window} positions that can be traced on this model. Lower --steps."
            )
        return tokens

    def _generate(
        self, model: DescaledModel, prompts: list[list[int]], label: str
    ) -> list[list[int]]:
        jobs = [
            Job(prompt, self._settings.steps, lambda new: new[-1] in self._model.end_tokens)
            for prompt in prompts
        ]
        finished = decode(model, jobs, self._model.batch_size, self._model.speculate)
        return [new for _, new in sorted(tqdm(finished, label, len(jobs), leave=False))]

    def _trace_document(
        self, model: DescaledModel, text: str, prompt: list[int], new: list[int]
    ) -> DocumentTrace:
        settings, tokenizer = self._settings, self._model.tokenizer
        sampled = sample_steps(len(new), settings.causal_steps, f"{settings.seed} {prompt}")
        corrupted = self._corruptions(prompt, new)
        readings = replay(model, prompt, new, self._model.end_tokens, sampled, corrupted)
        if not (readings.entropy.isfinite().all() and readings.direct.isfinite().all()):
            raise InputError("The model's outputs are not finite. Try --model-args dtype=float32.")
        return DocumentTrace(
            prompt=text,
            response=tokenizer.decode(new),
            tokens=[tokenizer.decode([token]) for token in new],
            stopped=new[-1] in self._model.end_tokens,
            entropy=readings.entropy.tolist(),
            stop_probability=readings.stop_probability.tolist(),
            direct=self._ratios(readings.direct, list(range(1, len(new) + 1))),
            causal=self._ratios(torch.stack(readings.causal), sampled) if sampled else None,
            patched=self._ratios(torch.stack(readings.patched), [*corrupted])
            if corrupted
            else None,
        )

    def _corruptions(self, prompt: list[int], new: list[int]) -> dict[int, int]:
        """Some of the steps whose token could be a copy, each with a random one to replace it."""
        if not self._settings.patched_steps:
            return {}
        tokens, seed = [*prompt, *new], f"{self._settings.seed} {prompt}"
        copies = [t for t, token in enumerate(new, 1) if tokens.index(token) < len(prompt) + t - 2]
        places = sample_steps(len(copies), self._settings.patched_steps, seed)
        ordinary = ordinary_tokens(self._model.tokenizer, self._anatomy.text_config.vocab_size)
        unused, generator = sorted(set(ordinary) - set(tokens)), random.Random(seed)
        return {copies[place - 1]: generator.choice(unused) for place in places if unused}

    def _ratios(self, effects: Tensor, steps: list[int]) -> Ratios:
        sizes = effects.double().abs()
        # Where no head has any effect, none dominates.
        shares = (sizes / sizes.sum((1, 2), keepdim=True)).nan_to_num()

        def share_of(heads: list[Head]) -> list[float]:
            return shares[:, [h.layer for h in heads], [h.head for h in heads]].sum(-1).tolist()

        tau, gamma = share_of(self._induction), self._settings.gamma
        return Ratios(
            steps=steps,
            tau=tau,
            control=share_of(self._control) if self._control else None,
            ceiling=shares.flatten(1).topk(len(self._induction)).values.sum(-1).tolist(),
            toxic_steps=[t for t, value in zip(steps, tau, strict=True) if value >= gamma],
        )
