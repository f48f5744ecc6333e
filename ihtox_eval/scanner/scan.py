"""Finding the stuck replies and the loops in logs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.shares import wilson_interval
from ihtox_eval.io.reading import source_name
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.scanner.counts import Counts
from ihtox_eval.scanner.detection import detect_all
from ihtox_eval.scanner.findings import Scan
from ihtox_eval.scanner.inputs import Reading, Source, find_sources

_MAX_FIELDS = 10


def scan(
    path: Path | str | Sequence[Path | str],
    *,
    field: str | None = None,
    log_format: LogFormat = LogFormat.AUTO,
    worst: int = 5,
    on_broken: Callable[[str], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
    group_by: str | Sequence[str] = (),
    jobs: int | None = None,
    progress_bar: bool = False,
) -> Scan:
    """Find the stuck replies in files, folders or standard input ("-"), in flat memory.

    A broken record raises InputError, unless `on_broken` is there to be told of it. `on_progress`
    hears the number of outputs so far. A large log is spread over `jobs` processes, by default one
    for each core; the result does not depend on their number.
    """
    paths = [Path(each) for each in ([path] if isinstance(path, str | Path) else path)]
    group_by = (group_by,) if isinstance(group_by, str) else tuple(group_by)
    if not paths or (jobs is not None and jobs < 1):
        raise InputError("A scan needs at least one file and one process.")
    sources, counts = find_sources(paths), Counts(worst)
    fields: dict[str, None] = {}
    with _bar(sources, progress_bar) as on_read:
        reading = Reading(LogFormat(log_format), field, ("model", *group_by), on_broken, on_read)
        for (file, record), found in detect_all(reading.records(sources), jobs):
            for reply, verdict in zip(record.replies, found.verdicts, strict=True):
                if counts.add(file, record, reply, verdict):
                    if record.field is not None and len(fields) < _MAX_FIELDS:
                        fields[record.field] = None
                    if on_progress is not None:
                        on_progress(counts.totals["total"])
            if record.conversation:
                counts.add_conversation(file, record, found)
    name = source_name(paths[0]) if len(paths) == 1 else f"The set of {len(paths)} paths"
    _check(name, counts, reading, group_by)
    return _findings(counts, reading, tuple(fields), group_by)


@contextmanager
def _bar(sources: list[Source], wanted: bool) -> Iterator[Callable[[int], object]]:
    if not wanted:
        yield lambda _: None
        return
    from tqdm import tqdm

    # How much a pipe or a gzipped file holds is not known in advance.
    known = all(path.is_file() and path.suffix.lower() != ".gz" for path, _ in sources)
    total = sum(path.stat().st_size for path, _ in sources) if known else None
    with tqdm(total=total, unit="B", unit_scale=True, leave=False, delay=1, file=sys.stderr) as bar:
        yield bar.update


def _check(name: str, counts: Counts, reading: Reading, group_by: tuple[str, ...]) -> None:
    if not counts.totals["total"]:
        found = f"{counts.totals['missing']} records without one, {reading.broken} broken"
        if reading.passed_over:
            found += f", {len(reading.passed_over)} files of no known shape"
        if failed := counts.totals["failed"]:
            found += f"; {failed} failed, the first with {counts.first_error!r}"
        raise InputError(
            f"{name} holds no outputs ({found}). Check the file, --format and --field."
        )
    for index, key in enumerate(group_by):
        if all(group.values[index] is None for group in counts.groups.found()):
            raise InputError(f"No record has {key!r}. Give --group-by a field, such as user.name.")


def _findings(
    counts: Counts, reading: Reading, fields: tuple[str, ...], group_by: tuple[str, ...]
) -> Scan:
    totals, total = counts.totals, counts.totals["total"]
    waste, unit = counts.waste()
    return Scan(
        format=reading.formats[0] if len(set(reading.formats)) == 1 else LogFormat.AUTO,
        fields=fields,
        total=total,
        looping=totals["exact"],
        loop_rate=totals["exact"] / total,
        loop_rate_interval=wilson_interval(totals["exact"], total),
        near_repeats=totals["near"],
        near_repeat_rate=totals["near"] / total,
        wasted_share=counts.wasted_shares / total,
        empty=totals["empty"],
        without_output=totals["without_output"],
        broken=reading.broken,
        worst=counts.worst.items(),
        stuck=totals["stuck"],
        stuck_rate=totals["stuck"] / total,
        stuck_rate_interval=wilson_interval(totals["stuck"], total),
        stuck_inside=dict(counts.inside.most_common()),
        stuck_waste=waste,
        stuck_waste_unit=unit,
        stuck_cases=counts.worst_stuck.items(),
        derailed=counts.derailed.total(),
        derailed_kinds=dict(counts.derailed.most_common()),
        derailed_cases=counts.worst_derailed.items(),
        cut_off=totals["cut_off"],
        missing=totals["missing"],
        failed=totals["failed"],
        unchecked_for_cycles=totals["unchecked_for_cycles"],
        conversations=totals["conversations"],
        repeating_conversations=totals["repeating_conversations"],
        stuck_conversations=totals["stuck_conversations"],
        files=len(reading.formats),
        passed_over=tuple(reading.passed_over),
        group_by=group_by,
        groups=counts.groups.found(),
        models=counts.models.found(),
    )
