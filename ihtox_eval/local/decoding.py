"""The fast path: decoding that checks many guessed tokens in one pass.

Rows advance at their own pace, a finished row's slot goes to the next prompt, and a prompt takes
over the cached positions that it shares with another. None of this changes which tokens are chosen.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ihtox_eval.local.guessing import History
from ihtox_eval.local.hooks import Descaled
from ihtox_eval.local.packed import forward, logits_in_chunks
from ihtox_eval.local.slots import SlotCache, SlotLayout, Span
from ihtox_eval.local.weights import packed_weights
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.periods import shared_length

# Rows share a pass's tokens equally. Short spans waste less on wrong guesses and masked attention.
_PASS_TOKENS = 1024
_MIN_SPAN, _MAX_SPAN = 64, 320
_WORTH_WAITING = 16  # shared prompt tokens for which a row starts one pass later
# Packing the weights costs about as much as so many passes of up to so many tokens.
_PASSES_TO_PACK, _SMALL_PASS = 8, 128


class Job(NamedTuple):
    prompt: list[int]
    budget: int
    is_finished: Callable[[list[int]], bool]  # asked after each new token, with all new tokens
    penalize: LogitEdit | None = None
    sample: LogitEdit | None = None  # after any penalty
    is_watched: bool = False  # whether it may be finished by more than an end or a stop string
    is_undescaled: bool = False  # whatever the variant
    follow: Callable[[list[int]], "Job | None"] | None = None  # from its tokens to the next attempt


def _greatest(logits: Tensor) -> list[int]:
    """On a CPU, NumPy's argmax is several times faster than torch's."""
    found = logits.float().numpy() if logits.device.type == "cpu" else logits
    return list(found.argmax(-1).tolist())


class _Row:
    def __init__(self, index: int, job: Job, cached: int, variant: Variant) -> None:
        self.index = index
        self.job = job
        is_descaled = variant.descaling.is_on and not job.is_undescaled
        self.clock = Clock(variant, job.prompt) if is_descaled else None
        self.cached = cached  # positions whose keys and values are in the slot
        self.new: list[int] = []
        self.done = False
        self.history = History(job.prompt)
        self.reach = 1  # when sampling, the longest guess that is worth checking
        self._clocked = 0  # new tokens that the clock has seen

    def next_tokens(self, room: int, speculate: bool) -> tuple[list[int], int]:
        """The tokens for the next pass, and how many of their last positions predict new ones."""
        unread = self.new[-1:] or self.job.prompt[self.cached :]
        if len(unread) > room:
            return unread[:room], 0
        # A guess of the budget's last token would only predict one beyond it.
        room = min(room - len(unread), self.job.budget - len(self.new) - 1)
        room = min(room, self.reach) if self.job.sample else room
        # Penalties exist to make such a guess wrong.
        guess = self.history.guess(room) if speculate and not self.job.penalize else []
        return unread + guess, 1 + len(guess)

    def factors(self, fed: list[int]) -> list[float]:
        """For the tokens of the next pass, as if its guesses were right."""
        if not self.clock:
            return [1.0] * len(fed)
        count = len(self.new)
        self.new += fed[len(self.job.prompt) + count - self.cached :]  # no copy of a long reply
        factors = self.clock.factors(self.new, self.cached, self.cached + len(fed), self._clocked)
        del self.new[count:]
        self._clocked = count
        return factors

    def choose(self, logits: Tensor) -> int:
        for edit in filter(None, (self.job.penalize, self.job.sample)):
            logits = edit(logits, self.job.prompt, self.new)
        return _greatest(logits[None])[0]

    def accept(self, fed: list[int], count: int, predicted: Iterator[int]) -> None:
        """Keep `count` predictions, or those up to the first that differs from its guess."""
        if not count:
            self.cached += len(fed)
            return
        before = len(self.new)
        for guess, token in zip([*fed[len(fed) - count + 1 :], None], predicted, strict=True):
            self.new.append(token)
            self.done = len(self.new) >= self.job.budget or self.job.is_finished(self.new)
            if self.done or token != guess:
                break
        # A draw soon leaves even a strong loop, so a guess earns its length.
        if count > 1:
            taken = len(self.new) - before
            self.reach = 2 * taken if taken == count else max(taken // 2, 1)
        self.history.extend(self.new[before:])
        self.cached = len(self.job.prompt) + len(self.new) - 1

    def shared_with(self, prompt: list[int]) -> int:
        """Leading positions that are the same here and in `prompt`, and before both clocks."""
        ours = self.job.prompt[:-1] if self.clock else [*self.job.prompt, *self.new[:-1]]
        return shared_length(ours, prompt[:-1])


def _admit(
    model: Descaled, waiting: deque[tuple[int, Job]], rows: dict[int, _Row], cache: SlotCache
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


def _advance(model: Descaled, rows: dict[int, _Row], cache: SlotCache, speculate: bool) -> int:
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
    hidden = forward(model.anatomy, tokens, SlotLayout(cache, spans))
    chunks = logits_in_chunks(model.anatomy, hidden[predictors])
    edits = any(row.job.penalize or row.job.sample for row in rows.values())
    parts = chunks if edits else map(_greatest, chunks)
    positions: Iterator[Any] = itertools.chain.from_iterable(parts)
    for row, fed, predictions in plans:
        own = itertools.islice(positions, predictions)
        # Lazily: an edit depends on the tokens that were accepted before it.
        row.accept(fed, predictions, map(row.choose, own) if edits else own)
        deque(own, maxlen=0)
    return len(tokens)


@torch.inference_mode()
def decode(
    model: Descaled,
    jobs: Sequence[Job],
    batch_size: int,
    speculate: bool,
    to_pack: Sequence[Sequence[nn.Linear]] = (),
) -> Iterator[tuple[int, list[int]]]:
    """Decode `batch_size` rows at a time. Yields (index, its last attempt's tokens) as rows end."""
    # Sorted prompts are next to those that they share the most with.
    waiting = deque(sorted(enumerate(jobs), key=lambda pair: pair[1].prompt))
    cache = SlotCache(min(batch_size, len(jobs)))
    rows: dict[int, _Row] = {}
    small_passes = 0
    with contextlib.ExitStack() as stack:
        while True:
            _admit(model, waiting, rows, cache)
            running = {slot: row for slot, row in rows.items() if not row.done}
            if not running:
                return
            small_passes += _advance(model, running, cache, speculate) <= _SMALL_PASS
            if to_pack and small_passes == _PASSES_TO_PACK:
                stack.enter_context(packed_weights(model.anatomy, to_pack))
                to_pack = ()
            for slot, row in running.items():
                if row.done and (job := row.job.follow and row.job.follow(row.new)):
                    cache.copy(slot, slot, kept := row.shared_with(job.prompt))
                    rows[slot] = _Row(row.index, job, kept, model.variant)
                elif row.done:
                    yield row.index, row.new
