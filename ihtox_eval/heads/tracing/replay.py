"""Running a finished text through the model again, to measure each step that generated it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from ihtox_eval.errors import InputError
from ihtox_eval.heads.attribution import direct_paths, without_weight_gradients
from ihtox_eval.heads.tracing.head_ablation import Step, ablation_effects, patching_effects
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.head_scaling import DescaledModel
from ihtox_eval.local.kv_cache import CacheLayout, KVCache, Span
from ihtox_eval.local.packed import forward, logits_in_chunks
from ihtox_eval.remedies.clocks import Clock

_SPAN = 256  # positions whose activations are held at a time


class Readings(NamedTuple):
    """Step t, counted from 1, chooses the t-th new token. Effects are on its mean-centred logit."""

    entropy: Tensor  # [step], in nats
    stop_probability: Tensor  # [step]
    direct: Tensor  # [step, layer, head]: what each head adds by the direct path
    causal: list[Tensor]  # [layer, head] for each sampled step: what its removal takes away
    patched: list[Tensor]  # the same for each corrupted step: what its clean output brings back


def replay(
    model: DescaledModel,
    prompt: Sequence[int],
    new: Sequence[int],
    end_tokens: Sequence[int],
    sampled: Sequence[int] = (),
    corrupted: Mapping[int, int] | None = None,
) -> Readings:
    """One pass over `prompt` and `new`, and more for each `sampled` and each `corrupted` step.

    `corrupted` gives the token that takes the place of the step's own in the text before it.
    """
    anatomy = model.anatomy
    tokens, first = [*prompt, *new[:-1]], len(prompt) - 1
    factors = Clock(model.variant, prompt).factors(new, 0, len(tokens))

    def read(text: list[int], into: KVCache, start: int, stop: int) -> Tensor:
        model.set_factors(factors[start:stop])
        return forward(anatomy, text[start:stop], CacheLayout(into, [Span(0, start, stop)]))

    def cached(text: list[int]) -> KVCache:
        cache = KVCache(1)
        for start in range(0, len(text), _SPAN):
            read(text, cache, start, min(start + _SPAN, len(text)))
        return cache

    def step(t: int) -> Step:
        position = first + t - 1
        return Step(position, tokens[position], factors[position], new[t - 1])

    with without_weight_gradients(anatomy.wrapper):
        cache = cached(tokens[:first])
        entropy, stop_probability, direct = [], [], []
        for done in range(0, len(new), _SPAN):
            chosen = torch.tensor(new[done : done + _SPAN])
            with direct_paths(anatomy, freeze_norms=True) as attribute:
                hidden = read(tokens, cache, first + done, first + done + len(chosen))
                logits = hidden * _unembedding(anatomy, chosen).to(hidden.device)
                direct.append(attribute(logits.sum()).permute(2, 0, 1))
            for logits in logits_in_chunks(anatomy, hidden):
                probabilities = logits.softmax(-1, dtype=torch.float32)
                entropy.append(torch.special.entr(probabilities).sum(-1).cpu())
                stop_probability.append(probabilities[:, list(end_tokens)].sum(-1).cpu())
        causal, patched = [ablation_effects(model, cache, step(t)) for t in sampled], []
        for t, replacement in (corrupted or {}).items():
            # The last token stays, as in the paper, so only attention can tell the texts apart.
            before = [
                replacement if token == new[t - 1] else token for token in tokens[: first + t - 1]
            ]
            patched.append(patching_effects(model, cache, cached(before), step(t)))
    stops = torch.cat(stop_probability)
    return Readings(torch.cat(entropy), stops, torch.cat(direct), causal, patched)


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
