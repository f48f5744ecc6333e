"""Finding induction heads by their causal importance (arXiv:2505.13514, section 3.1)."""

import logging
import math
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.shares import count_of
from ihtox_eval.heads.activation_patching import Experiment
from ihtox_eval.heads.attribution import without_weight_gradients
from ihtox_eval.heads.headfile import (
    DetectionOptions,
    HeadFile,
    HeadScores,
    ModelIdentity,
)
from ihtox_eval.heads.trials import Trials, make_trials
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.local.packed_check import why_not_packed
from ihtox_eval.local.recording import AttentionWatcher
from ihtox_eval.remedies.descaling import Head, all_heads

logger = logging.getLogger(__name__)

_BATCH_TOKENS = 512  # bounds the memory of the backward pass
_SHORTLIST_MARGIN = 4  # the shortlist has twice the wanted heads, and this many more


def identify(anatomy: Anatomy) -> ModelIdentity:
    """What a head file or trace records of its model."""
    counts = anatomy.head_counts
    return ModelIdentity(
        name=anatomy.config.name_or_path,
        architecture=anatomy.config.model_type,
        layers=len(counts),
        heads_per_layer=max(counts),
        head_counts=counts if len(set(counts)) > 1 else None,
        hidden_size=anatomy.text_config.hidden_size,
        dtype=anatomy.dtype_name,
        fingerprint=anatomy.fingerprint,
    )


def ratio_of_sums(effects: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 1 over the last axis, and its standard error by the delta method.

    A single trial's gap can be tiny or negative, so trials are not divided one by one.
    """
    ratio = effects.sum(-1) / gaps.sum()
    residuals = effects - ratio[..., None] * gaps
    return ratio, residuals.std(-1) / len(gaps) ** 0.5 / gaps.mean().abs()


def _check_gaps(gaps: Tensor) -> tuple[float, float]:
    mean, stderr = float(gaps.mean()), float(gaps.std()) / len(gaps) ** 0.5
    if not gaps.isfinite().all() or mean == 0:
        raise InputError(
            f"The copy task gives this model a logit gap of {mean}, so heads can't be ranked. "
            "Try dtype float32, or name the heads yourself."
        )
    if mean < 2 * stderr:
        logger.warning(
            "This model does not copy on the copy task (logit gap %.3g ± %.2g), "
            "so the ranking of its heads is noise.",
            mean,
            stderr,
        )
    return mean, stderr


def _patch_heads(
    anatomy: Anatomy, experiments: list[Experiment], gaps: Tensor, settings: DetectionOptions
) -> tuple[Tensor, set[Head]]:
    """The effects [layer, head, trial], and the heads for which they are exact."""
    counts = anatomy.head_counts
    heads = all_heads(counts)
    wanted = count_of(len(heads), settings.top_percent)
    if settings.method == "exact":
        effects, count = torch.zeros(len(counts), max(counts), len(gaps)), len(heads)
    else:
        effects = torch.cat([experiment.estimate() for experiment in experiments], -1)
        count = 2 * wanted + _SHORTLIST_MARGIN

    def best(count: int) -> list[Head]:
        importance = ratio_of_sums(effects, gaps)[0].tolist()
        return sorted(heads, key=lambda head: -importance[head.layer][head.head])[:count]

    patched: set[Head] = set()
    shortlist = best(count)
    while shortlist:
        for head in tqdm(shortlist, desc="Patching heads", leave=False):
            effects[head] = torch.cat([experiment.patch(head) for experiment in experiments])
        patched.update(shortlist)
        # No head is selected on an estimate alone.
        shortlist = [head for head in best(wanted) if head not in patched]
    return effects, patched


def _on_one_sequence(anatomy: Anatomy, tokens: list[int], period: int) -> Tensor:
    scores = []

    def see(weights: Tensor) -> None:
        scores.append(weights.diagonal(1 - period, -2, -1)[:, -period:].float().mean(-1))

    watcher = AttentionWatcher(len(tokens), see)
    with anatomy.attending("eager"), quick_matmul(anatomy.model, len(tokens)), watcher:
        anatomy.own_logits([tokens], last=1)
    return anatomy.grid(scores)


def prefix_matching(anatomy: Anatomy, trials: Trials) -> Tensor:
    """The prefix-matching score of Olsson et al. (arXiv:2209.11895): [layer, head], from 0 to 1.

    On a random sequence given twice, it is the mean attention from each token of the second half to
    the token that followed its first occurrence.
    """
    scores = [_on_one_sequence(anatomy, tokens, trials.period) for tokens in trials.repeats]
    return torch.stack(scores).mean(0)


def detect(anatomy: Anatomy, tokenizer: Any, settings: DetectionOptions) -> HeadFile:
    """Score every head of a loaded model."""
    trials = make_trials(tokenizer, anatomy.text_config.vocab_size, settings)
    longest = max(len(trials.copies[0].clean), len(trials.repeats[0]))
    if longest > (window := getattr(anatomy.text_config, "max_position_embeddings", 0) or math.inf):
        raise InputError(f"Detection needs {longest} positions, and the model has {window}.")
    step = max(1, _BATCH_TOKENS // settings.length)
    packed = why_not_packed(anatomy) is None
    with without_weight_gradients(anatomy.wrapper):
        starts = tqdm(range(0, settings.trials, step), desc="Copy trials", leave=False)
        experiments = [Experiment(anatomy, trials.copies[i : i + step], packed) for i in starts]
        gaps = torch.cat([experiment.gap for experiment in experiments])
        gap, gap_stderr = _check_gaps(gaps)
        effects, patched = _patch_heads(anatomy, experiments, gaps, settings)
        boosts = torch.cat([experiment.copy_boost for experiment in experiments], -1).mean(-1)
        matching = prefix_matching(anatomy, trials)
    importance, stderr = ratio_of_sums(effects, gaps)
    scores = [
        HeadScores(
            layer=layer,
            head=head,
            importance=float(importance[layer, head]),
            importance_stderr=float(stderr[layer, head]),
            estimated=(layer, head) not in patched,
            prefix_matching=float(matching[layer, head]),
            copy_boost=float(boosts[layer, head]),
        )
        for layer, head in all_heads(anatomy.head_counts)
    ]
    return HeadFile(
        model=identify(anatomy),
        settings=settings,
        logit_gap=gap,
        logit_gap_stderr=gap_stderr,
        heads=sorted(scores, key=lambda scores: -scores.importance),
    )
