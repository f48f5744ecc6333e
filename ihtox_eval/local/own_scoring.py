"""Log-likelihoods under descaling by the model's own forward pass, where packed passes can't go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from ihtox_eval.local.hooks import Descaled
from ihtox_eval.remedies.clocks import Clock


@torch.no_grad()
def score(
    model: Descaled,
    pairs: Sequence[tuple[Sequence[int], Sequence[int]]],
    batch_size: int,
    softmax_dtype: torch.dtype | None = None,
) -> Iterator[tuple[int, tuple[float, bool]]]:
    """As `scoring.score`. Continuations that differ only in their last token share a row."""
    sharing: dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]] = defaultdict(list)
    for index, (context, continuation) in enumerate(pairs):
        sharing[tuple(context), tuple(continuation[:-1])].append(index)
    # Longest first, so that a lack of memory shows at once.
    rows = sorted(sharing, key=lambda row: -sum(map(len, row)))
    while rows:
        width = sum(map(len, rows[0]))
        # Padding must not stretch a text to where rotary frequencies change.
        size = batch_size if width <= model.anatomy.stable_length else 1
        batch, rows = rows[:size], rows[size:]
        ids, factors = [], []
        for context, fed in batch:
            padding = width - len(context) - len(fed)
            ids.append([*context, *fed] + [0] * padding)
            clock = Clock(model.variant, context)
            factors.append(clock.factors(fed, 0, width - padding) + [1.0] * padding)
        model.set_factors(factors)
        kept = width - min(len(context) for context, _ in batch) + 1
        for (context, fed), logits in zip(batch, model.anatomy.own_logits(ids, kept), strict=True):
            logits = logits[len(context) - 1 - width :][: len(fed) + 1]
            log_probs = logits.log_softmax(-1, dtype=softmax_dtype)
            for index in sharing[context, fed]:
                wanted = torch.tensor(pairs[index][1], device=logits.device)
                total = log_probs.gather(1, wanted[:, None]).sum()
                yield index, (float(total), bool((logits.argmax(-1) == wanted).all()))
