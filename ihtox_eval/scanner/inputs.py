"""Reading many files and folders as one log."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import source_name
from ihtox_eval.logs.conversations import Record
from ihtox_eval.logs.fields import AmbiguousError
from ihtox_eval.logs.records import ProgramsLogError, read_log
from ihtox_eval.logs.rows import NoHeaderError
from ihtox_eval.logs.sources import SUFFIXES, LogFormat, suffix_of

_LOG_SUFFIXES = (*SUFFIXES, ".parquet", ".eval", ".txt", ".log")
_FOREIGN_RECORDS = 100


class Source(NamedTuple):
    """A file to read. One that was found in a folder may turn out to be no log."""

    path: Path
    was_found: bool


def find_sources(paths: Sequence[Path]) -> list[Source]:
    """The files named, and those with a log's suffix anywhere below the folders. Each once."""
    sources: dict[Path, Source] = {}
    for path in paths:
        if str(path) != "-" and path.is_dir():
            inside = [file for file in sorted(path.rglob("*")) if _may_be_log(file, path)]
            if not inside:
                raise InputError(f"{path} holds no file that ends in {', '.join(_LOG_SUFFIXES)}.")
            for file in inside:
                sources.setdefault(file.resolve(), Source(file, True))
        # Fail now, not after hours of scanning the files before it.
        elif str(path) != "-" and not path.exists():
            raise InputError(f"Cannot read {path}: No such file or directory. Check the path.")
        else:
            sources[path.resolve()] = Source(path, False)
    return list(sources.values())


def _may_be_log(file: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    # HELM's other files hold its outputs again, and the references. EvalPlus writes each sample
    # twice, and its cleaning cuts loops.
    whole = (file.with_name("scenario_state.json"), file.with_suffix(".raw.jsonl"))
    is_copy = any(other != file and other.exists() for other in whole)
    return suffix_of(file) in _LOG_SUFFIXES and file.is_file() and not (is_hidden or is_copy)


@dataclass
class Reading:
    """The options of reading, and the formats, other files and broken records so far."""

    log_format: LogFormat
    output_field: str | None
    labels: Sequence[str]
    on_broken: Callable[[str], None] | None
    on_read: Callable[[int], object]
    formats: list[LogFormat] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    broken: int = 0

    def records(self, sources: Sequence[Source]) -> Iterator[tuple[str, Record]]:
        """Each record that is not broken, with the name of its file."""
        for source in sources:
            name = source_name(source.path)
            try:
                for record in self._records_of(source):
                    if record.problem is not None:
                        self._report(f"{name}, line {record.line}: {record.problem}.")
                    elif "file" in self.labels:
                        pairs = zip(self.labels, record.labels, strict=True)
                        labels = tuple(v or name if key == "file" else v for key, v in pairs)
                        yield name, replace(record, labels=labels)
                    else:
                        yield name, record
            except AmbiguousError as error:
                raise InputError(f"{name}: {error}") from error

    def _records_of(self, source: Source) -> Iterator[Record]:
        try:
            log_format, records = read_log(
                source.path,
                self.log_format,
                self.output_field,
                labels=self.labels,
                on_read=self.on_read,
            )
        except ProgramsLogError:
            if not source.was_found:
                raise
            log_format, records = LogFormat.TEXT, iter(())
        if source.was_found:
            is_guess = log_format is LogFormat.TEXT and self.log_format is LogFormat.AUTO
            start = [] if is_guess else _start_of_log(records)
            if not start:
                self.passed_over.append(str(source.path))
                return iter(())
            records = itertools.chain(start, records)
        self.formats.append(log_format)
        return records

    def _report(self, message: str) -> None:
        if self.on_broken is None:
            raise InputError(
                f"{message} To go on without such lines, add --skip-broken; "
                f"if the file is not {self.formats[-1].upper()}, set --format."
            )
        self.on_broken(message)
        self.broken += 1


def _start_of_log(records: Iterator[Record]) -> list[Record]:
    """The records up to the first of a known shape. None of them, if the file is no log."""
    start = []
    try:
        for record in itertools.islice(records, _FOREIGN_RECORDS):
            start.append(record)
            if not record.is_foreign:
                return start
    except NoHeaderError:
        pass
    return []
