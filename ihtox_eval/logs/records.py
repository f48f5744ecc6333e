"""Streaming the replies of a log, whatever its format and shape."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import source_name
from ihtox_eval.io.spreadsheets import is_workbook
from ihtox_eval.logs import binary, sources
from ihtox_eval.logs.conversations import Conversations, Record, has_calls
from ihtox_eval.logs.documents import Value, too_long
from ihtox_eval.logs.exports import export_of
from ihtox_eval.logs.fields import UnknownShapeError
from ihtox_eval.logs.labels import id_of, label
from ihtox_eval.logs.lists import RecordLists, known_list
from ihtox_eval.logs.lm_eval_samples import Filters
from ihtox_eval.logs.logged_requests import (
    history_of,
    lacks_earlier_calls,
    may_hold_request,
    request_of,
)
from ihtox_eval.logs.rows import table_values
from ihtox_eval.logs.shapes import Outputs, find_outputs
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.logs.streams import LoggedStreams
from ihtox_eval.logs.transcripts import Agents
from ihtox_eval.wire.values import Json, ShapeError

MAX_RECORD_CHARACTERS = 5_000_000
"""For one output. A row or a JSON record may be longer, since it holds prompts and events too."""
_RECORD_FACTOR = 10
_MAX_WRAPPERS = 3
_PROXYS_LOG = re.compile(
    r"^(?:[\d-]{10} [\d:,]{12} A reply was stuck|ihtox: (?:Guarding|Observing) http)", re.M
)


class ProgramsLogError(InputError):
    """Lines about replies, and not the replies."""


def read_values(
    path: Path,
    log_format: LogFormat,
    field: str | None,
    on_read: Callable[[int], object] = lambda _: None,
) -> tuple[LogFormat, Iterator[Value]]:
    """The format that `path` is read as, and its parsed records. `on_read` hears of bytes read."""
    name, log_format, limit = source_name(path), LogFormat(log_format), MAX_RECORD_CHARACTERS
    record_limit = _RECORD_FACTOR * limit
    if (kind := binary.binary_kind(path)) == "parquet" or log_format is LogFormat.PARQUET:
        return LogFormat.PARQUET, binary.parquet_values(path, on_read)
    if kind == "inspect":
        return LogFormat.JSON, binary.inspect_values(path, record_limit, on_read)
    if is_workbook(path):
        return LogFormat.CSV, table_values(path, name, field, record_limit)
    pieces = sources.read_pieces(path, on_read)
    if log_format is LogFormat.AUTO:
        head = sources.head_of(pieces)
        log_format = sources.SUFFIXES.get(sources.suffix_of(path)) or sources.sniff(head, field)
        pieces = itertools.chain(head, pieces)
        if log_format is LogFormat.TEXT and not field:
            _refuse_programs_log(path, "".join(head))
    if log_format is LogFormat.JSON:
        return log_format, sources.json_values(pieces, RecordLists(field), record_limit)
    if log_format is LogFormat.CSV:
        lines = sources.lines_of(pieces, record_limit)
        return log_format, table_values(lines, name, field, record_limit)
    if field is not None:
        raise InputError("Plain text has no fields. Leave out --field, or choose another --format.")
    if log_format is LogFormat.LINES:
        return log_format, (
            Value(number, line.removesuffix("\n") if isinstance(line, str) else line)
            for number, line in enumerate(sources.lines_of(pieces, limit), start=1)
            if str(line).strip()
        )
    texts = (sources.whole_text(pieces, name, limit) for _ in range(1))
    return log_format, (Value(1, text) for text in texts if text)


def _refuse_programs_log(path: Path, head: str) -> None:
    """Taken for one reply, the lines of a server's log would give an all-clear."""
    if _PROXYS_LOG.search(head):
        raise ProgramsLogError(
            f"{source_name(path)} is the log of `ihtox guard`, which holds no replies. Each line "
            "with 'A reply was stuck' stands for one, and /ihtox/metrics has the counts."
        )
    if sources.suffix_of(path) == ".log":
        raise ProgramsLogError(
            f"{source_name(path)} holds no replies in a known format. If it is one reply, or has "
            "one on each line, add --format text or --format lines."
        )


def read_log(
    path: Path,
    log_format: LogFormat = LogFormat.AUTO,
    field: str | None = None,
    *,
    labels: Sequence[str] = (),
    on_read: Callable[[int], object] = lambda _: None,
) -> tuple[LogFormat, Iterator[Record]]:
    """The format that `path` is read as, and its records, with the values of `labels` in each."""
    log_format, values = read_values(path, log_format, field, on_read)
    records = _Reader(field, labels).records(values)
    if log_format in (LogFormat.TEXT, LogFormat.LINES):
        records = (replace(record, field=None) for record in records)
    return log_format, map(_checked, records)


def _checked(record: Record) -> Record:
    for reply in record.replies:
        if reply and len(reply.whole_text) > MAX_RECORD_CHARACTERS:
            return Record(record.line, problem=f"an output is {too_long(MAX_RECORD_CHARACTERS)}")
    return record


class _Reader:
    """What one file's records leave open for later ones: streams and conversations."""

    def __init__(self, field: str | None, labels: Sequence[str]) -> None:
        self._field, self._labels = field, labels
        self._streams, self._agents = LoggedStreams(), Agents()
        self._conversations = Conversations()
        self._number = 0

    def records(self, values: Iterator[Value]) -> Iterator[Record]:
        self._filters = Filters()
        with closing(self._filters):
            for value in values:
                self._number += 1
                yield from self._read_or_report(value, _MAX_WRAPPERS)
        yield from self._streamed(at_end=True)
        yield from self._conversations.close()

    def _read_or_report(self, value: Value, depth: int) -> Iterator[Record]:
        try:
            if isinstance(value.value, ShapeError):
                raise value.value
            yield from self._read(value, depth)
        except ShapeError as error:
            is_foreign = isinstance(error, UnknownShapeError)
            yield Record(value.line, problem=str(error), is_foreign=is_foreign)
        except (AttributeError, LookupError, TypeError, RecursionError):
            yield Record(
                value.line, problem="an unknown layout of a stream, a transcript or an export"
            )

    def _read(self, value: Value, depth: int) -> Iterator[Record]:
        record, outputs = value.value, None
        if self._field is None and (export := export_of(record)):
            for request, replies, labels in export.calls(record):
                call = Value(value.line, {"request": request}, (value.around or {}) | labels)
                yield from self._place(call, Outputs(export.field, replies))
            return
        if isinstance(record, dict):
            if self._streams.feed(value.line, record, value.is_event):
                if self._streams.has_finished:
                    yield from self._streamed()
                return
            if self._field is None and (turns := self._agents.read(record)) is not None:
                outputs = Outputs("transcript", turns, "turn")
        if outputs is None:
            try:
                outputs = self._own_outputs(value)
            except UnknownShapeError:
                if not depth or not (items := self._items(record)):
                    raise
                around = {**(value.around or {}), **(record if isinstance(record, dict) else {})}
                # Several wrappers may share a line, so each ends its own transcript.
                for item in items:
                    yield from self._read_or_report(Value(value.line, item, around, -1), depth - 1)
                yield from self._conversations.end((-1, None))
                return
        yield from self._place(value, outputs)

    def _own_outputs(self, value: Value) -> Outputs:
        record = value.value
        if self._field is None and isinstance(record, dict) and known_list(record):
            raise UnknownShapeError("records are nested too deeply")
        outputs = find_outputs(record, self._field)
        # Taken for whole replies, the pieces of an unknown stream would never loop.
        is_answer = outputs.field in ("choices", "candidates", "error")
        if value.is_event and not is_answer and record.keys().isdisjoint(("done", "stop")):
            raise ShapeError("an event of a stream that is not known; join its pieces first")
        return outputs

    def _items(self, record: object) -> list[object]:
        if isinstance(record, dict) and (key := RecordLists(self._field).key_in(record)):
            return list(record[key])
        return record if isinstance(record, list) else []

    def _place(self, value: Value, outputs: Outputs) -> Iterator[Record]:
        record, turns = value.value if isinstance(value.value, dict) else {}, outputs.turns
        if not turns or self._filters.is_repeat(record, [turn.texts for turn in turns]):
            return
        around = record, value.around or {}, self._agents.context
        at = self._at(value.line, outputs.field, *around)
        if outputs.kind == "conversation":
            yield from self._conversations.add_whole(turns, at)
        elif outputs.kind == "turn":
            key = self._agents.session_of(record)
            for turn in turns:
                if turn.role == "system" and not key:
                    yield from self._conversations.end((value.document, None))
                yield from self._conversations.add_turn(key or (value.document, None), turn, at)
        else:
            history, asked = [], None
            if may_hold_request(record):
                history = history_of(record)
                asked = request_of(record, history, outputs.field)
            is_alone = len(turns) > 1 or lacks_earlier_calls(history)
            for index, turn in enumerate(turns):
                if outputs.holders:  # the items that a path leads to have labels of their own
                    at = self._at(value.line, outputs.field, *outputs.holders[index], *around)
                own = replace(at) if history or len(turns) > 1 else at
                own.replies, own.asked, own.lacks_history = [turn.reply()], asked, is_alone
                yield own
            if history and len(turns) == 1 and has_calls(history):
                yield from self._conversations.add_request(history, turns[0], at)

    def _streamed(self, at_end: bool = False) -> Iterator[Record]:
        for start, turn in self._streams.finished(at_end):
            at = self._at(start.line, "stream", start.record)
            yield replace(at, replies=[turn.reply()], lacks_history=True, number=None)

    def _at(self, line: int, field: str, *records: Json) -> Record:
        labels = tuple([label(name, records) for name in self._labels])
        return Record(line, (), field, labels, id=id_of(records[0]), number=self._number)
