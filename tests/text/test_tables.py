import csv
import io
import random

import pytest

from ihtox_eval.errors import InputError
from ihtox_eval.io.tables import open_table


def rows(text, limit=1000):
    table = open_table(io.StringIO(text), "t.tsv", limit, lambda cells: len(cells) > 1)
    return [table.first, *table.rest]


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "table",
    [
        [["the", "500"], ['"', "400"], ["of", "300"], ['"', "20"], ["melon", "3"]],
        [['"', "400"], ["of", "300"], ['"', "20"]],
        [["500", "the"], ["400", '"'], ["300", "of"], ["20", '"']],
        [["id", "text"], ["1", '"Hello," he said'], ["2", "ok"]],
        [["id", "text"], ["1", '"never closed'], ["2", "ok"], ["3", "fine"]],
        [["id", "text"], ["1", '"one'], ["2", '"two'], ["3", 'say "three" now']],
        [["id", "text"], ["1", '"never closed'], *([str(n), "ok"] for n in range(2, 400))],
    ],
)
def test_a_table_without_quoting_keeps_its_marks_and_rows(table, delimiter):
    text = "".join(delimiter.join(row) + "\n" for row in table)
    assert rows(text) == list(enumerate(table, start=1))


@pytest.mark.parametrize(
    "body",
    [
        '1\t"Hello, he said\n2\tsorry\n3\tand left."\n4\tok\n',
        'a\t"Hello, he said\n\nb\tsorry\nc\tand left."\n',
        '"Hello\tx\nsorry\ty\nand left."\tz\n',
        '1\t"Hello\n2\tsorry\n3\tsorry\n4\ta tab\tand left."\n',
    ],
)
def test_marks_that_may_or_may_not_join_rows_are_refused(body):
    with pytest.raises(InputError, match=r"line 2: a quotation mark .* line [45]"):
        rows("id\ttext\n" + body)


@pytest.mark.parametrize("body", ['1\t"cut\nshort\n', '1\t"cut short'])
def test_a_quoted_cell_that_was_cut_short_is_refused(body):
    with pytest.raises(InputError, match="line 2: broken quoting"):
        rows("id\ttext\n" + body)


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_what_the_csv_module_writes_reads_back(delimiter):
    draw = random.Random(0)
    pieces = ["a b", '"', "\n", "\n\treturn x", "\nname\tvalue", "\n| a | b |", ", ", "; "]
    table = [["id", "text"]]
    table += [[str(n), "".join(draw.choices(pieces, k=4)) + "."] for n in range(300)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(table)
    assert [cells for _, cells in rows(text.getvalue())] == table


def test_rows_are_numbered_by_their_first_line():
    assert [line for line, _ in rows('id\ttext\n1\t"a\nb"\n\n2\tc\n')] == [1, 2, 5]
