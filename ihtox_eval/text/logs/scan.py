"""Running the loop detector over a whole log."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.shares import wilson_interval
from ihtox_eval.text.logs.records import LogFormat, read_log
from ihtox_eval.text.loops import LoopAnalysis, analyze
from ihtox_eval.text.reading import source_name

_EXCERPT_CHARACTERS = 80
_MAX_FIELDS = 10


@dataclass(frozen=True)
class Case:
    """One output with a loop or a near-repeat. `excerpt` is the text at its onset."""

    line: int
    length: int
    excerpt: str
    analysis: LoopAnalysis


@dataclass(frozen=True)
class Scan:
    """What a log holds. Rates are shares of the `total` outputs; `looping` counts exact loops."""

    format: LogFormat
    fields: tuple[str, ...]
    total: int
    looping: int
    loop_rate: float
    loop_rate_interval: tuple[float, float]
    near_repeats: int
    near_repeat_rate: float
    wasted_share: float
    """The mean over outputs, as in the loop tasks."""
    empty: int
    """Empty outputs are part of `total`; records without an output and broken ones are not."""
    without_output: int
    broken: int
    worst: tuple[Case, ...]


def scan(
    path: Path,
    *,
    field: str | None = None,
    log_format: LogFormat = LogFormat.AUTO,
    worst: int = 5,
    on_broken: Callable[[str], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Scan:
    """Find the loops in a log, or in standard input for "-", in flat memory.

    A broken record raises InputError, unless `on_broken` is there to be told of it.
    """
    name = source_name(path)
    log_format, records = read_log(path, log_format, field)
    tally = _Tally(worst)
    fields: dict[str, None] = {}
    broken = without_output = 0
    for record in records:
        if record.problem is not None:
            message = f"{name}, line {record.line}: {record.problem}."
            if on_broken is None:
                raise InputError(
                    f"{message} To go on without such lines, add --skip-broken; "
                    f"if the file is not {log_format.upper()}, set --format."
                )
            on_broken(message)
            broken += 1
        elif not record.texts:
            without_output += 1
        elif record.field is not None and len(fields) < _MAX_FIELDS:
            fields[record.field] = None
        for text in record.texts:
            tally.add(record.line, text)
            if on_progress is not None:
                on_progress(tally.kinds.total())
    if not (total := tally.kinds.total()):
        raise InputError(
            f"{name} holds no outputs ({without_output} records without one, {broken} broken). "
            "Check the file, --format and --field."
        )
    looping, near = tally.kinds["exact"], tally.kinds["near"]
    return Scan(
        format=log_format,
        fields=tuple(fields),
        total=total,
        looping=looping,
        loop_rate=looping / total,
        loop_rate_interval=wilson_interval(looping, total),
        near_repeats=near,
        near_repeat_rate=near / total,
        wasted_share=tally.wasted / total,
        empty=tally.empty,
        without_output=without_output,
        broken=broken,
        worst=tally.worst(),
    )


class _Tally:
    """Running counts, and the `keep` outputs that waste the most characters."""

    def __init__(self, keep: int) -> None:
        self.kinds: Counter[str] = Counter()
        self.wasted = 0.0
        self.empty = 0
        self._keep = keep
        self._heap: list[tuple[float, int, Case]] = []

    def add(self, line: int, text: str) -> None:
        analysis = analyze(text)
        self.kinds[analysis.kind] += 1
        self.wasted += analysis.wasted_share
        self.empty += not text
        if analysis.onset is None:
            return
        excerpt = text[analysis.onset : analysis.onset + _EXCERPT_CHARACTERS]
        rank = round(analysis.wasted_share * len(text)), -self.kinds.total()
        heapq.heappush(self._heap, (*rank, Case(line, len(text), excerpt, analysis)))
        if len(self._heap) > self._keep:
            heapq.heappop(self._heap)

    def worst(self) -> tuple[Case, ...]:
        return tuple(case for *_, case in sorted(self._heap, reverse=True))
