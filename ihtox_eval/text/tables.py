"""Streaming delimited tables: any common delimiter, with titles and blank rows above or within."""

import csv
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ihtox_eval.errors import InputError

DELIMITERS = ",;\t|"
LOOKAHEAD_LINES = 30

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""


@dataclass(frozen=True)
class Table:
    first: Row
    rest: Iterator[Row]
    delimiter: str
    above: list[Row]
    """The rows that were passed over as titles."""


def open_table(
    lines: Iterator[str], name: str, limit: int, is_first: Callable[[list[str]], object]
) -> Table | None:
    """The table that starts at the first row `is_first` accepts, or None if none is near the top.

    The caller knows what its header or first row looks like, which settles both the delimiter and
    where the titles end; csv.Sniffer guesses wrong on cells of prose.
    """
    # The csv module has one limit per process, by default less than a long answer.
    csv.field_size_limit(max(csv.field_size_limit(), limit + 1))
    passed: list[dict[str, list[str]]] = []
    for number, line in enumerate(itertools.islice(lines, LOOKAHEAD_LINES), start=1):
        splits = {delimiter: _split(line, delimiter) for delimiter in DELIMITERS}
        if fitting := [delimiter for delimiter, cells in splits.items() if is_first(cells)]:
            delimiter = max(fitting, key=lambda delimiter: len(splits[delimiter]))
            rest = _rows(lines, number, delimiter, name, limit)
            above = [(n, title[delimiter]) for n, title in enumerate(passed, start=1)]
            return Table((number, splits[delimiter]), rest, delimiter, above)
        passed.append(splits)
    return None


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _rows(lines: Iterator[str], done: int, delimiter: str, name: str, limit: int) -> Iterator[Row]:
    start, size = done + 1, 0

    def bounded() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > limit + 1:
                raise InputError(
                    f"{name}, line {start}: the row is over the limit of {limit:,} characters. "
                    "Close its quotation mark, or remove the row."
                )
            yield line

    reader = csv.reader(bounded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if cells:
                yield start, cells
            start, size = done + reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start}: broken quoting ({error}). Put the cell in quotation marks "
            "and double those inside it."
        ) from error
