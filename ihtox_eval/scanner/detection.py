"""Running the detectors over records, on every core, with the results in the records' order."""

import multiprocessing
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from ihtox_eval.logs.conversations import Record
from ihtox_eval.text.derailing import Derailed, derailed
from ihtox_eval.text.loops import LoopAnalysis, find_loops
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import Stuck, watch
from ihtox_eval.text.watching.cycles import last_cycle, stuck_at_end

BATCH_CHARACTERS = 200_000
# Starting the workers takes about as long as checking this much, so a small log starts none.
ALONE_BATCHES = 25
_REQUEST_SHARE = 10  # a request takes memory, but next to no time
_RECORD_COST = 100  # in characters, so that a batch of empty outputs is bounded too


class Verdict(NamedTuple):
    """What the detectors say of one output."""

    loop: LoopAnalysis
    stuck: Stuck | None
    derailed: Derailed | None


class Cycle(NamedTuple):
    """A conversation's cycle of calls, and the watcher's verdict on each turn after its first."""

    stuck: Stuck
    turns: list[Stuck | None]


class Detections(NamedTuple):
    """A verdict for each of a record's replies, and its conversation's cycle if it has one."""

    verdicts: list[Verdict | None]
    cycle: Cycle | None
    had_cycle: bool = False
    """At any turn, even if the agent left it or the user broke it."""


FileRecord = tuple[str, Record]
"""A record, after the name of its file."""
_Work = list[tuple[Sequence[Reply | None], Sequence[Reply]]]


def detect_all(
    records: Iterator[FileRecord], jobs: int | None
) -> Iterator[tuple[FileRecord, Detections]]:
    """Check the first records here, and the rest in `jobs` processes: by default, one a core."""
    for placed, found in _without_requests(records, jobs):
        yield placed, _with_request(placed[1], found)


def _with_request(record: Record, found: Detections) -> Detections:
    """A request can only clear a reply, so it is read only for the few that look stuck."""
    if not (record.asked and any(verdict and verdict.stuck for verdict in found.verdicts)):
        return found
    verdicts = [
        # Without its ending, we cannot tell that a reply stopped where the request said.
        verdict._replace(stuck=watch(reply, record.asked))
        if reply and verdict and reply.ending is not Ending.UNKNOWN
        else verdict
        for reply, verdict in zip(record.replies, found.verdicts, strict=True)
    ]
    return found._replace(verdicts=verdicts)


def _without_requests(
    records: Iterator[FileRecord], jobs: int | None
) -> Iterator[tuple[FileRecord, Detections]]:
    batches = _batches(records)
    for done, batch in enumerate(batches, start=1):
        yield from zip(batch, _detect_batch(_work(batch)), strict=True)
        # A worker of the caller's own pool may not have children.
        if done == ALONE_BATCHES and jobs != 1 and not multiprocessing.current_process().daemon:
            # Unlike the standard pools, loky's neither forks nor runs the caller's script again.
            import loky

            if (jobs := jobs or loky.cpu_count()) > 1:
                yield from _in_workers(batches, jobs)


def _in_workers(
    batches: Iterator[list[FileRecord]], jobs: int
) -> Iterator[tuple[FileRecord, Detections]]:
    import loky

    waiting: deque[tuple[list[FileRecord], Future[list[Detections]]]] = deque()
    pool = loky.ProcessPoolExecutor(jobs, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    try:
        for batch in batches:
            # loky's own pickler, which can send functions too, is several times slower.
            waiting.append((batch, pool.submit(_detect_pickled, pickle.dumps(_work(batch)))))
            if len(waiting) > 3 * jobs:
                batch, future = waiting.popleft()
                yield from zip(batch, future.result(), strict=True)
        for batch, future in waiting:
            yield from zip(batch, future.result(), strict=True)
    finally:
        for _, future in waiting:
            future.cancel()
        pool.shutdown()


def _batches(records: Iterator[FileRecord]) -> Iterator[list[FileRecord]]:
    batch, size = [], 0
    for placed in records:
        batch.append(placed)
        if (size := size + _size(placed[1])) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size(record: Record) -> int:
    size = _RECORD_COST + (len(record.asked.text) // _REQUEST_SHARE if record.asked else 0)
    for reply in filter(None, (*record.replies, *record.conversation)):
        size += len(reply.text) + len(reply.reasoning)
        for call in reply.tool_calls:
            size += len(call.arguments) + len(call.result or "")
    return size


def _work(batch: list[FileRecord]) -> _Work:
    return [(record.replies, record.conversation) for _, record in batch]


def _detect_pickled(work: bytes) -> list[Detections]:
    # One object for all that are clean is sent back only once.
    (clean,) = _detect_batch([([Reply()], ())])
    return [clean if each == clean else each for each in _detect_batch(pickle.loads(work))]


def _detect_batch(work: _Work) -> list[Detections]:
    loops = iter(find_loops([r.whole_text for replies, _ in work for r in replies if r]))

    def verdict(reply: Reply | None) -> Verdict | None:
        return Verdict(next(loops), watch(reply), derailed(reply)) if reply else None

    return [_detect(list(map(verdict, replies)), conversation) for replies, conversation in work]


def _detect(verdicts: list[Verdict | None], conversation: Sequence[Reply]) -> Detections:
    latest = last_cycle(conversation)
    if (stuck := stuck_at_end(conversation, latest)) is None:
        return Detections(verdicts, None, latest is not None)
    after_first = conversation[min(stuck.first_copy_end, len(conversation) - 1) :]
    return Detections(verdicts, Cycle(stuck, [watch(turn) for turn in after_first]), True)
