"""The rows of a CSV, TSV or xlsx log, as records."""

from collections.abc import Iterator
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.spreadsheets import open_workbook
from ihtox_eval.io.tables import SUMS, Table, open_table
from ihtox_eval.logs.documents import Value
from ihtox_eval.logs.fields import named, output_name, plain_name
from ihtox_eval.logs.shapes import CONVERSATIONS
from ihtox_eval.wire.messages import ROLE
from ihtox_eval.wire.values import ShapeError

_CAMEL_CASE = {
    name.replace("_", ""): name
    for name in ("trace_id", "start_time", "status_message", "usage_details", "finish_reason")
}


class NoHeaderError(InputError):
    """A table without a column of outputs, so perhaps no log at all."""


def table_values(
    source: Iterator[str | ShapeError] | Path, name: str, field: str | None, limit: int
) -> Iterator[Value]:
    """The rows of some lines or of a workbook, under their columns' plain names.

    The output's column is under `field`, if that is given.
    """

    def column(cells: list[str]) -> str | None:
        if field is None:
            return output_name(cells) or _unusual_column(cells)
        found = [cell for cell in cells if cell.casefold() == field.strip().casefold()]
        if len(found) > 1:
            raise InputError(
                f"{name} has {len(found)} columns named {field!r}. Rename all but one."
            )
        return found[0] if found else None

    skipped: list[Value] = []

    def readable(lines: Iterator[str | ShapeError]) -> Iterator[str]:
        for number, line in enumerate(lines, start=1):
            if isinstance(line, ShapeError):
                skipped.append(Value(number, line))
            yield line if isinstance(line, str) else "\n"

    if isinstance(source, Path):
        table = open_workbook(source, column)
    else:
        table = open_table(readable(source), name, limit, column)
    if table is None:
        wanted = repr(field) if field else "'response', 'output', 'text' or the like"
        raise NoHeaderError(
            f"{name} has no header row with a column named {wanted}. Name the column that holds "
            "the outputs with --field."
        )
    if field is None:
        _check_header(table, name)
    header = table.first[1]
    chosen = column(header) or ""
    keys = [_CAMEL_CASE.get(key := plain_name(cell), key) for cell in header]
    keys[header.index(chosen)] = field or plain_name(chosen)
    width = max(position for position, cell in enumerate(header, start=1) if cell)
    for line, cells in table.rest:
        yield from skipped
        skipped.clear()
        if len(cells) < width and not "".join(cells).strip():
            continue
        if len(cells) < width or any(cells[len(header) :]):
            yield Value(line, ShapeError(f"{len(cells)} cells where the header has {width}"))
        elif cells[0].strip().casefold() in SUMS and not cells[header.index(chosen)]:
            continue
        elif any(cells) or len(header) == 1:
            yield Value(line, dict(zip(keys, cells, strict=False)))
    yield from skipped


def _unusual_column(cells: list[str]) -> str | None:
    said = named(cells, ("message", "value")) if named(cells, ROLE[:4]) else []
    solution = named(cells, ("solution",)) if named(cells, ("task_id",)) else []
    return next(iter(said + solution + named(cells, CONVERSATIONS[:2])), None)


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
