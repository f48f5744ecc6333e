"""Finding the runs in an output folder, and telling them apart by their contents."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.base import Remedy
from ihtox_eval.results.runs.entries import Entry, read_entries
from ihtox_eval.results.runs.model_arguments import SPEED
from ihtox_eval.results.runs.source import TIME_STAMP, Fields, Source, read_source


@dataclass(frozen=True, eq=False)
class Run:
    """One model and variant: a results file, or several that hold different tasks."""

    path: Path
    """The file or folder in which it was found."""
    roots: tuple[Entry, ...]

    @property
    def source(self) -> Source:
        return self.roots[0].source

    @property
    def model(self) -> str:
        return self.source.model

    @property
    def variant(self) -> Fields:
        """The remedies' settings; empty for a stock backend."""
        ours = self.source.content.config.ihtox
        return ours.variant if ours else {}

    @property
    def remedies(self) -> list[type[Remedy]]:
        """Those that were switched on. A record lists descaling even with `schedule=none`."""
        switches = {next(iter(remedy.model_fields)): remedy for remedy in REMEDIES.values()}
        return [r for name, r in switches.items() if self.variant.get(name) not in (None, "none")]

    @property
    def is_baseline(self) -> bool:
        return not self.remedies

    @property
    def edits_generation(self) -> bool:
        """Whether it has a penalty or a cut, and so no log-likelihoods of its own."""
        return not all(remedy.changes_likelihoods for remedy in self.remedies)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for root in self.roots for entry in root.walk()}

    @property
    def headlines(self) -> list[Entry]:
        """The outermost entries with figures, and the members that those figures leave out."""
        return list({e.name: e for root in self.roots for e in _headlines(root)}.values())


def load_runs(
    path: Path, unread: list[str] | None = None, check: Callable[[Entry], None] | None = None
) -> list[Run]:
    """Every run in a results file, or anywhere under a folder but in its hidden folders.

    A damaged file raises InputError, as may `check` for a task or group. If `unread` is there,
    it takes the message, and only that part is left out.
    """
    alike: dict[str, list[Run]] = {}
    for file, is_results in _files(path):
        roots = []
        with _noting(unread if is_results else []):
            for root in read_entries(read_source(file)):
                with _noting(unread):
                    if check:
                        check(root)
                    roots.append(root)
        if roots:
            alike.setdefault(_identity(roots[0].source), []).append(Run(path, tuple(roots)))
    if not alike and not unread:
        raise InputError(
            f"{path} holds no lm-eval results file (results_*.json). "
            "Give the folder that was lm-eval's --output_path."
        )
    return [run for parts in alike.values() for run in _joined(parts)]


def load_run(path: Path) -> Run:
    """The one run at `path`. Picking among several could compare the wrong one, so we refuse."""
    runs = load_runs(path)
    if len(runs) > 1:
        files = ", ".join(str(run.source.path) for run in runs[:4])
        raise InputError(
            f"{path} holds {len(runs)} runs: {files}{', ...' if len(runs) > 4 else ''}. "
            "Name the results file, or the folder, of one."
        )
    return runs[0]


def left_out(group: Entry, keys: Collection[str]) -> Iterator[Entry]:
    """The headlines of the members that count towards none of these metrics of the group."""
    for child in group.children:
        if any(key in entry.metrics for entry in child.walk() for key in keys):
            yield from left_out(child, keys)
        else:
            yield from _headlines(child)


def _headlines(entry: Entry) -> Iterator[Entry]:
    # lm-eval averages a group's perplexities, which is no perplexity and has no error.
    averaged = entry.children and (entry.primary is None or entry.primary.relative)
    if entry.metrics and not averaged:
        yield entry
        yield from left_out(entry, [entry.primary.key] if entry.primary else [])
    else:
        for child in entry.children:
            yield from _headlines(child)


def _files(path: Path) -> Iterator[tuple[Path, bool]]:
    """Each file to try, and whether it must be a results file. Old releases allow any name."""
    if not path.is_dir():
        yield path, True
    for file in sorted(path.rglob("*.json")):
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts):
            yield file, file.name.startswith("results") or bool(TIME_STAMP.search(file.stem))


@contextmanager
def _noting(unread: list[str] | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if unread is None:
            raise
        unread.append(str(error))


def _identity(source: Source) -> str:
    config = source.content.config
    given = {k: str(v) for k, v in source.model_arguments.items() if k not in SPEED}
    decoding = {k: str(v) for k, v in source.decoding_arguments.items()}
    # The suite sets budgets and windows task by task, all under one variant's name.
    settings: list[object] = [config.model, given, decoding]
    if unit := config.ihtox_suite:
        settings = [str(source.suite_folder or unit.preset), unit.variant]
    ours = config.ihtox and [config.ihtox.fingerprint, config.ihtox.variant]
    return json.dumps([source.model, source.dtype, ours, settings], sort_keys=True)


def _joined(parts: Sequence[Run]) -> Sequence[Run]:
    """Files of one model and variant are one run, unless a task occurs in two of them."""
    names = [name for part in parts for name, entry in part.entries.items() if entry.metrics]
    if len(set(names)) < len(names):
        return parts
    return [Run(parts[0].path, tuple(root for part in parts for root in part.roots))]
