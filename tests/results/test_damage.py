"""A damaged file costs a report its own figures, and no others."""

import json
from dataclasses import replace

import pytest
from logged_runs import passes, write_run

DAMAGE = {
    "samples*": lambda text: text[:-20],
    "samples_*": lambda text: text.replace('"acc": 1.0', '"acc": 0.0'),
    "results*": lambda text: text[:-20],
}


@pytest.mark.parametrize("pattern", DAMAGE)
def test_a_report_names_a_damaged_file_and_goes_on(ihtox, tmp_path, pattern):
    write_run(tmp_path / "runs/good", {"task": passes(6, 8)})
    write_run(tmp_path / "runs/bad", {"other": passes(2, 8)})
    (file,) = (tmp_path / "runs/bad").glob(pattern)
    file.write_text(DAMAGE[pattern](file.read_text()))
    status, output, errors = ihtox("report", tmp_path / "runs", "-o", tmp_path / "out", "--json")
    board = json.loads(output)
    assert [(r["task"], r["value"]) for r in board["rows"][0]["results"]] == [("task", 0.75)]
    assert (status, str(file) in errors, str(file) in board["notes"][0]) == (0, True, True)
    for command in (["gate", tmp_path / "runs"], ["report", "-o", tmp_path / "out"]):
        status, _, errors = ihtox(*command, file.parent)
        assert (status, str(file) in errors) == (2, True)


def test_the_gate_warns_of_answers_that_became_empty(ihtox, tmp_path):
    write_run(tmp_path / "a", {"task": passes(0, 4)})
    write_run(tmp_path / "b", {"task": replace(passes(0, 4), responses=["", " \n", "", "Yes"])})
    assert "more empty answers (0 against 3)" in ihtox("gate", tmp_path / "a", tmp_path / "b")[1]
