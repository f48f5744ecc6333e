"""The standard prefix-matching score (Olsson et al. 2022, arXiv:2209.11895).

On a random sequence given twice: the mean attention from each token of the second half to the
token that followed its first occurrence.
"""

import torch
from torch import Tensor

from ihtox_eval.heads.trials import Trials
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.local.recording import AttentionWatcher


def _on_one_sequence(anatomy: Anatomy, tokens: list[int], period: int) -> Tensor:
    scores = []

    def see(weights: Tensor) -> None:
        scores.append(weights.diagonal(1 - period, -2, -1)[:, -period:].float().mean(-1))

    watcher = AttentionWatcher(len(tokens), see)
    with anatomy.attending("eager"), quick_matmul(anatomy.model, len(tokens)), watcher:
        anatomy.own_logits([tokens], last=1)
    return anatomy.grid(scores)


def prefix_matching(anatomy: Anatomy, trials: Trials) -> Tensor:
    """[layer, head], between 0 and 1."""
    scores = [_on_one_sequence(anatomy, tokens, trials.period) for tokens in trials.repeats]
    return torch.stack(scores).mean(0)
