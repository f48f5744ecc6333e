"""Word lists: one item or phrase a line. A line that starts with "# " is a comment."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, write_output
from ihtox_eval.io.reading import read_text

_FORMAT = 1
_KIND = "word list"
_COLUMN_NAMES = {"word", "words", "item", "items", "phrase", "phrases", "token", "tokens"}
_JUDGED_CHARACTERS = 200
_PARTS_OF_SPEECH = (
    r"(?i:noun|verb|adj(ective)?|adv(erb)?|pron(oun)?|prep(osition)?|conj(unction)?|det|propn|adp"
    r"|n|v)\.?|NNP?S?|VB[DGNPZ]?|JJ[RS]?|RB|DT|IN"
)
# What a file looks like when most of its lines match, each of them more than an item.
_NOT_ITEMS = {
    "JSON or quoted text": re.compile(r"""[\[{].*["'].*|(["']).+\1,?|["'].+["']\s*:.*"""),
    "a table, or several words a line": re.compile(r"(?=.*\w).*[\t,;|].*"),
    "words with counts or numbers": re.compile(
        r".*[^\d\s][\s:=]+\(?\d[\d.]*([eE][-+]?\d+)?[%)]?|\d[\d.]*[):]?\s+\D.*"
    ),
    "words with parts of speech": re.compile(rf".+[\s/_][(\[]?({_PARTS_OF_SPEECH})[)\]]?"),
    "a list with bullets": re.compile(r"[-*•]\s+\w.*"),
}


def read_word_list(path: Path) -> list[str]:
    """The distinct items of a list, in order, with runs of white space as one space.

    The file has one item a line, or is a JSON array of strings.
    """
    text = read_text(path)
    if (items := _json_items(path, text)) is not None:
        return list(dict.fromkeys(items))
    lines = [line.strip() for line in text.split("\n")]
    check_format(path, lines[0], _KIND)
    rows = {n: line for n, line in enumerate(lines, start=1) if line and not line.startswith("# ")}
    if not rows:
        raise InputError(f"{path} holds no words. Write one word or phrase a line.")
    # A comment above the first item says that its author knows the format.
    if not any(lines[: min(rows) - 1]) or "# ihtox table of counts" in lines[0]:
        _refuse_table(path, list(rows.values()))
        _refuse_title(path, rows)
    return list(dict.fromkeys(normalize_item(row) for row in rows.values()))


def write_word_list(path: Path, words: Iterable[str], comments: Sequence[str] = ()) -> None:
    """Write a list that `read_word_list` reads back, with `comments` at its top."""
    notes = [f"# {line}" for comment in comments for line in comment.splitlines() if line.strip()]
    write_output(path, "\n".join([format_line(_KIND), *notes, *words, ""]), Output.WORD_LIST)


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


def _json_items(path: Path, text: str) -> list[str] | None:
    """The strings of a JSON array, or None if `text` is no JSON array or object."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, list | dict):
        return None
    if isinstance(value, list) and value and all(isinstance(v, str) and v.strip() for v in value):
        return [normalize_item(item) for item in value]
    raise InputError(
        f"{path} is JSON, but not an array of words. Write one word or phrase a line, or "
        '["apple", "pear"].'
    )


def _refuse_table(path: Path, rows: list[str]) -> None:
    rows = [row for row in rows if row not in ("[", "]", "{", "}")]
    for kind, pattern in _NOT_ITEMS.items():
        found = [row for row in rows if pattern.fullmatch(row[:_JUDGED_CHARACTERS])]
        if len(found) > len(rows) / 2:
            raise InputError(
                f"{path} looks like {kind} ({found[0][:60]!r}). Write one word or phrase a line, "
                "or make lists from counts with `ihtox vocab`. If these are the items, put a '# ' "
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
