"""Tables as Markdown, aligned text and CSV, with users' and models' text made harmless in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ihtox_eval.messages import printable

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes links, mentions and emoji after it has undone escapes: only a gap stops those.
_AUTOMATIC = re.compile(
    r"(?<=[@#])(?=\S)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)|(?<=gh-)(?=\d)", re.IGNORECASE
)
# Seven hexadecimal digits can name a commit.
_HASH_PIECE = re.compile(r"[0-9a-f]{6}(?=[0-9a-f])", re.IGNORECASE)
_HASH = re.compile(r"(?<![0-9a-z])[0-9a-f]{7,}(?![0-9a-z])", re.IGNORECASE)
_WORD_JOINER = "\u2060"
_WIDEST_PADDED = 200
_WIDEST_CELL = 80


def markdown_text(text: str) -> str:
    """`text` on one line, such that no Markdown or HTML in it takes effect after a line's start."""
    text = _AUTOMATIC.sub(_WORD_JOINER, " ".join(printable(text).split()))
    text = _HASH.sub(lambda match: _HASH_PIECE.sub(rf"\g<0>{_WORD_JOINER}", match[0]), text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown_item(text: str) -> str:
    """A list item. Its start is guarded too, where a dash or a number would open another list."""
    text = markdown_text(text)
    return f"- {_WORD_JOINER}{text}" if re.match(r"[-+#]|\d+[.)]", text) else f"- {text}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table whose cells are already escaped, padded if it fits a terminal."""
    body = [list(header), *map(list, rows)]
    widths = [max(3, width) for width in _widths(body)]
    if sum(widths) > _WIDEST_PADDED:
        widths = [3] * len(widths)
    body.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in body]


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> list[str]:
    """The lines of a table for a terminal. All but the first `left` columns are aligned right."""
    body = [[_terminal_cell(cell) for cell in row] for row in (header, *rows)]
    widths = _widths(body)
    aligners = [str.ljust] * left + [str.rjust] * (len(widths) - left)
    return [
        "  ".join(align(c, width) for align, c, width in zip(aligners, row, widths, strict=True))
        for row in body
    ]


def csv_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(_spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _terminal_cell(text: str) -> str:
    text, half = printable(text, keep=""), _WIDEST_CELL // 2
    return text if len(text) <= _WIDEST_CELL else f"{text[:half]}…{text[1 - half :]}"


def _spreadsheet_cell(text: str) -> str:
    """`text` with an apostrophe in front if a spreadsheet would run it as a formula."""
    # Some spreadsheets split on semicolons or tabs, so a cell may start after those too.
    return re.sub(r"(^|[;\t\n])(?=[\s\"]*[-=+@])", r"\1'", printable(text))
