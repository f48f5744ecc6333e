"""Streaming the records of a log: JSON Lines, JSON, a table or plain text."""

import hashlib
import itertools
import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.text.logs.shapes import OUTPUT_NAMES, ShapeError, find_outputs, output_name
from ihtox_eval.text.reading import read_lines, source_name
from ihtox_eval.text.tables import DELIMITERS, Table, open_table

MAX_RECORD_CHARACTERS = 5_000_000
_SNIFF_LINES = 5
_JSON_OBJECT_LINE = re.compile(r'\s*\{\s*".*\}\s*')
# An array, or an object that is laid out over several lines.
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*(\{|"|$)|\{\s*$)')
_COLUMN_NAME = re.compile(r"(\w[\w .-]{0,40})?")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    CSV = "csv"
    TEXT = "text"
    LINES = "lines"


_SUFFIXES = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], LogFormat.JSON),
    **dict.fromkeys([".csv", ".tsv"], LogFormat.CSV),
}


@dataclass(frozen=True)
class Record:
    """The outputs that start on one line of a log, or what is wrong with that line."""

    line: int
    texts: Sequence[str] = ()
    field: str | None = None
    problem: str | None = None


def read_log(
    path: Path, log_format: LogFormat = LogFormat.AUTO, field: str | None = None
) -> tuple[LogFormat, Iterator[Record]]:
    """The format that `path` is read as, and its records, one in memory at a time."""
    name, log_format = source_name(path), LogFormat(log_format)
    lines = read_lines(path, MAX_RECORD_CHARACTERS)
    if log_format is LogFormat.AUTO:
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        head = _head(lines)
        log_format = _SUFFIXES.get(suffix) or _sniff(head, field)
        lines = itertools.chain(head, lines)
    if log_format is LogFormat.JSON:
        return log_format, _json_records(lines, name, field)
    if log_format is LogFormat.CSV:
        return log_format, _table_records(lines, name, field)
    if field is not None:
        raise InputError("Plain text has no fields. Leave out --field, or choose another --format.")
    if log_format is LogFormat.LINES:
        numbered = enumerate(lines, start=1)
        return log_format, (Record(n, [s.removesuffix("\n")]) for n, s in numbered if s.strip())
    text = _whole(lines, name, "For one output a line, use --format lines.")
    return log_format, iter([Record(1, [text])] if text else [])


def _head(lines: Iterator[str], count: int = _SNIFF_LINES) -> list[str]:
    """Take lines until `count` are not blank, or a thousand are."""
    head = []
    for line in itertools.islice(lines, 1000):
        head.append(line)
        if not (count := count - bool(line.strip())):
            break
    return head


def _sniff(head: list[str], field: str | None) -> LogFormat:
    # Any of the first lines will do: a title or a broken line must not turn a log into one text.
    if any(map(_JSON_OBJECT_LINE.fullmatch, head)) or _is_document(head):
        return LogFormat.JSON
    is_table = field is not None or any(map(_is_header, head))
    return LogFormat.CSV if is_table else LogFormat.TEXT


def _is_header(line: str) -> bool:
    """Column names, an output's among them. Prose has a space after each comma; headers do not."""
    cells = [cell.strip('"') for cell in re.split(f"[{DELIMITERS}]", line.strip().casefold())]
    names = len(cells) > 1 and all(map(_COLUMN_NAME.fullmatch, cells))
    return names and any(not set(usual).isdisjoint(cells) for usual in OUTPUT_NAMES)


def _is_document(head: list[str]) -> bool:
    return bool(_JSON_DOCUMENT.match(next(filter(str.strip, head), "")))


def _whole(lines: Iterator[str], name: str, remedy: str) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_RECORD_CHARACTERS:
            raise InputError(
                f"{name} is one record, and over the limit of {MAX_RECORD_CHARACTERS:,} "
                f"characters. {remedy}"
            )
    return "".join(parts)


def _table_records(lines: Iterator[str], name: str, field: str | None) -> Iterator[Record]:
    def column(cells: list[str]) -> str | None:
        if field is None:
            return output_name(cells)
        found = [cell for cell in cells if cell.casefold() == field.strip().casefold()]
        if len(found) > 1:
            raise InputError(
                f"{name} has {len(found)} columns named {field!r}. Rename all but one."
            )
        return found[0] if found else None

    table = open_table(lines, name, MAX_RECORD_CHARACTERS, column)
    if table is None:
        wanted = repr(field) if field else "'response', 'output', 'text' or the like"
        raise InputError(
            f"{name} has no header row with a column named {wanted}. Name the column that holds "
            "the outputs with --field."
        )
    if field is None:
        _check_header(table, name)
    header = table.first[1]
    chosen = column(header)
    index = header.index(chosen or "")
    width = max(position for position, cell in enumerate(header, start=1) if cell)
    for line, cells in table.rest:
        if len(cells) < width and not "".join(cells).strip():
            continue
        if len(cells) < width or any(cells[len(header) :]):
            yield Record(line, problem=f"{len(cells)} cells where the header has {width}")
        elif any(cells) or len(header) == 1:
            yield Record(line, [cells[index]], chosen)


def _check_header(table: Table, name: str) -> None:
    """Under a header of unknown names, a row of data with a cell such as "text" looks like one."""
    first, header = table.first
    for line, cells in table.above:
        # The first column is left out, since an index often has no name.
        if any(cells) and sum(map(bool, cells[1:])) >= sum(map(bool, header[1:])):
            raise InputError(
                f"{name}: line {line} and line {first} could both be the header. Name the column "
                "that holds the outputs with --field."
            )


def _json_records(lines: Iterator[str], name: str, field: str | None) -> Iterator[Record]:
    head = _head(lines, 1)
    lines = itertools.chain(head, lines)
    if _is_document(head):
        remedy = "Write one record a line: jq -c '.[]'"
        values = _document_values(_whole(lines, name, remedy), name)
    else:
        values = _line_values(lines)
    # An empty name gives a temporary database that spills to disk, so memory stays flat.
    with closing(sqlite3.connect("")) as filters:
        filters.execute("CREATE TABLE seen (document BLOB PRIMARY KEY, filter TEXT) WITHOUT ROWID")
        for line, value in values:
            if isinstance(value, ShapeError):
                yield Record(line, problem=str(value))
                continue
            try:
                where, texts = find_outputs(value, field)
            except ShapeError as error:
                yield Record(line, problem=str(error))
                continue
            if not _seen_under_another_filter(filters, value, texts):
                yield Record(line, texts, where)


def _seen_under_another_filter(filters: sqlite3.Connection, row: object, texts: list[str]) -> bool:
    """lm-eval writes each document once per filter."""
    if not isinstance(row, dict) or not row.keys() >= {"doc_id", "filter"}:
        return False
    identity = ascii((row["doc_id"], row.get("doc_hash"), texts))
    document, name = hashlib.sha256(identity.encode()).digest(), ascii(row["filter"])
    filters.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (document, name))
    (first,) = filters.execute("SELECT filter FROM seen WHERE document = ?", (document,)).fetchone()
    return bool(first != name)


def _line_values(lines: Iterator[str]) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                value = json.loads(line.removesuffix("\n"))
            except (ValueError, RecursionError) as error:
                value = ShapeError(_json_problem(error))
            yield number, value


def _document_values(text: str, name: str) -> Iterator[tuple[int, object]]:
    """The items of arrays, and objects that follow each other, with the line where each starts."""
    decoder = json.JSONDecoder()
    line, counted, at, in_array = 1, 0, 0, False
    while (at := _skip_separators(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == "[]"[in_array]:
            at, in_array = at + 1, not in_array
            continue
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name}, line {getattr(error, 'lineno', line)}: {_json_problem(error)}. Mend it, "
                "or use --format text if the file is itself one output."
            ) from error
        yield line, value
    if in_array:
        raise InputError(f"{name} ends inside an array, so it was cut short. Export it again.")


def _skip_separators(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at


def _json_problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "JSON that is nested too deeply or holds too long a number"
