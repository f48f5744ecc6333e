"""An xlsx workbook as a table, with row numbers in the place of line numbers."""

import itertools
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import date
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.io.tables import LOOKAHEAD_LINES, Row, Table

MAX_UNPACKED_BYTES = 500_000_000


def is_workbook(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile):
        if path.is_file():  # a pipe must stay unread
            with zipfile.ZipFile(path) as archive:
                return "xl/workbook.xml" in archive.namelist()
    return False


def open_workbook(path: Path, is_first: Callable[[list[str]], object]) -> Table | None:
    """The one visible sheet that has, near its top, a row that `is_first` accepts."""
    tables = {}
    for title, rows in _sheets(path).items():
        for number, cells in rows[:LOOKAHEAD_LINES]:
            if is_first(header := [cell.strip() for cell in cells]):
                # A sheet does not store the empty cells at the end of a row.
                rest = [(n, row + [""] * (len(header) - len(row))) for n, row in rows[number:]]
                tables[title] = Table((number, header), iter(rest), ",", rows[: number - 1])
                break
    if len(tables) > 1:
        first, second, *_ = tables
        raise InputError(
            f"{path}: the sheets {first!r} and {second!r} could both be meant. Hide all but one."
        )
    return next(iter(tables.values()), None)


def _sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl

    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))  # by name it would insist on the suffix
            if sum(m.file_size for m in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over the limit of {MAX_UNPACKED_BYTES:,} bytes")
            values, formulas = (
                stack.enter_context(closing(openpyxl.load_workbook(file, True, data_only=only)))
                for only in (True, False)
            )
            shown = (sheet for sheet in values.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: list(_rows(sheet, formulas[sheet.title])) for sheet in shown}
    except Exception as error:  # the library passes on those of zip, XML and its own
        raise InputError(f"Cannot read the workbook {path}: {cause_of(error)}.") from error


def _rows(values: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs state a size that leaves rows out
    for number, cells, typed in zip(itertools.count(1), values.rows, formulas.rows):
        texts = [_text(cell, source) for cell, source in zip(cells, typed, strict=True)]
        while texts and not texts[-1]:
            texts.pop()
        yield number, texts


def _text(cell: Any, typed: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        raise ValueError(f"cell {cell.coordinate} holds the error {value}. Correct or clear it")
    if value is None and typed.data_type == "f" and cell.data_type == "n":
        raise ValueError(
            f"cell {typed.coordinate} is a formula that was never calculated. Open the workbook "
            "and save it, or store the cell as text"
        )
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) in (int, float) and cell.number_format.endswith("%"):
        return f"{100 * value:.15g}%"
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that a spreadsheet shows
    return "" if value is None else unescape(str(value)).replace("\r\n", "\n")
