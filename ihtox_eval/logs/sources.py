"""The values in a file of text: JSON, server-sent events, a table or plain text."""

import itertools
import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import open_text
from ihtox_eval.io.tables import DELIMITERS
from ihtox_eval.logs.documents import PREVIEW_CHARACTERS, Document, Value, parse, too_long
from ihtox_eval.logs.fields import OUTPUT_NAMES
from ihtox_eval.logs.streams import DONE
from ihtox_eval.wire.values import ShapeError

if TYPE_CHECKING:
    from ihtox_eval.logs.lists import RecordLists

_PIECE = 2**16
_SNIFF_LINES = 5
_JSON_OBJECT_LINE = re.compile(r'\s*\{\s*".*\}\s*')
_JSON_OBJECT_START = re.compile(r'\s*\{\s*"[^"]*"\s*:')
# An array, or an object that is laid out over several lines.
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*(\{|"|$)|\{\s*$)')
_OPEN_LINE = re.compile(r'\s*\{\s*".*[\[{,]\s*')
_EVENT = re.compile(r'data: ?(\{\s*"|\[DONE\])')
_COLUMN_NAME = re.compile(r"(\w[\w .-]{0,40})?")


class LogFormat(StrEnum):
    """How a file is read. Parquet and Inspect's archives of JSON are known by their bytes."""

    AUTO = "auto"
    JSON = "json"
    CSV = "csv"
    TEXT = "text"
    LINES = "lines"
    PARQUET = "parquet"


SUFFIXES = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson", ".traj", ".sse"], LogFormat.JSON),
    **dict.fromkeys([".csv", ".tsv"], LogFormat.CSV),
}


def suffix_of(path: Path) -> str:
    """The suffix before any .gz, in lower case."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_pieces(path: Path, on_read: Callable[[int], object] = lambda _: None) -> Iterator[str]:
    """The lines of a file, and a long line in several pieces."""
    with open_text(path) as stream:
        starts_line = True
        while piece := stream.readline(_PIECE):
            on_read(len(piece) if piece.isascii() else len(piece.encode()))
            # Files joined with `cat` keep their marks in the middle.
            yield piece.removeprefix("\ufeff") if starts_line else piece
            starts_line = piece.endswith("\n")


def head_of(pieces: Iterator[str]) -> list[str]:
    """The first few pieces, not counting blank lines and the comments that keep a stream alive."""
    head, count = [], _SNIFF_LINES
    for piece in itertools.islice(pieces, 1000):
        head.append(piece)
        if not (count := count - bool(piece.strip() and piece[0] != ":")):
            break
    return head


def sniff(head: list[str], field: str | None) -> LogFormat:
    """The format of a file whose suffix says nothing."""
    # Any of the first lines will do: a title or a broken line must not turn a log into one text.
    if any(map(_JSON_OBJECT_LINE.fullmatch, head)) or _is_document(head) or _has_events(head):
        return LogFormat.JSON
    if any(len(piece) >= _PIECE - 1 and _JSON_OBJECT_START.match(piece) for piece in head):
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


def _has_events(head: list[str]) -> bool:
    return any(map(_EVENT.match, head)) or any(piece.startswith("HTTP/") for piece in head[:1])


def _is_spread(head: list[str]) -> bool:
    """An object that starts beside its first key and goes on below, unlike a broken first line."""
    first, second, *_ = [*filter(str.strip, head), "", ""]
    opens_list = first.rstrip().endswith("[")
    goes_on = opens_list or not second.startswith("{")
    return first.endswith("\n") and bool(_OPEN_LINE.fullmatch(first)) and goes_on


def _line_start(first: str, pieces: Iterator[str], limit: int) -> tuple[str, Iterator[str] | None]:
    """The line that starts with `first`; or, past `limit`, its start and the rest in pieces."""
    if first.endswith("\n") and len(first) <= limit + 1:
        return first, None
    parts, size, rest = [first], len(first), _rest_of_line(first, pieces)
    while size - parts[-1].endswith("\n") <= limit:
        if not (piece := next(rest, "")):
            return "".join(parts), None
        parts.append(piece)
        size += len(piece)
    return "".join(parts), rest


def _rest_of_line(piece: str, pieces: Iterator[str]) -> Iterator[str]:
    while not piece.endswith("\n") and (piece := next(pieces, "")):
        yield piece


def lines_of(pieces: Iterator[str], limit: int) -> Iterator[str | ShapeError]:
    """Whole lines, with a ShapeError in the place of each that is over `limit`."""
    for piece in pieces:
        if piece.endswith("\n") and len(piece) <= limit:
            yield piece
            continue
        line, rest = _line_start(piece, pieces, limit)
        yield line if rest is None else too_long(limit)
        for _ in rest or ():
            pass


def whole_text(pieces: Iterator[str], name: str, limit: int) -> str:
    """A file that is one output."""
    parts, size = [], 0
    for piece in pieces:
        parts.append(piece)
        if (size := size + len(piece)) > limit:
            raise InputError(
                f"{name} is one record, and over the limit of {limit:,} characters. "
                "For one output a line, use --format lines."
            )
    return "".join(parts)


def json_values(pieces: Iterator[str], lists: "RecordLists | None", limit: int) -> Iterator[Value]:
    """The records of JSON Lines, of a JSON document, or of server-sent events."""
    head = head_of(pieces)
    pieces = itertools.chain(head, pieces)
    if _has_events(head):
        return _events(pieces, limit)
    if _is_document(head) or _is_spread(head):
        return Document(pieces, limit).values(lists)
    return _line_values(pieces, lists, limit)


def _line_values(pieces: Iterator[str], lists: "RecordLists | None", limit: int) -> Iterator[Value]:
    for number, piece in enumerate(pieces, start=1):
        line, rest = _line_start(piece, pieces, min(limit, PREVIEW_CHARACTERS))
        if rest is None:
            if line.strip():
                yield Value(number, parse(line.removesuffix("\n")))
            continue
        # A long line may be a whole export.
        yield from Document(itertools.chain([line], rest), limit, number).values(lists)
        for _ in rest:
            pass


def _events(pieces: Iterator[str], limit: int) -> Iterator[Value]:
    """Model servers send each event's data on one line. Headers and comments are passed over."""
    for number, line in enumerate(lines_of(pieces, limit), start=1):
        if line == "\n":
            continue
        if isinstance(line, ShapeError):
            yield Value(number, line)
        elif line.startswith("{"):  # a request that failed before its stream began
            yield Value(number, parse(line))
        elif line.startswith("data:") and (data := line.removeprefix("data:").strip()):
            value = DONE if data == "[DONE]" else parse(data)
            # A last line without its ending is where the stream broke off.
            if line.endswith("\n") or not isinstance(value, ShapeError):
                yield Value(number, value, is_event=True)
