"""Decoding by the model's own `generate`, in the batches that `hf` would form."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.utils import Collator, normalize_gen_kwargs

from ihtox_eval.descaling.decoding import Job

from .jobs import stops


def decode(
    lm: Any, requests: Sequence[Instance], jobs: Sequence[Job], batch_size: int
) -> Iterator[tuple[int, list[int]]]:
    """Yields (index, new tokens) as batches finish. The tokens end where their job does."""
    batches = Collator(
        list(range(len(jobs))),
        sort_fn=lambda index: (-len(jobs[index].prompt), requests[index].args[0]),
        group_fn=lambda index: requests[index].args[1],
        group_by="gen_kwargs",
    )
    for batch in batches.get_batched(n=batch_size):
        settings = requests[batch[0]].args[1]
        options = normalize_gen_kwargs(settings, lm.max_gen_toks)
        del options["until"], options["max_gen_toks"]
        prompts = [jobs[index].prompt for index in batch]
        width = max(map(len, prompts))
        ids = [[lm.tokenizer.pad_token_id] * (width - len(p)) + p for p in prompts]
        mask = [[0] * (width - len(p)) + [1] * len(p) for p in prompts]
        rows = lm._model_generate(
            torch.tensor(ids, device=lm.device),
            attention_mask=torch.tensor(mask, device=lm.device),
            stop=stops(lm, settings),
            **{"max_length": width + jobs[batch[0]].budget} | options,
        )
        # A decoder behind an encoder starts with one token of its own, and not with the prompt.
        rows = rows[:, width if lm.backend == "causal" else 1 :].tolist()
        for index, row in zip(batch, rows, strict=True):
            ends = (n for n in range(1, len(row)) if jobs[index].is_finished(row[:n]))
            yield index, row[: next(ends, len(row))]
