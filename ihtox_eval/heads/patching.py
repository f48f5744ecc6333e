"""Activation patching on a batch of copy trials: clean, corrupted and patched passes.

Before the corrupted token both texts are the same, and below a patched head the patched pass is
the corrupted one. Neither is computed twice.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ihtox_eval.forward.matmul import quick_matmul
from ihtox_eval.forward.packed import forward, packed_mode
from ihtox_eval.forward.recording import recording
from ihtox_eval.forward.slots import SlotCache, SlotLayout, Span
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.names import Head
from ihtox_eval.heads.trials import Trial


class Experiment:
    """Every result is a change of the answer's mean-centred logit, by trial. Use under no_grad."""

    def __init__(self, anatomy: Anatomy, trials: Sequence[Trial]) -> None:
        self._anatomy = anatomy
        self._answers = torch.tensor([trial.answer for trial in trials])
        self._lengths = [len(trial.clean) - trial.place for trial in trials]
        self._ends = [end - 1 for end in itertools.accumulate(self._lengths)]
        self._corrupt_tokens = [t for trial in trials for t in trial.corrupt[trial.place :]]

        cache = SlotCache(len(trials))
        shared = SlotLayout(cache, [Span(i, 0, trial.place) for i, trial in enumerate(trials)])
        forward(anatomy, [t for trial in trials for t in trial.clean[: trial.place]], shared)
        spans = [Span(i, trial.place, len(trial.clean)) for i, trial in enumerate(trials)]
        self._layout = SlotLayout(cache, spans)

        clean_tokens = [t for trial in trials for t in trial.clean[trial.place :]]
        with recording(anatomy.projections) as calls, recording([anatomy.final_norm]) as final:
            clean_logit = self._answer_logit(forward(anatomy, clean_tokens, self._layout))
        self._clean = [anatomy.by_head(args[0][0]) for args, _ in calls]
        self._clean_residual: Tensor = final[0][0][0][0, self._ends]
        with recording(anatomy.layers) as self._layer_calls:
            self._corrupt = self._answer_logit(forward(anatomy, self._corrupt_tokens, self._layout))
        self.gap = (clean_logit - self._corrupt).cpu()  # Eq. 1's denominator

    def _answer_logit(self, hidden: Tensor) -> Tensor:
        return self._logit_at_ends(hidden[self._ends])

    def _logit_at_ends(self, ends: Tensor) -> Tensor:
        with quick_matmul(self._anatomy.model, len(ends)):
            logits = self._anatomy.logits(ends).float()
        # A shift of all logits changes no probability, but on GPT-2 it drowns the answer's own.
        logits = logits - logits.mean(-1, keepdim=True)
        return logits.gather(1, self._answers.to(logits.device)[:, None])[:, 0]

    def _rerun(self, first_layer: int, edit: Callable[[Tensor], Tensor]) -> Tensor:
        """The corrupted pass from `first_layer` up, with that layer's head outputs edited."""
        anatomy = self._anatomy
        hidden = self._layer_calls[first_layer][0][0]
        hook = anatomy.projections[first_layer].register_forward_pre_hook(
            lambda _, args: (edit(anatomy.by_head(args[0])).flatten(-2), *args[1:])
        )
        with hook, packed_mode(anatomy, len(self._corrupt_tokens)):
            for layer in range(first_layer, anatomy.n_layers):
                args, kwargs = self._layer_calls[layer]
                hidden = anatomy.layers[layer](hidden, *args[1:], **kwargs)
        return self._logit_at_ends(anatomy.final_norm(hidden[0, self._ends]))

    def patch(self, head: Head) -> Tensor:
        """Eq. 1's numerator: the effect of giving `head` its clean output at every position."""

        def restore(outputs: Tensor) -> Tensor:
            outputs = outputs.clone()
            outputs[0, :, head.head] = self._clean[head.layer][:, head.head]
            return outputs

        return (self._rerun(head.layer, restore) - self._corrupt).cpu()

    def estimate(self) -> Tensor:
        """`patch` for all heads, to first order, from one backward pass: [layer, head, trial]."""
        anatomy = self._anatomy
        hook = anatomy.model.get_input_embeddings().register_forward_hook(
            lambda _module, _args, output: output.detach().requires_grad_()
        )
        with hook, torch.enable_grad(), recording(anatomy.projections) as calls:
            total = self._answer_logit(forward(anatomy, self._corrupt_tokens, self._layout)).sum()
        outputs = [args[0] for args, _ in calls]
        effects = []
        for clean, corrupt, slope in zip(
            self._clean, outputs, torch.autograd.grad(total, outputs), strict=True
        ):
            change = clean.float() - anatomy.by_head(corrupt[0]).float()
            by_token = (change * anatomy.by_head(slope[0])).sum(-1).cpu()
            effects.append(torch.stack([part.sum(0) for part in by_token.split(self._lengths)], -1))
        return torch.stack(effects)

    def copy_boost(self) -> Tensor:
        """What each head adds to the clean answer's logit by the direct path: [layer, head, trial].

        The path leads from the head's output through the projection, the final norm and the
        unembedding, and is taken to first order.
        """
        anatomy = self._anatomy
        with torch.enable_grad():
            residual = self._clean_residual.detach().requires_grad_()
            total = self._logit_at_ends(anatomy.final_norm(residual)).sum()
        (direction,) = torch.autograd.grad(total, residual)
        boosts = []
        for layer, clean in enumerate(self._clean):
            outputs = clean[self._ends]
            with torch.enable_grad(), quick_matmul(anatomy.model, len(outputs)):
                written = anatomy.write_to_residual(layer, outputs.requires_grad_().flatten(-2))
            (slope,) = torch.autograd.grad(written, outputs, direction.to(written))
            boosts.append((slope.float() * outputs).sum(-1).T.cpu())
        return torch.stack(boosts)
