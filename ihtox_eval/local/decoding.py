"""Speculative decoding with continuous batching. Drafts come from repeats in the text itself.

Rows advance at their own pace, a finished row's place in the KV cache goes to the next prompt, and
prompts share cached prefixes. None of this changes which tokens are chosen.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ihtox_eval.local.head_scaling import DescaledModel
from ihtox_eval.local.kv_cache import CacheLayout, KVCache, Span
from ihtox_eval.local.packed import forward, logits_in_chunks
from ihtox_eval.local.prepacked_weights import prepacked_weights
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.periods import shared_length

# Rows share a pass's tokens equally. Short spans waste less on wrong drafts and masked attention.
_PASS_TOKENS = 1024
_MIN_SPAN, _MAX_SPAN = 64, 320
# A row starts one pass later if it can then copy this many more prompt tokens from another's cache.
_WORTH_WAITING = 16
# Prepacking the weights costs about as much as 8 passes of up to 128 tokens, so wait for those.
_PASSES_TO_PREPACK, _SMALL_PASS = 8, 128
# Checking a wrong draft costs time, so a match of under 7 tokens gives no draft.
_MATCH_LENGTHS = (128, 64, 32, 16, 7)
_LOOP_DRAFT_FACTOR = 6


class Job(NamedTuple):
    """One reply to decode, in tokens."""

    prompt: list[int]
    budget: int
    is_finished: Callable[[list[int]], bool]  # asked after each new token, with all new tokens
    penalize: LogitEdit | None = None
    sample: LogitEdit | None = None  # applied after any penalty
    is_supervised: bool = False  # whether `is_finished` also asks a supervisor
    skips_descaling: bool = False  # even under a variant that descales
    # Called with the new tokens once it has finished. Returns the job that continues the reply.
    next_attempt: Callable[[list[int]], "Job | None"] | None = None


class NgramDrafter:
    """Drafts by n-gram lookup. Each token is kept as a character, so `str.rfind` finds matches."""

    def __init__(self, tokens: list[int]) -> None:
        self._text = ""
        self.extend(tokens)

    def extend(self, tokens: list[int]) -> None:
        self._text += "".join(map(chr, tokens))

    def draft(self, room: int) -> list[int]:
        """Up to `room` tokens: those that followed the last earlier match of the text's end.

        The longer the match, the longer the draft.
        """
        text = self._text
        if room <= 0 or text.rfind(text[-_MATCH_LENGTHS[-1] :], 0, -1) < 0:
            return []
        for length in _MATCH_LENGTHS:
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                cycle = text[found + length :]
                # A match of two whole cycles is a loop, which tends to go on for longer.
                count = length * _LOOP_DRAFT_FACTOR if length >= 2 * len(cycle) else length
                return list(map(ord, itertools.islice(itertools.cycle(cycle), min(count, room))))
        return []


def _argmax(logits: Tensor) -> list[int]:
    """On a CPU, NumPy's argmax is several times faster than torch's."""
    found = logits.float().numpy() if logits.device.type == "cpu" else logits
    return list(found.argmax(-1).tolist())


class _Row:
    def __init__(self, index: int, job: Job, cached: int, variant: Variant) -> None:
        self.index = index
        self.job = job
        is_descaled = variant.descaling.is_on and not job.skips_descaling
        self.clock = Clock(variant, job.prompt) if is_descaled else None
        self.cached = cached  # positions whose keys and values are in the slot
        self.new: list[int] = []
        self.done = False
        self.drafter = NgramDrafter(job.prompt)
        self.max_draft = 1  # the longest draft, when sampling
        self._clocked = 0  # new tokens that the clock has seen

    def next_tokens(self, room: int, speculate: bool) -> tuple[list[int], int]:
        """The tokens for the next pass, and how many of their last positions predict new ones."""
        unread = self.new[-1:] or self.job.prompt[self.cached :]
        if len(unread) > room:
            return unread[:room], 0
        # Drafting the budget's last token would only predict one beyond it.
        room = min(room - len(unread), self.job.budget - len(self.new) - 1)
        room = min(room, self.max_draft) if self.job.sample else room
        # Under a penalty a drafted repeat is seldom accepted.
        draft = self.drafter.draft(room) if speculate and not self.job.penalize else []
        return unread + draft, 1 + len(draft)

    def factors(self, fed: list[int]) -> list[float]:
        """For the tokens of the next pass, as if its drafts were right."""
        if not self.clock:
            return [1.0] * len(fed)
        count = len(self.new)
        self.new += fed[len(self.job.prompt) + count - self.cached :]  # in place: replies are long
        factors = self.clock.factors(self.new, self.cached, self.cached + len(fed), self._clocked)
        del self.new[count:]
        self._clocked = count
        return factors

    def choose(self, logits: Tensor) -> int:
        for edit in filter(None, (self.job.penalize, self.job.sample)):
            logits = edit(logits, self.job.prompt, self.new)
        return _argmax(logits[None])[0]

    def accept(self, fed: list[int], count: int, predicted: Iterator[int]) -> None:
        """Keep `count` predictions, or those up to the first that differs from its draft."""
        if not count:
            self.cached += len(fed)
            return
        before = len(self.new)
        for draft, token in zip([*fed[len(fed) - count + 1 :], None], predicted, strict=True):
            self.new.append(token)
            self.done = len(self.new) >= self.job.budget or self.job.is_finished(self.new)
            if self.done or token != draft:
                break
        # When sampling, double the draft length after a full acceptance, and otherwise shorten it.
        if count > 1:
            taken = len(self.new) - before
            self.max_draft = 2 * taken if taken == count else max(taken // 2, 1)
        self.drafter.extend(self.new[before:])
        self.cached = len(self.job.prompt) + len(self.new) - 1

    def shared_with(self, prompt: list[int]) -> int:
        """How many positions of this row's cache `prompt` can reuse. Descaled ones never are."""
        ours = self.job.prompt[:-1] if self.clock else [*self.job.prompt, *self.new[:-1]]
        return shared_length(ours, prompt[:-1])


def _admit(
    model: DescaledModel, waiting: deque[tuple[int, Job]], rows: dict[int, _Row], cache: KVCache
) -> None:
    """Fill the free slots. A finished row stays in `rows` until then, as a source of prefixes."""
    for slot in range(cache.slots):
        if not waiting or (slot in rows and not rows[slot].done):
            continue
        index, job = waiting[0]
        shared = {source: row.shared_with(job.prompt) for source, row in rows.items()}
        ready = [(min(length, rows[source].cached), source) for source, length in shared.items()]
        length, source = max(ready, default=(0, slot))
        if max(shared.values(), default=0) >= length + _WORTH_WAITING:
            return
        cache.copy(source, slot, length)
        rows[slot] = _Row(index, job, length, model.variant)
        waiting.popleft()


def _advance(model: DescaledModel, rows: dict[int, _Row], cache: KVCache, speculate: bool) -> int:
    """One forward pass for all `rows`. Gives the number of its tokens."""
    tokens: list[int] = []
    factors: list[float] = []
    predictors: list[int] = []
    spans, plans = [], []
    room = max(_MIN_SPAN, min(_MAX_SPAN, _PASS_TOKENS // len(rows)))
    for slot, row in sorted(rows.items()):
        fed, predictions = row.next_tokens(room, speculate)
        span = Span(slot, row.cached, row.cached + len(fed))
        tokens += fed
        factors += row.factors(fed)
        predictors += range(len(tokens) - predictions, len(tokens))
        spans.append(span)
        plans.append((row, fed, predictions))
    model.set_factors(factors)
    hidden = forward(model.anatomy, tokens, CacheLayout(cache, spans))
    chunks = logits_in_chunks(model.anatomy, hidden[predictors])
    edits = any(row.job.penalize or row.job.sample for row in rows.values())
    parts = chunks if edits else map(_argmax, chunks)
    positions: Iterator[Any] = itertools.chain.from_iterable(parts)
    for row, fed, predictions in plans:
        own = itertools.islice(positions, predictions)
        # Lazily: an edit depends on the tokens that were accepted before it.
        row.accept(fed, predictions, map(row.choose, own) if edits else own)
        deque(own, maxlen=0)  # skip the predictions after a rejected draft
    return len(tokens)


@torch.inference_mode()
def decode(
    model: DescaledModel,
    jobs: Sequence[Job],
    batch_size: int,
    speculate: bool,
    to_prepack: Sequence[Sequence[nn.Linear]] = (),
) -> Iterator[tuple[int, list[int]]]:
    """Decode `batch_size` rows at a time. Yields (index, its last attempt's tokens) as rows end."""
    # Sorted prompts are next to those that they share the most with.
    waiting = deque(sorted(enumerate(jobs), key=lambda pair: pair[1].prompt))
    cache = KVCache(min(batch_size, len(jobs)))
    rows: dict[int, _Row] = {}
    small_passes = 0
    with contextlib.ExitStack() as stack:
        while True:
            _admit(model, waiting, rows, cache)
            running = {slot: row for slot, row in rows.items() if not row.done}
            if not running:
                return
            small_passes += _advance(model, running, cache, speculate) <= _SMALL_PASS
            if to_prepack and small_passes == _PASSES_TO_PREPACK:
                stack.enter_context(prepacked_weights(model.anatomy, to_prepack))
                to_prepack = ()
            for slot, row in running.items():
                if row.done and (job := row.job.next_attempt and row.job.next_attempt(row.new)):
                    cache.copy(slot, slot, kept := row.shared_with(job.prompt))
                    rows[slot] = _Row(row.index, job, kept, model.variant)
                elif row.done:
                    yield row.index, row.new
