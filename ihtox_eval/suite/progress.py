"""Progress lines with the time left, and the running counts of a step's replies."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean

from ihtox_eval.messages import say


class Progress:
    """A task takes as long as it did for other variants; until then, as its `work` suggests.

    A variant that only repairs the baseline's replies takes the share of that which was stuck.
    """

    def __init__(
        self,
        steps: Sequence[tuple[str, str]],  # each a variant and a task
        work: Mapping[str, float],
        clock: Callable[[], float] = time.monotonic,
        pace: float | None = None,  # seconds for a unit of work, as guessed before any step
        repairing: Collection[str] = (),  # variants
    ) -> None:
        self.stuck: dict[str, float] = {}
        """The share of the baseline's replies, for each task where it is known."""
        self._left, self._repairing = list(steps), repairing
        self._total = len(steps)
        self._work = work
        self._pace = pace
        self._clock = clock
        self._start = clock()
        self._seconds: dict[str, list[float]] = {}

    def seconds_left(self) -> float | None:
        shares = [(task, self._share(variant, task)) for variant, task in self._left]
        if not self._seconds:
            return self._pace and self._pace * sum(self._work[task] * s for task, s in shares)
        seen = {task: fmean(seconds) for task, seconds in self._seconds.items()}
        rate = sum(seen.values()) / sum(self._work[task] for task in seen)
        return sum(seen.get(task, rate * self._work[task]) * share for task, share in shares)

    def _share(self, variant: str, task: str) -> float:
        if variant not in self._repairing or not self.stuck:
            return 1.0
        return self.stuck.get(task, fmean(self.stuck.values()))

    def announce(self) -> None:
        if (seconds := self.seconds_left()) is not None:
            say(
                f"this takes roughly {_duration(seconds)} if every reply uses its whole budget, "
                "and less as replies end early"
            )

    @contextmanager
    def step(self, variant: str, task: str) -> Iterator[None]:
        begun, left = self._clock(), self.seconds_left()
        hedge = "about" if self._seconds else "up to about"  # at first, of whole budgets
        outlook = "time left unknown" if left is None else f"{hedge} {_duration(left)} left"
        position = f"{self._total - len(self._left) + 1}/{self._total}"
        say(f"[{position}] {variant}: {task} ({_duration(begun - self._start)} spent, {outlook})")
        self._left.remove((variant, task))
        yield
        if variant not in self._repairing:  # and unless it failed
            self._seconds.setdefault(task, []).append(self._clock() - begun)


class RunningCounts:
    def __init__(self, total: int) -> None:
        self._total = total
        self.replies = 0
        self._verdicts: Counter[str] = Counter()

    def add(self, verdict: str | None) -> None:
        self.replies += 1
        self._verdicts.update(filter(None, [verdict]))

    @property
    def stuck_share(self) -> float:
        return (self._verdicts["stuck"] + self._verdicts["runaway"]) / max(self.replies, 1)

    def __str__(self) -> str:
        return ", ".join(f"{count} {verdict}" for verdict, count in self._verdicts.most_common())

    def when_stopped(self) -> str:
        told = f"stopped after {self.replies} of {self._total} replies, which are kept"
        # Loops take longest, so they are the replies that are still missing.
        return f"{told}: {self}. Short replies arrive first" if self._verdicts else told


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
