"""Sources of word frequencies: a user's table of counts, or the wordfreq package."""

import csv
import io
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, write_output
from ihtox_eval.io.reading import read_lines, source_name
from ihtox_eval.io.tables import DELIMITERS, LOOKAHEAD_LINES, Table, open_table
from ihtox_eval.text.wordlists import check_format, format_line, normalize_item

_KIND = "table of counts"
_MAX_LINE = 10_000
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"\d+,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f’])\d{3}(\1\d{3})*")
_NUMBER_LIKE = re.compile(r"[-+]?\.?\d[\d,.' \u00a0\u202f’]*([eE][-+]?\d+)?")
_TOTALS = {"total", "totals", "sum", "grand total"}
_WORD_COLUMNS = {"word", "item", "phrase", "token", "term"}
_COUNT_COLUMNS = {"count", "counts", "frequency", "freq", "must_repeat", "n"}
_RANK_COLUMN = re.compile(
    r".*rank.*|(.*[ _])?(rango?|index|idx|id|position|no|nr|row|line|length|year)\.?|#", re.I
)


def wordfreq_frequencies(language: str) -> dict[str, float]:
    """Every word that wordfreq knows in `language`, with its share of running text."""
    try:
        import wordfreq
    except ImportError as error:
        raise InputError(
            "wordfreq is not installed. Install the extra `vocab`, or run: pip install 'wordfreq<4'"
        ) from error
    if language not in (known := wordfreq.available_languages()):
        raise InputError(f"wordfreq has no language {language!r}. Use: {', '.join(sorted(known))}.")
    return dict(wordfreq.get_frequency_dict(language))


def read_counts(path: Path) -> dict[str, float]:
    """A table of words and counts. The counts of a word that is listed twice add up."""
    name = source_name(path)
    counts: dict[str, float] = defaultdict(float)
    rows, total = 0, 0.0
    for line, word, cell in _entries(path, name):
        place = f"{name}, line {line}"
        count = _number(cell, place)
        if not word:
            raise InputError(f"{place}: a count without a word. Remove the row.")
        if word.casefold() in _TOTALS and rows > 1 and math.isclose(count, total):
            raise InputError(f"{place}: {word!r} is the sum of the rows above. Remove the row.")
        counts[word] += count
        rows, total = rows + 1, total + count
    if not counts:
        raise InputError(f"{name} holds no counts. Write a word and its count on each line.")
    return dict(counts)


def write_counts(path: Path, counts: Mapping[str, int]) -> None:
    """Write a table that `read_counts` reads back, most frequent first."""
    table = io.StringIO()
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    csv.writer(table, delimiter="\t", lineterminator="\n").writerows([("word", "count"), *rows])
    write_output(path, f"{format_line(_KIND)}\n{table.getvalue()}", Output.COUNTS)


def _open(path: Path, name: str) -> Table:
    lines = (_with_delimiter(line) for line in read_lines(path, _MAX_LINE))
    top = list(itertools.islice(lines, LOOKAHEAD_LINES))
    check_format(path, "".join(top[:1]), _KIND)
    # A title such as "Counts,2024" looks like a row, so a header anywhere near the top wins.
    if table := open_table(itertools.chain(top, lines), name, _MAX_LINE, _header):
        return table
    if not (table := open_table(itertools.chain(top, lines), name, _MAX_LINE, _columns)):
        raise InputError(
            f"{name} is not a table of counts. Write a word and its count on each line, separated "
            "by a comma, semicolon or tab, or name two of the columns 'word' and 'count'."
        )
    for number, line in enumerate(top[: table.first[0] - 1], start=1):
        if any(_NUMBER_LIKE.fullmatch(cell.strip()) for cell in line.split(table.delimiter)):
            raise InputError(
                f"{name}, line {number}: neither a title nor one word with its count. Mend the "
                "row, or add a header that names the columns 'word' and 'count'."
            )
    return table


def _entries(path: Path, name: str) -> Iterator[tuple[int, str, str]]:
    table = _open(path, name)
    header = _header(table.first[1])
    word, count = header or _columns(table.first[1]) or (0, 1)
    width, numbers = len(table.first[1]), []
    _check_names(table, count, name, has_header=bool(header))
    for line, cells in itertools.chain([] if header else [table.first], table.rest):
        if not "".join(cells).strip():
            continue
        if len(cells) <= max(word, count) or "".join(cells[width:]).strip():
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells where the table has {width}. Give each "
                f"row a word and a count, and quote any cell that holds {table.delimiter!r}."
            )
        if "\n" in cells[word].strip():
            raise InputError(
                f"{name}, line {line}: a quotation mark joins several lines into one word. Put "
                "the cell in quotation marks and double those inside it."
            )
        numbers.append(cells[count].strip())
        yield line, normalize_item(cells[word]), numbers[-1]
    if (not header or table.first[1][count].casefold() == "n") and _are_ranks(numbers):
        raise InputError(
            f"{name}: the numbers look like ranks or row numbers, not counts. Give counts; if "
            "these are counts, add a header that names the columns 'word' and 'count'."
        )


def _check_names(table: Table, count: int, name: str, has_header: bool) -> None:
    if has_header:
        names = [cell.casefold() for cell in table.first[1]]
        for wanted, known in (("word", _WORD_COLUMNS), ("count", _COUNT_COLUMNS)):
            found = [cell for cell in names if cell in known]
            if len(found) > 1 and found.count(wanted) != 1:
                raise InputError(
                    f"{name}: the columns {' and '.join(map(repr, found))} could each be the "
                    f"{wanted}. Name the right one, and only that, {wanted!r}."
                )
        return
    for line, cells in table.above:
        if len(cells) > max(count, 1) and _RANK_COLUMN.fullmatch(cells[count]):
            raise InputError(
                f"{name}, line {line}: {cells[count]!r} names a rank or an id or the like, not "
                "a count. Give a table with the columns 'word' and 'count'."
            )


def _are_ranks(cells: list[str]) -> bool:
    """Whether the cells count upwards, or hold each number from 0 or 1 once in some other order."""
    if len(cells) < 3 or not all(map(str.isdecimal, cells := [c.rstrip(".") for c in cells])):
        return False
    numbers = [int(cell) for cell in cells]
    run = list(range(min(numbers), min(numbers) + len(numbers)))
    # Counts in a small table may well be 3, 2, 1.
    return numbers == run or (run[0] <= 1 and sorted(numbers) == run and numbers != run[::-1])


def _with_delimiter(line: str) -> str:
    """`uniq -c` and many published lists separate the two columns with spaces."""
    parts = line.split()
    if len(parts) == 2 and not any(delimiter in line for delimiter in DELIMITERS):
        return "\t".join(parts) + "\n"
    return line


def _header(cells: list[str]) -> tuple[int, int] | None:
    names = [cell.casefold() for cell in cells]
    words = [index for index, name in enumerate(names) if name in _WORD_COLUMNS]
    counts = [index for index, name in enumerate(names) if name in _COUNT_COLUMNS]
    if not words or not counts:
        return None
    return min(words, key=lambda i: names[i] != "word"), min(
        counts, key=lambda i: names[i] != "count"
    )


def _columns(cells: list[str]) -> tuple[int, int] | None:
    """Where the word and the count are in a row without a header, if it has just those two."""
    filled = [index for index, cell in enumerate(cells) if cell]
    if len(filled) != 2:
        return None
    left, right = filled
    if _NUMBER_LIKE.fullmatch(cells[right]):
        return left, right
    return (right, left) if _NUMBER_LIKE.fullmatch(cells[left]) else None


def _number(text: str, place: str) -> float:
    if grouped := _GROUPED.fullmatch(text):
        if grouped[1] in ",." and not grouped[2]:
            raise InputError(
                f"{place}: {text!r} could be thousands or a decimal. Write counts without "
                "thousands separators, and decimals with other than three places."
            )
        return float(text.replace(grouped[1], ""))
    plain = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
    if not _PLAIN.fullmatch(plain) or not math.isfinite(float(plain)):
        raise InputError(f"{place}: {text[:40]!r} is not a count. Write a number, 0 or more.")
    return float(plain)
