"""The standard prefix-matching score (Olsson et al. 2022, arXiv:2209.11895).

On a random sequence given twice: the mean attention from each token of the second half to the
token that followed its first occurrence.
"""

import torch
from torch import Tensor

from ihtox_eval.forward.packed import Rule, attention_weights, forward
from ihtox_eval.forward.trees import Tree, TreeLayout
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.trials import Trials


class _Observer(TreeLayout):
    """Attends as usual, and notes each layer's scores on one sequence."""

    def __init__(self, length: int, period: int) -> None:
        super().__init__([Tree(length)])
        self._period = period
        self.scores: list[Tensor] = []

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        queries, keys = (part.transpose(0, 1)[None].float() for part in (query, key))
        bias = Tree(len(query)).bias(rule, queries)
        weights = attention_weights(queries, keys, bias, rule)
        looking_back = weights[0].diagonal(1 - self._period, -2, -1)
        self.scores.append(looking_back[:, -self._period :].mean(-1).cpu())
        return super().attend(layer, query, key, value, rule)


def prefix_matching(anatomy: Anatomy, trials: Trials) -> Tensor:
    """[layer, head], between 0 and 1."""
    scores = []
    for tokens in trials.repeats:
        observer = _Observer(len(tokens), trials.period)
        forward(anatomy, tokens, observer)
        scores.append(torch.stack(observer.scores))
    return torch.stack(scores).mean(0)
