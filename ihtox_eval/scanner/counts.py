"""Running counts over records, in memory that does not grow with their number."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from ihtox_eval.estimates.shares import wilson_interval
from ihtox_eval.logs.conversations import Record
from ihtox_eval.scanner.detection import Detections, Verdict
from ihtox_eval.scanner.findings import Case, DerailedCase, Group, Passage, StuckCase
from ihtox_eval.scanner.passages import cycle_passage, origin, passage, reply_passage
from ihtox_eval.text.derailing import Derailed, Kind
from ihtox_eval.text.loops import with_measures
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import Stuck

MAX_GROUPS = 20_000
_GROUPS_WITH_ALL_CASES = 200  # later ones keep one case each, which bounds memory
_EXCERPT_CHARACTERS = 80

T = TypeVar("T")
Values = tuple[str | None, ...]


class Worst(Generic[T]):
    """The `keep` items that waste the most; of equals, the earliest."""

    def __init__(self, keep: int) -> None:
        self._keep, self._order = keep, itertools.count(0, -1)
        self._heap: list[tuple[int, int, Callable[[], T]]] = []

    def offer(self, wasted: int, make: Callable[[], T]) -> None:
        """`make` is called only if the item is still among the worst at the end."""
        push = heapq.heappush if len(self._heap) < self._keep else heapq.heappushpop
        push(self._heap, (wasted, next(self._order), make))

    def admits(self, wasted: int) -> bool:
        """Whether such an item would be among the worst so far."""
        return len(self._heap) < self._keep or (self._keep > 0 and wasted > self._heap[0][0])

    def items(self) -> tuple[T, ...]:
        """The worst first."""
        return tuple(make() for *_, make in sorted(self._heap, reverse=True))


class Groups:
    """The counts and the worst stuck cases of each group."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._counts: defaultdict[Values, Counter[str]] = defaultdict(Counter)
        self._cases: dict[Values, Worst[StuckCase]] = {}

    def count(self, values: Values, name: str) -> None:
        self._counts[self._key(values)][name] += 1

    def offer(self, values: Values, wasted: int, make: Callable[[], StuckCase]) -> None:
        if (key := self._key(values)) not in self._cases:
            is_early = len(self._cases) < _GROUPS_WITH_ALL_CASES
            self._cases[key] = Worst(self._keep if is_early else min(self._keep, 1))
        if self._cases[key].admits(wasted):
            case = make()  # now, so that no whole reply is held for each group
            self._cases[key].offer(wasted, lambda: case)

    def found(self) -> tuple[Group, ...]:
        """In the order of their values."""
        ordered = sorted(self._counts, key=lambda values: [(v is None, v or "") for v in values])
        return tuple(map(self._group, ordered))

    def _key(self, values: Values) -> Values:
        is_kept = len(self._counts) < MAX_GROUPS or values in self._counts
        return values if is_kept else ("(all others)",) * len(values)

    def _group(self, values: Values) -> Group:
        counts = self._counts[values]
        total, stuck = counts["total"], counts["stuck"]
        rate, interval = (stuck / total, wilson_interval(stuck, total)) if total else (None, None)
        cases = self._cases[values].items() if values in self._cases else ()
        return Group(values, total, stuck, rate, interval, counts["exact"], counts["failed"], cases)


class Counts:
    """The counts of a scan. A record's first label is its model, and the others are its group."""

    def __init__(self, keep: int) -> None:
        self.totals: Counter[str] = Counter()
        self.inside: Counter[str] = Counter()
        self.derailed: Counter[Kind] = Counter()
        self.wasted_shares = 0.0
        self.first_error: str | None = None
        self.worst, self.worst_stuck = Worst[Case](keep), Worst[StuckCase](keep)
        self.worst_derailed = Worst[DerailedCase](keep)
        self.models, self.groups = Groups(keep), Groups(keep)
        self._wasted_tokens = 0.0

    def add(self, file: str, record: Record, reply: Reply | None, verdict: Verdict | None) -> bool:
        """Count one of a record's replies. True if it is an output."""
        if reply is not None and reply.failed:
            self._count(record, "failed")
            self.first_error = self.first_error or reply.error
        # A request often fails because it loops until it times out: that loop must not be hidden.
        if reply is None or verdict is None or (reply.failed and not verdict.stuck):
            self.totals["without_output"] += 1
            self.totals["missing"] += reply is None
            return False
        (loop, stuck, derailed), text = verdict, reply.whole_text
        self._count(record, "total")
        if loop.kind != "none":
            self._count(record, loop.kind)
        self.wasted_shares += loop.wasted_share
        self.totals["empty"] += not text
        self.totals["unchecked_for_cycles"] += record.lacks_history and bool(reply.tool_calls)
        self.totals["characters"] += len(text)
        self.totals["tokens"] += reply.tokens or 0
        self.totals["without_tokens"] += bool(text) and not reply.tokens
        self.totals["cut_off"] += reply.ending is Ending.LENGTH and not (stuck or derailed)
        if derailed:
            self.derailed[derailed.kind] += 1
            self.worst_derailed.offer(
                len(text) - derailed.start, lambda: _derailed_case(file, record, text, derailed)
            )
        if loop.onset is not None:
            wasted = round(loop.wasted_share * len(text))
            self.worst.offer(wasted, lambda: _case(file, record, text, verdict))
        if stuck:
            self._count(record, "stuck")
            self.inside[stuck.inside] += 1
            self._waste(reply, stuck.wasted)
            self._offer(file, record, stuck, lambda: reply_passage(reply, stuck))
        return True

    def add_conversation(self, file: str, record: Record, found: Detections) -> None:
        """Count a conversation, whose turns have been counted as outputs already."""
        self.totals["conversations"] += 1
        self.totals["repeating_conversations"] += found.had_cycle
        if (cycle := found.cycle) is None:
            return
        self.totals["stuck_conversations"] += 1
        if cycle.turns[-1] is None:
            self._count(record, "stuck")
            self.inside["conversation"] += 1
        turns = reversed(record.conversation[-record.counted :])
        for turn, own in zip(turns, reversed(cycle.turns), strict=False):
            self._waste(turn, len(turn.whole_text) - (own.wasted if own else 0))
        stuck = cycle.stuck
        self._offer(file, record, stuck, lambda: cycle_passage(record.conversation, stuck))

    def waste(self) -> tuple[float, str]:
        """The share that stuck outputs waste, and what it is a share of."""
        if self.totals["tokens"] and not self.totals["without_tokens"]:
            return self._wasted_tokens / self.totals["tokens"], "tokens"
        return self.totals["wasted"] / max(self.totals["characters"], 1), "characters"

    def _count(self, record: Record, name: str) -> None:
        self.totals[name] += 1
        self.models.count(record.labels[:1], name)
        if values := record.labels[1:]:
            self.groups.count(values, name)

    def _offer(self, file: str, record: Record, stuck: Stuck, show: Callable[[], Passage]) -> None:
        def make() -> StuckCase:
            return StuckCase(file, record.line, record.labels[0], stuck, show(), origin(record))

        self.worst_stuck.offer(stuck.wasted, make)
        self.models.offer(record.labels[:1], stuck.wasted, make)
        if values := record.labels[1:]:
            self.groups.offer(values, stuck.wasted, make)

    def _waste(self, reply: Reply, characters: int) -> None:
        self.totals["wasted"] += characters
        self._wasted_tokens += (reply.tokens or 0) * characters / max(len(reply.whole_text), 1)


def _case(file: str, record: Record, text: str, verdict: Verdict) -> Case:
    loop = with_measures(verdict.loop, text)
    onset, end = loop.onset or 0, loop.end or 0
    shown = passage(text, onset, min(onset + (loop.period or 0), end), end)
    excerpt = text[onset : onset + _EXCERPT_CHARACTERS]
    is_stuck = verdict.stuck is not None
    return Case(record.line, len(text), excerpt, loop, file, is_stuck, shown, origin(record))


def _derailed_case(file: str, record: Record, text: str, found: Derailed) -> DerailedCase:
    start = -_EXCERPT_CHARACTERS if found.kind == "garbage" else max(found.start - 20, 0)
    excerpt = text[start:][:_EXCERPT_CHARACTERS]
    return DerailedCase(file, record.line, found.kind, found.reason, excerpt, origin(record))
