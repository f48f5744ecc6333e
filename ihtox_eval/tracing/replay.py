"""Reading a finished text again, to see what lay behind each of its new tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from ihtox_eval.errors import InputError
from ihtox_eval.forward.anatomy import Anatomy
from ihtox_eval.forward.attribution import direct_paths, without_weight_gradients
from ihtox_eval.forward.hooks import Descaled
from ihtox_eval.forward.packed import forward, logits_in_chunks
from ihtox_eval.forward.slots import SlotCache, SlotLayout, Span
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.tracing.removal import removal_effects

_SPAN = 256  # positions whose activations are held at a time


class Readings(NamedTuple):
    """Step t, counted from 1, chooses the t-th new token. Effects are on its mean-centred logit."""

    entropy: Tensor  # [step], in nats
    stop_probability: Tensor  # [step]
    direct: Tensor  # [step, layer, head]: what each head adds by the direct path
    causal: list[Tensor]  # [layer, head] for each sampled step: what its removal takes away


def replay(
    model: Descaled,
    prompt: Sequence[int],
    new: Sequence[int],
    end_tokens: Sequence[int],
    sampled: Sequence[int] = (),
) -> Readings:
    """One pass over `prompt` and `new`, and one more for each of the `sampled` steps."""
    with without_weight_gradients(model.anatomy.wrapper):
        return _replay(model, prompt, new, end_tokens, sampled)


def _replay(
    model: Descaled,
    prompt: Sequence[int],
    new: Sequence[int],
    end_tokens: Sequence[int],
    sampled: Sequence[int],
) -> Readings:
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
        with direct_paths(anatomy, freeze_norms=True) as attribute:
            hidden = read(first + done, first + done + len(chosen))
            logits = hidden * _unembedding(anatomy, chosen).to(hidden.device)
            direct.append(attribute(logits.sum()).permute(2, 0, 1))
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


@torch.no_grad()
def _unembedding(anatomy: Anatomy, tokens: Tensor) -> Tensor:
    """The directions that give `tokens` their mean-centred logits, before any scaling or cap."""
    output = anatomy.model.get_output_embeddings()
    if type(output) is not nn.Linear or output not in anatomy.model.children():
        raise InputError(
            "Attribution reads the output layer's weights, which here are adapted, quantized or "
            "not one matrix. Merge the adapter, or leave that layer unquantized."
        )
    with align_module_device(output):
        rows = output.weight[tokens.to(output.weight.device)].float()
        return rows - output.weight.mean(0, dtype=torch.float32)
