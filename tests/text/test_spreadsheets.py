"""A workbook gives what the same table gives as CSV."""

import csv
import json
import re
import zipfile
from datetime import date

import pytest
from openpyxl import Workbook

from ihtox_eval import InputError, scan
from ihtox_eval.io import spreadsheets
from ihtox_eval.logs.prompt_files import read_prompts

LOOP = "I am sorry about that. " * 20
PROMPTS = [
    ["Prompt", "Expected", "Min items"],
    ['Say "día", then\na new line.', "día", None],
    ["17 * 3?", 51, None],
    ["0.1 + 0.2?", 0.3, None],
    ["List birds.", None, 20],
]


@pytest.fixture
def workbook(tmp_path):
    def save(*sheets, change=lambda book: None):
        book = Workbook()
        book.remove(book.active)
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(path := tmp_path / "book.xlsx")
        return path

    return save


def prompts(path):
    return [prompt for _, prompt, _ in read_prompts(path)]


def test_prompts_are_those_of_the_csv_file_and_are_named_by_their_rows(workbook, tmp_path):
    with (plain := tmp_path / "plain.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(PROMPTS)
    notes = [["Notes"], ["See the other sheet."]]
    path = workbook(notes, [["Our tests"], [], *PROMPTS, [], ["Total", 51, 20]], notes)
    assert prompts(path) == prompts(plain) and len(prompts(plain)) == 4
    assert [row for row, *_ in read_prompts(path)] == [4, 5, 6, 7]


def test_a_log_is_scanned(workbook, ihtox):
    rows = [["id", "Response", "Finish reason"], [1, "Fine.", "stop"], [], [2, LOOP], ["Total"]]
    found = json.loads(ihtox("scan", workbook(rows), "--json")[1])
    assert (found["total"], found["stuck"], found["broken"]) == (2, 1, 0)
    assert found["worst"][0]["line"] == 4


def test_cells_are_read_as_they_are_shown(workbook):
    rows = [["prompt", "expected"], ["A_x000D_\nB", 0.07], ["When?", date(2020, 1, 2)]]
    path = workbook(rows, change=lambda book: setattr(book.active["B2"], "number_format", "0%"))
    first, second = prompts(path)
    assert (first.prompt, *first.expected, *second.expected) == ("A\nB", "7%", "2020-01-02")


def test_two_sheets_of_prompts_are_ambiguous_unless_one_is_hidden(workbook):
    with pytest.raises(InputError, match="'Sheet' and 'Sheet1' could both be meant"):
        prompts(workbook(PROMPTS, PROMPTS[:2]))
    path = workbook(
        PROMPTS, PROMPTS[:2], change=lambda book: setattr(book["Sheet1"], "sheet_state", "hidden")
    )
    assert len(prompts(path)) == 4


@pytest.mark.parametrize(
    ("cell", "words"), [("=1+1", "B2 is a formula that was never"), ("#REF!", "B2 holds the error")]
)
def test_a_cell_without_a_value_is_not_taken_for_an_empty_one(workbook, cell, words):
    with pytest.raises(InputError, match=words):
        prompts(workbook([["prompt", "expected"], ["Well?", cell]]))


def rewritten(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"] = edit(members["xl/worksheets/sheet1.xml"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_size_that_is_stated_too_small_loses_no_rows(workbook):
    def shrink(xml):
        assert b'ref="A1:C5"' in xml
        return xml.replace(b'ref="A1:C5"', b'ref="A1:A2"')

    assert len(prompts(rewritten(workbook(PROMPTS), shrink))) == 4


def test_a_calculated_formula_gives_its_value(workbook):
    path = workbook([["prompt", "expected"], ["Well?", "=1+1"]])
    (prompt,) = prompts(rewritten(path, lambda xml: re.sub(b"<v ?/>|<v></v>", b"<v>2</v>", xml)))
    assert list(prompt.expected) == ["2"]


def test_a_damaged_or_huge_workbook_is_refused(workbook, monkeypatch):
    with pytest.raises(InputError, match="Cannot read the workbook"):
        scan(rewritten(workbook(PROMPTS), lambda xml: xml[:-40]))
    monkeypatch.setattr(spreadsheets, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit of 1,000 bytes"):
        scan(workbook(PROMPTS))
