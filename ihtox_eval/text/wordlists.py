"""Word lists: one item or phrase a line. A line that starts with "# " is a comment."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.files import write_atomic
from ihtox_eval.text.reading import read_text

_FORMAT = 1
_KIND = "word list"
_COLUMN_NAMES = {"word", "words", "item", "items", "phrase", "phrases", "token", "tokens"}
_TABLE_ROW = re.compile(r".*[\t;].*|.+, ?\d+|([^,]+,){3}.*")


def read_word_list(path: Path) -> list[str]:
    """The distinct items of a list, in order, with runs of white space as one space."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    check_format(path, lines[0], _KIND)
    rows = {n: line for n, line in enumerate(lines, start=1) if line and not line.startswith("# ")}
    if not rows:
        raise InputError(f"{path} holds no words. Write one word or phrase a line.")
    # A comment above the first item says that its author knows the format.
    if not any(lines[: min(rows) - 1]):
        _refuse_table(path, list(rows.values()))
        _refuse_title(path, rows)
    return list(dict.fromkeys(normalize_item(row) for row in rows.values()))


def write_word_list(path: Path, words: Iterable[str], comments: Sequence[str] = ()) -> None:
    """Write a list that `read_word_list` reads back, with `comments` at its top."""
    notes = [f"# {line}" for comment in comments for line in comment.splitlines() if line.strip()]
    write_atomic(path, "\n".join([format_line(_KIND), *notes, *words, ""]))


def normalize_item(item: str) -> str:
    """One spelling for items that look the same: composed accents, single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", item).split())


def format_line(kind: str) -> str:
    """The first line of a word list or table of counts that we write."""
    return f"# ihtox {kind}, format {_FORMAT}"


def check_format(path: Path, first_line: str, kind: str) -> None:
    # A spreadsheet may quote the line and pad it with empty cells.
    found = re.match(rf'"?# ihtox {kind}, format ([^\s,;"]+)', first_line)
    if found and found[1] != str(_FORMAT):
        raise InputError(
            f"{path} is a {kind} of format {found[1]!r}; this version reads format {_FORMAT}. "
            "Upgrade ihtox-eval."
        )


def _refuse_table(path: Path, rows: list[str]) -> None:
    cells = [row for row in rows if len(row) > 1 and _TABLE_ROW.fullmatch(row)]
    if len(cells) > len(rows) / 2:
        raise InputError(
            f"{path} looks like a table ({cells[0][:60]!r}). Write one word or phrase a line, or "
            "make lists from counts with `ihtox vocab`. If these are the items, put a '# ' "
            "comment line at the top."
        )


def _refuse_title(path: Path, rows: dict[int, str]) -> None:
    first, *others = rows
    if not others:
        return
    title = rows[first]
    set_apart = others[0] > first + 1 and others[-1] - others[0] + 1 == len(others) > 1
    if title.casefold() in _COLUMN_NAMES or set_apart or (len(title) > 2 and title.endswith(":")):
        raise InputError(
            f"{path}, line {first}: {title[:60]!r} looks like a title. Put '# ' before it, or, "
            "if it is an item, put a '# ' comment line above it."
        )
