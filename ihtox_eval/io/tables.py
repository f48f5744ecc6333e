"""Streaming delimited tables: any common delimiter, with titles and blank rows above or within."""

import csv
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ihtox_eval.errors import InputError

DELIMITERS = ",;\t|"
LOOKAHEAD_LINES = 30
SUMS = ("total", "totals", "grand total", "sum")
"""What the first cell of a spreadsheet's last row may say."""
# Many programs write these without any quoting, so a quotation mark may be part of the text.
_OFTEN_UNQUOTED = "\t|"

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
            rest = _rows(lines, number, delimiter, len(splits[delimiter]), name, limit)
            above = [(n, title[delimiter]) for n, title in enumerate(passed, start=1)]
            return Table((number, splits[delimiter]), rest, delimiter, above)
        passed.append(splits)
    return None


def _split(line: str, delimiter: str) -> list[str]:
    try:
        cells = _parse([line], delimiter, strict=delimiter in _OFTEN_UNQUOTED)
    except csv.Error:
        cells = _as_typed(line, delimiter)
    return [cell.strip() for cell in cells]


def _parse(lines: Iterable[str], delimiter: str, strict: bool = True) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), [])


def _as_typed(line: str, delimiter: str) -> list[str]:
    return line.removesuffix("\n").split(delimiter)


def _rows(
    lines: Iterator[str], done: int, delimiter: str, width: int, name: str, limit: int
) -> Iterator[Row]:
    taken: list[str] = []  # the lines of the row being read
    unread: deque[str] = deque()

    def take() -> Iterator[str]:
        size = 0
        while line := unread.popleft() if unread else next(lines, ""):
            taken.append(line)
            if (size := size + len(line)) > limit + 1:
                raise csv.Error(f"the row is over the limit of {limit:,} characters")
            yield line

    while True:
        place = f"{name}, line {done + 1}"
        try:
            cells = _parse(take(), delimiter)
            is_quoted = len(taken) < 2 or not _are_rows(taken, delimiter, width)
        except csv.Error as error:
            # A last line without its ending may be a quoted cell that was cut short.
            if not (taken[0].endswith("\n") and _are_rows(taken, delimiter, width)):
                raise InputError(
                    f"{place}: broken quoting ({error}). Put the cell in quotation marks and "
                    "double those inside it."
                ) from error
            is_quoted = False
        else:
            ends = taken[:1] + taken[-1:]
            if not is_quoted and not all('"' in _as_typed(end, delimiter) for end in ends):
                raise InputError(
                    f"{place}: a quotation mark opens a cell that ends on line "
                    f"{done + len(taken)}, yet these lines look like rows of their own. Save the "
                    "table as CSV, with such cells in quotation marks and those inside doubled."
                )
        if not taken:
            return
        if not is_quoted:
            cells = _as_typed(taken[0], delimiter)
            unread.extendleft(reversed(taken[1:]))
            del taken[1:]
        if cells:
            yield done + 1, cells
        done += len(taken)
        taken.clear()


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether lines that a quotation mark would join are rows of a table that quotes nothing."""
    first, *others = (_as_typed(line, delimiter) for line in lines if line != "\n")
    if delimiter not in _OFTEN_UNQUOTED or len(first) != width:
        return False

    def is_row(cells: list[str]) -> bool:
        # Indented code and aligned text have tabs too, but no id or number in front of them.
        if first[0].isdigit():
            return len(cells) == width and cells[0][:1].isdigit()
        return len(cells) == width and bool(cells[0] or not first[0])

    return not others or is_row(others[-1]) or sum(map(is_row, others)) > len(others) / 2
