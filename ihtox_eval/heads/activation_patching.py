"""Activation patching on a batch of copy trials: clean, corrupted and patched passes.

Below a patched head the patched pass is the corrupted one, so those layers are not run again.
Packed passes also share the tokens before the corrupted one, which are the same in both texts.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ihtox_eval.heads.attribution import direct_paths, head_gradients
from ihtox_eval.heads.trials import Trial
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.kv_cache import CacheLayout, KVCache, Span
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.local.packed import forward, logits_of
from ihtox_eval.local.recording import pre_hooks, recording
from ihtox_eval.patching import replaced
from ihtox_eval.remedies.descaling import Head


def _copied(output: Any) -> Any:
    """A deep copy, since some layers change their input in place."""
    return tree_map_only(Tensor, Tensor.clone, output)


class Experiment:
    """Measures changes of the answer's mean-centred logit, by trial. Use it under no_grad."""

    def __init__(self, anatomy: Anatomy, trials: Sequence[Trial], packed: bool = True) -> None:
        self._anatomy = anatomy
        self._projections = list(anatomy.projections.values())
        self._answers = torch.tensor([trial.answer for trial in trials])
        starts = [trial.place if packed else 0 for trial in trials]
        clean = [trial.clean[start:] for trial, start in zip(trials, starts, strict=True)]
        self._texts = [trial.corrupt[start:] for trial, start in zip(trials, starts, strict=True)]
        self._lengths = list(map(len, clean))
        self._ends = [end - 1 for end in itertools.accumulate(self._lengths)]
        self._layout: CacheLayout | None = None
        if packed:
            cache = KVCache(len(trials))
            shared = CacheLayout(cache, [Span(i, 0, trial.place) for i, trial in enumerate(trials)])
            forward(anatomy, [t for trial in trials for t in trial.clean[: trial.place]], shared)
            spans = [Span(i, trial.place, len(trial.clean)) for i, trial in enumerate(trials)]
            self._layout = CacheLayout(cache, spans)

        with direct_paths(anatomy, False) as attribute, recording(self._projections) as inputs:
            clean_logit = self._answer_logit(clean)
            # [layer, head, trial]: what each head adds by the direct path, to first order.
            self.copy_boost = attribute(clean_logit.sum())[..., self._ends]
        self._clean = dict(zip(anatomy.projections, map(Tensor.detach, inputs), strict=True))
        self._outputs: dict[nn.Module, Any] = {}  # of the layers that a patched pass may skip
        with contextlib.ExitStack() as stack:
            for layer in anatomy.layers if len(anatomy.layers) == len(anatomy.head_counts) else ():
                stack.enter_context(layer.register_forward_hook(self._keep, with_kwargs=True))
            self._corrupt = self._answer_logit(self._texts)
        self.gap = (clean_logit - self._corrupt).cpu()  # Eq. 1's denominator

    def _keep(self, layer: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        # A layer that gets a mutable argument may store state there, and so cannot be skipped.
        given = tree_leaves((*args, *kwargs.values()), lambda part: not isinstance(part, tuple))
        if all(isinstance(part, Tensor | int | float | str | None) for part in given):
            self._outputs[layer] = _copied(output)

    def _answer_logit(self, texts: list[list[int]]) -> Tensor:
        anatomy = self._anatomy
        if self._layout:
            hidden = forward(anatomy, [token for text in texts for token in text], self._layout)
            logits = logits_of(anatomy, hidden[self._ends]).float()
        else:
            with quick_matmul(anatomy.model, sum(self._lengths)):
                logits = anatomy.own_logits(texts, last=1)[:, 0].float()
        # A shift of all logits changes no probability, but on GPT-2 it drowns the answer's own.
        logits = logits - logits.mean(-1, keepdim=True)
        return logits.gather(1, self._answers.to(logits.device)[:, None])[:, 0]

    def _rerun(self, layer: int, edit: Callable[[Tensor], Tensor]) -> Tensor:
        """The corrupted pass with one layer's head outputs edited."""
        anatomy = self._anatomy

        def hook(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return edit(anatomy.by_head(layer, args[0])).flatten(-2), *args[1:]

        with contextlib.ExitStack() as stack:
            for below in self._outputs.keys() & anatomy.layers[:layer]:
                output = _copied(self._outputs[below])
                stack.enter_context(replaced(below, "forward", lambda *_, _o=output, **__: _o))
            stack.enter_context(anatomy.projections[layer].register_forward_pre_hook(hook))
            return self._answer_logit(self._texts)

    def patch(self, head: Head) -> Tensor:
        """Eq. 1's numerator: the effect of giving `head` its clean output at every position."""
        clean = self._anatomy.by_head(head.layer, self._clean[head.layer])

        def restore(outputs: Tensor) -> Tensor:
            outputs = outputs.clone()
            outputs[:, :, head.head] = clean[:, :, head.head]
            return outputs

        return (self._rerun(head.layer, restore) - self._corrupt).cpu()

    def estimate(self) -> Tensor:
        """`patch` for all heads, to first order, from one backward pass: [layer, head, trial]."""
        tracked = pre_hooks(
            self._projections, lambda _, args: (args[0].requires_grad_(), *args[1:])
        )
        with tracked, torch.enable_grad(), recording(self._projections) as inputs:
            total = self._answer_logit(self._texts).sum()
        effects = []
        for clean, corrupt, gradient in zip(
            self._clean.values(), inputs, head_gradients(self._anatomy, total, inputs), strict=True
        ):
            by_token = ((clean.float() - corrupt).reshape(gradient.shape) * gradient).sum(-1).cpu()
            effects.append(torch.stack([part.sum(0) for part in by_token.split(self._lengths)], -1))
        return self._anatomy.grid(effects)
