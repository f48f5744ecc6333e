"""Reading a finished text again, to see what lay behind each of its new tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ihtox_eval.descaling.clocks import Clock
from ihtox_eval.descaling.hooks import Descaled
from ihtox_eval.forward.matmul import quick_matmul
from ihtox_eval.forward.packed import forward, logits_in_chunks
from ihtox_eval.forward.recording import recording
from ihtox_eval.forward.slots import SlotCache, SlotLayout, Span
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.tracing.removal import removal_effects

_SPAN = 256  # positions whose activations are held at a time


class Readings(NamedTuple):
    """Step t, counted from 1, chooses the t-th new token. Effects are on its mean-centred logit."""

    entropy: Tensor  # [step], in nats
    stop_probability: Tensor  # [step]
    direct: Tensor  # [step, layer, head]: what each head adds by the direct path
    causal: list[Tensor]  # [layer, head] for each sampled step: what its removal takes away


@torch.inference_mode(False)  # attribution takes gradients through the projections
@torch.no_grad()
def replay(
    model: Descaled,
    prompt: Sequence[int],
    new: Sequence[int],
    end_tokens: Sequence[int],
    sampled: Sequence[int] = (),
) -> Readings:
    """One pass over `prompt` and `new`, and one more for each of the `sampled` steps."""
    anatomy, cache = model.anatomy, SlotCache(1)
    tokens, first = [*prompt, *new[:-1]], len(prompt) - 1
    factors = Clock(model.variant, prompt).factors(new, 0, len(tokens))

    def read(start: int, stop: int) -> Tensor:
        model.set_factors(factors[start:stop])
        return forward(anatomy, tokens[start:stop], SlotLayout(cache, [Span(0, start, stop)]))

    for start in range(0, first, _SPAN):
        read(start, min(start + _SPAN, first))
    entropy, stop_probability, direct = [], [], []
    for done in range(0, len(new), _SPAN):
        chosen = torch.tensor(new[done : done + _SPAN])
        with recording([*anatomy.projections, anatomy.final_norm]) as calls:
            hidden = read(first + done, first + done + len(chosen))
        *head_outputs, residual = (args[0][0] for args, _ in calls)
        direct.append(_attribute(anatomy, head_outputs, residual, chosen))
        for logits in logits_in_chunks(anatomy, hidden):
            probabilities = logits.softmax(-1, dtype=torch.float32)
            entropy.append(torch.special.entr(probabilities).sum(-1).cpu())
            stop_probability.append(probabilities[:, list(end_tokens)].sum(-1).cpu())
    causal = [
        removal_effects(model, cache, position, tokens[position], factors[position], new[t - 1])
        for t in sampled
        for position in [first + t - 1]
    ]
    return Readings(torch.cat(entropy), torch.cat(stop_probability), torch.cat(direct), causal)


def _attribute(
    anatomy: Anatomy, head_outputs: Sequence[Tensor], residual: Tensor, chosen: Tensor
) -> Tensor:
    directions = anatomy.logit_directions(residual, chosen)
    with quick_matmul(anatomy.model, len(chosen)):
        by_layer = [
            anatomy.head_contributions(layer, outputs, directions).cpu()
            for layer, outputs in enumerate(head_outputs)
        ]
    return torch.stack(by_layer, 1)
