"""Log-likelihoods under descaling. Continuations of one context share it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ihtox_eval.local.head_scaling import DescaledModel
from ihtox_eval.local.packed import Tree, TreeLayout, forward, logits_in_chunks
from ihtox_eval.remedies.clocks import Clock

# Short texts fill a pass up to here at any batch size: small passes waste time, not memory.
_MIN_PASS = 512
_MAX_BRANCH_TOKENS = 1024  # in one tree, whose mask grows with the square


Score = tuple[float, bool]  # the log-likelihood, and whether greedy decoding gives the text


class _Group(NamedTuple):
    """Requests with one context. Its positions have the same factors in all, so it is run once."""

    context: Sequence[int]
    members: list[tuple[int, Sequence[int]]]  # index of the request, continuation

    @property
    def tree(self) -> Tree:
        return Tree(len(self.context), [len(tokens) - 1 for _, tokens in self.members])

    @property
    def size(self) -> int:
        return len(self.context) + sum(self.tree.branches)


def _groups(pairs: Sequence[tuple[Sequence[int], Sequence[int]]], stable: float) -> list[_Group]:
    groups: dict[tuple[int, ...], list[_Group]] = defaultdict(list)
    alone = []
    for index, (context, continuation) in enumerate(pairs):
        if len(context) + len(continuation) - 1 > stable:
            alone.append(_Group(context, [(index, continuation)]))
            continue
        siblings = groups[tuple(context)]
        if not siblings or sum(siblings[-1].tree.branches) + len(continuation) > _MAX_BRANCH_TOKENS:
            siblings.append(_Group(context, []))
        siblings[-1].members.append((index, continuation))
    # Largest first, so that a lack of memory shows at once.
    return sorted([*alone, *itertools.chain(*groups.values())], key=lambda group: -group.size)


def _passes(groups: list[_Group], batch_size: int, stable: float) -> Iterator[list[_Group]]:
    batch: list[_Group] = []
    size = 0
    for group in groups:
        full = len(batch) >= batch_size and size + group.size > _MIN_PASS
        if batch and (full or batch[-1].size > stable):
            yield batch
            batch, size = [], 0
        batch.append(group)
        size += group.size
    if batch:
        yield batch


def _score_pass(
    model: DescaledModel, batch: list[_Group], softmax_dtype: torch.dtype | None
) -> Iterator[tuple[int, Score]]:
    tokens: list[int] = []
    factors: list[float] = []
    predictors: list[int] = []  # for each scored token, the place in the pass that predicts it
    for context, members in batch:
        tokens += context
        clock = Clock(model.variant, context)
        factors += clock.factors((), 0, len(context))
        last = len(tokens) - 1
        for _, continuation in members:
            fed = continuation[:-1]
            predictors += [last, *range(len(tokens), len(tokens) + len(fed))]
            tokens += fed
            factors += clock.factors(fed, len(context), len(context) + len(fed))
    model.set_factors(factors)
    hidden = forward(model.anatomy, tokens, TreeLayout([group.tree for group in batch]))

    members = [member for group in batch for member in group.members]
    targets = torch.tensor([token for _, continuation in members for token in continuation])
    log_probs, hits = [], []
    for logits in logits_in_chunks(model.anatomy, hidden[predictors]):
        wanted, targets = targets[: len(logits)].to(logits.device), targets[len(logits) :]
        log_probs.append(logits.log_softmax(-1, dtype=softmax_dtype).gather(1, wanted[:, None]))
        hits.append(logits.argmax(-1) == wanted)
    lengths = [len(continuation) for _, continuation in members]
    parts = (torch.cat(chunks).cpu().split(lengths) for chunks in (log_probs, hits))
    for (index, _), log_prob, hit in zip(members, *parts, strict=True):
        yield index, (float(log_prob.sum()), bool(hit.all()))


@torch.inference_mode()
def score_packed(
    model: DescaledModel,
    pairs: Sequence[tuple[Sequence[int], Sequence[int]]],
    batch_size: int,
    softmax_dtype: torch.dtype | None = None,
) -> Iterator[tuple[int, Score]]:
    """Score each (context, continuation), neither empty. Yields (index, score) in any order."""
    stable = model.anatomy.stable_length
    for batch in _passes(_groups(pairs, stable), batch_size, stable):
        yield from _score_pass(model, batch, softmax_dtype)


@torch.no_grad()
def score_padded(
    model: DescaledModel,
    pairs: Sequence[tuple[Sequence[int], Sequence[int]]],
    batch_size: int,
    softmax_dtype: torch.dtype | None = None,
) -> Iterator[tuple[int, Score]]:
    """As `score_packed`, by the model's own forward pass over padded rows.

    Continuations that differ only in their last token share a row.
    """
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
