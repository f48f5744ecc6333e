"""The records in a file of prompts, whatever its format."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import source_name
from ihtox_eval.io.spreadsheets import is_workbook, open_workbook
from ihtox_eval.io.tables import DELIMITERS, SUMS, Table, open_table
from ihtox_eval.logs import binary, sources
from ihtox_eval.logs.documents import Value
from ihtox_eval.logs.fields import ShapeError, plain_name
from ihtox_eval.logs.prompt_fields import PROMPTS, VAGUE, known_name
from ihtox_eval.logs.records import read_values
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.wire.messages import decoded

MAX_RECORD_CHARACTERS = 20_000_000
MAX_FILE_BYTES = 500_000_000

# With a field that no record has, the reader of logs leaves objects whole. It would otherwise
# take a request's list of messages for a list of records, and lose the tools beside it.
_NO_FIELD = "\0"
_PROMPT_COLUMNS = (*PROMPTS, *VAGUE, "user")
_LIST_COLUMNS = ("expected", "final_answer", "defines", "stop")
_HEADER = re.compile(rf'"?[\w .-]{{0,40}}"?([{DELIMITERS}](?! )"?[\w .-]{{0,40}}"?)+\s*')


def read_records(path: Path) -> Iterator[Value]:
    """Objects, lists and texts, with a ShapeError in the place of what is broken."""
    name, size = source_name(path), 0

    def count(more: int) -> None:
        nonlocal size
        if (size := size + more) > MAX_FILE_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")

    if kind := binary.binary_kind(path):
        values = read_values(path, LogFormat.AUTO, None, count)[1]
        if kind == "parquet":
            return (Value(value.line, _without_nulls(value.value)) for value in values)
        return values
    if is_workbook(path):
        return _rows(open_workbook(path, _has_prompts), name)
    pieces = sources.read_pieces(path, count)
    head = sources.head_of(pieces)
    pieces = itertools.chain(head, pieces)
    log_format = sources.SUFFIXES.get(sources.suffix_of(path)) or sources.sniff(head, None)
    if log_format is LogFormat.JSON:
        return sources.json_values(pieces, _NO_FIELD, MAX_RECORD_CHARACTERS)
    lines = _lines(pieces, name)
    if log_format is LogFormat.CSV or any(map(_is_header, head)):
        return _rows(open_table(lines, name, MAX_RECORD_CHARACTERS, _has_prompts), name)
    texts = (Value(n, line.removesuffix("\n")) for n, line in enumerate(lines, 1) if line.strip())
    return (text for text in texts if text.line > 1 or known_name(text.value) != "prompt")


def _lines(pieces: Iterator[str], name: str) -> Iterator[str]:
    for number, line in enumerate(sources.lines_of(pieces, MAX_RECORD_CHARACTERS), start=1):
        if isinstance(line, ShapeError):
            raise InputError(f"{name}, line {number}: {line}.")
        yield line


def _is_header(line: str) -> bool:
    return bool(_HEADER.fullmatch(line)) and _has_prompts(re.split(f"[{DELIMITERS}]", line))


def _has_prompts(cells: list[str]) -> bool:
    return any(known_name(cell) in _PROMPT_COLUMNS or cell == "request" for cell in cells)


def _rows(table: Table | None, name: str) -> Iterator[Value]:
    if table is None:
        raise InputError(
            f"{name}, line 1: no header row with a column named 'prompt' or 'messages'. Add one; "
            "a table of responses alone cannot be replayed."
        )
    first, header = table.first
    for line, cells in table.above:
        # Under a header of unknown names, a row with a cell such as "question" looks like one.
        if sum(map(bool, cells)) >= sum(map(bool, header)):
            raise InputError(
                f"{name}, line {line}: this and line {first} could both be the header. Start the "
                "file with a header row that has a column named 'prompt'."
            )
    keys = [known_name(cell) or plain_name(cell) for cell in header]
    for key in (key for key in keys if known_name(key) and keys.count(key) > 1):
        raise InputError(f"{name}, line {first}: two columns give {key!r}. Remove one.")
    keys = [{"traceid": "trace_id", "starttime": "start_time"}.get(key, key) for key in keys]
    width = max(position for position, cell in enumerate(header, start=1) if cell)
    for line, cells in table.rest:
        if not "".join(cells).strip() or [cell.strip() for cell in cells] == header:
            continue
        if _is_sum_row(cells):
            continue
        if len(cells) < width or any(cells[len(header) :]):
            problem = f"{len(cells)} cells where the header has {width}"
            yield Value(line, ShapeError(f"{problem}; put text in quotation marks"))
        else:
            yield Value(line, {k: _cell(k, cell) for k, cell in zip(keys, cells, strict=False)})


def _is_sum_row(cells: list[str]) -> bool:
    label, *others = (cell.strip() for cell in cells)
    is_numeric = any(others) and not any(map(str.isalpha, "".join(others)))
    return label.casefold() in SUMS and is_numeric


def _cell(key: str, cell: str) -> Any:
    if key in _LIST_COLUMNS and re.match(r"""\[\s*(["'\[\]]|-?\d)""", cell):
        value = decoded(cell)
        return value if isinstance(value, list) else ShapeError(f"{key!r} is not a JSON list")
    return cell


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object of a column the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
