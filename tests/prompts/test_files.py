"""Files of prompts in each format, and the rows that are refused."""

import csv
import gzip
import io
import json
import re

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from ihtox_eval.errors import InputError
from ihtox_eval.logs import prompt_files
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.prompts.checks import failed_check
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.text.replies import Reply

USER = {"role": "user", "content": "Hi"}
ROWS = [
    {"id": 1, "prompt": ' Say "é",\n\tthen stop. ', "expected": ["é"]},
    {"id": 2, "messages": [USER], "schema": {"type": "array"}},
    {"id": 3, "prompt": "007", "system": "Be brief", "min_words": 2},
]
PROMPTS = [
    Prompt(prompt=' Say "é",\n\tthen stop. ', expected=["é"]),
    Prompt(messages=[USER], schema={"type": "array"}),
    Prompt(
        messages=[{"role": "system", "content": "Be brief"}, USER | {"content": "007"}], min_words=2
    ),
]
COLUMNS = ["id", "prompt", "messages", "system", "expected", "schema", "min_words"]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, delimiter=","):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter)
    writer.writerow(COLUMNS)
    for row in rows:
        cells = [row.get(column, "") for column in COLUMNS]
        writer.writerow(cell if isinstance(cell, str) else json.dumps(cell) for cell in cells)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def save_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [row[:2] for row in read_prompts(tmp_path / name)]

    return save_and_read


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("p.jsonl", "\n" + jsonl(*ROWS), [2, 3, 4]),
        ("p.txt", jsonl(*ROWS), [1, 2, 3]),
        ("p.jsonl.gz", gzip.compress(jsonl(*ROWS).encode(), mtime=0), [1, 2, 3]),
        ("p.json", "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]", [2, 3, 4]),
        ("p.json", json.dumps({"name": "mine", "prompts": ROWS}, indent=2), [1, 1, 1]),
        ("p.csv", table(ROWS), [2, 4, 5]),
        ("p.csv", ("My prompts\r\n\r\n" + table(ROWS, ";")).encode("cp1252"), [4, 6, 7]),
        ("p.tsv", table(ROWS, "\t").encode("utf-16"), [2, 4, 5]),
        ("p", table(ROWS), [2, 4, 5]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_each_format_gives_the_same_prompts(read, name, content, lines):
    assert read(name, content) == list(zip(lines, PROMPTS, strict=True))


def test_parquet(tmp_path):
    rows = [dict.fromkeys(COLUMNS) | row for row in ROWS]
    rows.append(dict.fromkeys(COLUMNS) | {"prompt": "Hi", "schema": {"minimum": 1}})
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "p.parquet")
    last = Prompt(prompt="Hi", schema={"minimum": 1})
    assert [row[:2] for row in read_prompts(tmp_path / "p.parquet")] == list(
        enumerate([*PROMPTS, last], start=1)
    )


def test_plain_text_has_a_prompt_a_line(read):
    found = read("p.txt", "Question, answer, repeat \r\n\r\n  Why \\n, {x}?")
    assert found == [
        (1, Prompt(prompt="Question, answer, repeat ")),
        (3, Prompt(prompt="  Why \\n, {x}?")),
    ]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a ,;"\n\t[]{}\\é1').map("x{}".format), min_size=1, max_size=3))
def test_text_stays_as_written(read, texts):
    rows = [{"id": number, "prompt": text} for number, text in enumerate(texts)]
    for name, content in (("p.jsonl", jsonl(*rows)), ("p.csv", table(rows))):
        assert [prompt.prompt for _, prompt in read(name, content)] == texts


@pytest.mark.parametrize(
    ("row", "fields"),
    [
        ({"Prompt": "Hi", "Expected": 5, "prompt_id": 1, "n_words": 1}, {"expected": "5"}),
        ({"question": "Hi", "expect": "a", "answer": "b", "type": "reasoning"}, {"expected": "a"}),
        ({"text": "Hi", "json_schema": {}, "Min Items": 2.0}, {"schema": {}, "min_items": 2}),
        ({"query": "Hi", "results": [{"text": "a"}], "finalAnswer": 0}, {"final_answer": "0"}),
        ({"prompt": "Hi", "role": "user", "text": "a", "expected": None, "tools": []}, {}),
        ({"user": "Hi", "assistant": "Hello"}, {}),
        ({"user": "ada", "message": "Hi", "response": "Hello"}, {}),
        ("Hi", {}),
    ],
)
def test_other_spellings_are_understood_and_labels_ignored(read, row, fields):
    assert read("p.jsonl", jsonl(row)) == [(1, Prompt(prompt="Hi", **fields))]


def test_one_warning_names_the_settings_that_are_not_used(read, caplog):
    read("p.jsonl", jsonl({"prompt": "a"}))
    assert not caplog.messages
    rows = [{"prompt": "a", "temperature": 0}, {"prompt": "b", "options": {"num_predict": 9}}]
    read("p.jsonl", jsonl(*rows, *rows))
    (message,) = caplog.messages
    assert "sets num_predict, temperature." in message


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"prompt": "Hi"', "not valid JSON"),
        ("7", "an object or a text"),
        ({"id": 1}, "no prompt or messages (filled in: 'id')"),
        ({"user": "ada", "answer": "Hello"}, "no prompt"),
        ({"prompt": "  "}, "empty"),
        ({"prompt": 7}, "one text"),
        ({"prompt": "\ud83d"}, "surrogate"),
        ({"prompt": "Hi", "expcted": "a"}, "'expcted' is not known, but is much like 'expected'"),
        ({"prompt": "Hi", "expected_output": "a"}, "'expected_output'"),
        ({"prompt": "Hi", "output_schema": {}}, "like 'schema'"),
        ({"prompt": "Hi", "min_item": 3}, "like 'min_items'"),
        ({"prompt": "Hi", "expected": "a", "Expected": "b"}, "both give 'expected'"),
        ({"prompt": "Hi", "schema": {"type": "text"}}, "not a valid JSON Schema"),
        ({"prompt": "Hi", "schema": "{type: 1}"}, "'schema' should hold JSON"),
        ({"prompt": "Hi", "min_words": "many"}, "min_words='many'"),
        ({"prompt": "Bye", "messages": [USER]}, "both a prompt and messages"),
        ({"question": "Why?", "context": "Because."}, "'question' and 'context'"),
        ({"messages": []}, "no user message"),
        ({"messages": ["Hi"]}, "an object with a role"),
        ({"messages": [{"role": "usr", "content": "Hi"}]}, "'usr'"),
        ({"messages": [{"role": "user"}]}, "no content"),
        (USER | {"expected": "a"}, "beside 'messages'"),
        ({"prompts": ["a"], "system": "b"}, "in each item"),
        ({"prompts": ["a", {}]}, "item 2"),
        ('{"prompt": "Hi", "schema": ' + '{"not": ' * 70 + "{}" + "}" * 71, "64 levels"),
        ('{"prompt": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_row_is_refused_by_its_line(read, row, message):
    content = jsonl({"prompt": "Fine"}) + (row if isinstance(row, str) else json.dumps(row))
    with pytest.raises(InputError, match=rf"p\.jsonl, line 2\b.*{re.escape(message)}"):
        read("p.jsonl", content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt\nFine\nOne, two\n", "line 3: 2 cells where the header has 1"),
        ("id,prompt\n1,Fine\n2,\n", "line 3: no prompt"),
        ("prompt,expected\nHi,\"['a']\"\n", "line 2: 'expected' is not a JSON list"),
        ("prompt,Prompt\na,b\n", "line 1: two columns"),
        ("id,response\n1,Hello\n", "line 1: no header row"),
        ("kind,ask\nfact,Why?\nquestion,How?\nfact,Who?\n", "line 1: this and line 3"),
        ("prompt\n", "holds no prompts"),
    ],
)
def test_a_bad_table_is_refused(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read("p.csv", content)


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (prompt_files, "MAX_PROMPTS", 1, "line 2: over the limit of 1 prompts"),
        (prompt_files, "MAX_PROMPT_CHARACTERS", 50, "line 2: over the limit of 50 characters"),
        (prompt_files, "MAX_RECORD_CHARACTERS", 50, "line 2: over the limit of 50 characters"),
        (prompt_files, "MAX_FILE_BYTES", 50, "over the limit of 50 bytes"),
    ],
)
def test_limits(read, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match=message):
        read("p.txt", "Short\n" + "long " * 20)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.sampled_from([*COLUMNS, "tools", "tool_choice", "response_format", "stop", "request"]),
        st.sampled_from(
            [None, 1, "a", "{}", [], [1], [{}], [USER], [USER | {"content": [1]}], {"name": 1}]
        ),
        max_size=3,
    )
)
def test_any_row_is_refused_by_its_line_or_survives_json(read, row):
    try:
        found = read("p.jsonl", jsonl({"prompt": "Hi"} | row))
    except InputError as error:
        assert "line 1" in str(error)
    else:
        ((_, prompt),) = found
        assert Prompt.model_validate_json(prompt.to_json()) == prompt


@pytest.mark.parametrize(
    ("column", "given", "right", "wrong"),
    [
        ("answer", "Lima", "It is Lima. It lies on the coast.", "Blorp."),
        ("Correct Answer", 72, "First 48, then 24. So 72.", "72 less 2 is\n70."),
        ("answer", "48 + 24 = <<48+24=72>>72\n#### 72", "72", "48"),
        ("ground_truth", ["Lima", "Ciudad de los Reyes"], "Lima", "Cusco"),
        ("answer", "Lima.", "The capital is Lima", "Cusco."),
        ("answerKey", "A", "The answer is A because it is a bird.", "A guess: it is a blorp."),
        ("answer", "A", "(a) The bird", "The answer is B, as a rule."),
        ("gt_answer", "I", "The answer is I.", "I think that I'd say B."),
    ],
)
def test_a_column_of_right_answers_is_a_check(tmp_path, column, given, right, wrong):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"prompt": "Well?", column: given}))
    ((_, prompt, _),) = read_prompts(path)
    assert [failed_check(prompt, Reply(text)) is None for text in (right, wrong)] == [True, False]


def test_an_answer_that_is_too_long_to_look_for_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("prompt,answer\nWell?," + "A long story. " * 9)
    with pytest.raises(InputError, match="line 2: 'answer' is too long"):
        read_prompts(path)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "Peru?", "answer": "Sorry sorry", "ground_truth": "Lima"}, [["Lima"]]),
        ({"question": "Peru?", "answer": "Sorry. " * 20, "finish_reason": "length"}, None),
        ({"question": "Peru?", "answer": "Sorry", "model": "old"}, None),
        ({"question": "Peru?", "answer": "Lima", "model": "old", "response": "Sorry"}, [["Lima"]]),
        ({"request": {"prompt": "Peru?", "answer": "Lima"}}, [["Lima"]]),
        ({"input": "Peru?", "target": "Lima"}, [["Lima"]]),
        ({"prompt": "Translate this.", "target": "French"}, None),
        ({"turns": ["Peru?"], "reference": ["A long story. " * 9]}, None),
    ],
)
def test_only_a_right_answer_becomes_a_check(read, row, expected):
    ((_, prompt),) = read("p.jsonl", jsonl(row))
    assert prompt.model_dump(mode="json", exclude_defaults=True).get("expected") == expected


def test_a_list_as_the_answer_is_ambiguous(read):
    with pytest.raises(InputError, match="'answer' is a list"):
        read("p.jsonl", jsonl({"prompt": "Sort 3, 1, 2.", "answer": "[1, 2, 3]"}))


def test_expected_json_and_ids_are_read_from_a_table_and_from_json(tmp_path):
    (table := tmp_path / "p.csv").write_text('Case ID;Prompt;Expected JSON\n7;Hi;"{""a"": null}"\n')
    (lines := tmp_path / "p.jsonl").write_text(
        '\n{"id": 7, "prompt": "Hi", "expected_json": {"a": null}}'
    )
    row = (2, Prompt(prompt="Hi", expected_json={"a": None}), "7")
    assert read_prompts(table) == read_prompts(lines) == [row]
    assert Prompt.model_validate_json(row[1].to_json()) == row[1]
    lines.write_text('{"prompt": "Hi", "answer": {"a": 1}}')
    with pytest.raises(InputError, match="Name it 'expected_json'"):
        read_prompts(lines)
