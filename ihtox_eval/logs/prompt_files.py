"""Reading a file of prompts, or the requests in a log."""

import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import source_name
from ihtox_eval.io.spreadsheets import is_workbook, open_workbook
from ihtox_eval.io.tables import DELIMITERS, SUMS, Table, open_table
from ihtox_eval.logs import binary, sources
from ihtox_eval.logs.documents import Value
from ihtox_eval.logs.exports import export_of
from ihtox_eval.logs.fields import plain_name
from ihtox_eval.logs.lists import known_list
from ihtox_eval.logs.lm_eval_samples import Filters
from ihtox_eval.logs.logged_requests import logged_request
from ihtox_eval.logs.prompt_fields import (
    CHECKS,
    EXTRAS,
    PROMPTS,
    VAGUE,
    WRAPPERS,
    known_name,
    own_id,
)
from ihtox_eval.logs.prompt_rows import LATER_TURNS, to_prompt
from ihtox_eval.logs.records import read_values
from ihtox_eval.logs.sources import LogFormat
from ihtox_eval.logs.transcripts import Transcripts
from ihtox_eval.prompts.prompt import MAX_DEPTH, Prompt
from ihtox_eval.wire.messages import is_message
from ihtox_eval.wire.values import Json, ShapeError, decoded

logger = logging.getLogger(__name__)

MAX_PROMPTS = 100_000
MAX_PROMPT_CHARACTERS = 5_000_000
MAX_RECORD_CHARACTERS = 20_000_000
MAX_FILE_BYTES = 500_000_000
_PROMPT_COLUMNS = (*PROMPTS, *VAGUE, "user")
_LIST_COLUMNS = ("expected", "final_answer", "defines", "stop")
_HEADER = re.compile(rf'"?[\w .-]{{0,40}}"?([{DELIMITERS}](?! )"?[\w .-]{{0,40}}"?)+\s*')
_LISTS = (
    *("prompts", "requests", "questions", "data", "results", "records", "rows", "items"),
    *("examples", "samples", "logs"),
)


class PromptRow(NamedTuple):
    line: int
    prompt: Prompt
    id: str | None
    """The user's own name for it."""


def read_prompts(path: Path) -> list[PromptRow]:
    """A bad row raises InputError."""
    reader = _Reader(source_name(path))
    with closing(reader.filters):
        for value in _read_records(path):
            reader.read(value)
    prompts = reader.finish()
    if not prompts:
        raise InputError(f"{reader.name} holds no prompts.")
    if LATER_TURNS in reader.unused:
        logger.warning(
            "%s: only the first of a question's turns is asked, since the others follow on the "
            "model's own answer. To ask those, write each as 'messages'.",
            reader.name,
        )
    if settings := reader.unused - {LATER_TURNS}:
        logger.warning(
            "%s sets %s. These are not used: the command's flags decide how to decode.",
            reader.name,
            ", ".join(sorted(settings)),
        )
    return prompts


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.unused: set[str] = set()
        self._prompts: list[PromptRow] = []
        self._transcripts = Transcripts()
        self.filters = Filters()

    def read(self, value: Value) -> None:
        with self._naming(value.line):
            items = _items(value.value)
            if items is None:
                self._read(value.line, value.value, value.document)
        for number, item in enumerate(items or (), start=1):
            with self._naming(value.line, f", item {number}"):
                self._read(value.line, item, value.line)

    def finish(self) -> list[PromptRow]:
        for line, messages in self._transcripts.conversations():
            with self._naming(line):
                if len(messages) > 1 and all(message["role"] == "user" for message in messages):
                    raise ValueError(
                        "these user messages could be one conversation or several prompts. Write "
                        'each prompt as {"messages": [...]}'
                    )
                self._add(line, {"messages": messages})
        return sorted(self._prompts, key=lambda found: found.line)

    def _read(self, line: int, record: Any, document: int) -> None:
        if isinstance(record, str | list):
            record = {"prompt": record}
        for part in record.values() if isinstance(record, dict) else [record]:
            if isinstance(part, ShapeError):
                raise part
        if not isinstance(record, dict):
            raise ValueError("a row should be an object or a text")
        if export := export_of(record):
            for call in export.calls(record):
                if not (call.request.get("messages") or call.request.get("prompt")):
                    raise ValueError("the request's text was left out of this log, or redacted")
                self._add(line, {"request": call.request})
            return
        is_repeat = "doc" in record and self.filters.is_repeat(record, None)
        if is_repeat or self._transcripts.take(line, record, document):
            return
        if (request := logged_request(record)) is not None:
            self._add(line, request, own_id(record))

    def _add(self, line: int, request: Json, name: str | None = None) -> None:
        if len(self._prompts) == MAX_PROMPTS:
            raise ValueError(f"over the limit of {MAX_PROMPTS:,} prompts. Split the file")
        prompt = to_prompt(request, self.unused)
        if len(prompt.to_json()) > MAX_PROMPT_CHARACTERS:
            raise ValueError(f"over the limit of {MAX_PROMPT_CHARACTERS:,} characters a prompt")
        self._prompts.append(PromptRow(line, prompt, name))

    @contextmanager
    def _naming(self, line: int, item: str = "") -> Iterator[None]:
        place = f"{self.name}, line {line}{item}"
        try:
            yield
        except ValidationError as error:
            raise InputError.from_validation(place, error) from error
        except ValueError as error:
            raise InputError(f"{place}: {error}.") from error
        except RecursionError as error:
            raise InputError(f"{place}: nested deeper than {MAX_DEPTH} levels.") from error
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{place}: a request in a layout that is not known.") from error


def _items(record: Any) -> list[Any] | None:
    """The rows that a list or a wrapper holds. None if `record` is a row itself."""
    if isinstance(record, list):
        return None if any(map(is_message, record)) else record
    if not isinstance(record, dict) or export_of(record):
        return None
    if (key := known_list(record)) == "trajectory":  # SWE-agent
        return [{"messages": record["history"]} if record.get("history") else {"output": "steps"}]
    names = {known_name(name) or name for name in record if name not in _LISTS}
    if key is None and names.isdisjoint((*PROMPTS, *VAGUE, *WRAPPERS)):
        key = next((key for key in _LISTS if _holds_rows(key, record.get(key))), None)
        if key and names & {*CHECKS, *EXTRAS}:
            raise ValueError(f"checks, tools and system prompts go in each item of {key!r}")
    return list(record[key]) if key else None


def _holds_rows(key: str, items: Any) -> bool:
    """Under a key such as `samples`, bare texts are more likely responses."""
    if not isinstance(items, list) or not items:
        return False
    return key in ("prompts", "questions") or isinstance(items[0], dict)


def _read_records(path: Path) -> Iterator[Value]:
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
        # Objects stay whole, or a request's messages would pass for a list of records.
        return sources.json_values(pieces, None, MAX_RECORD_CHARACTERS)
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
