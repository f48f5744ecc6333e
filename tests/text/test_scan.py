import csv
import gzip
import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ihtox_eval.estimates.shares import wilson_interval
from ihtox_eval.logs import records

LOOP = 'She said, "go on";\n' * 20
NEAR = "Okay. okay, OKAY! Okay... " * 15
TEXTS = ["A short answer, café.", LOOP, "", NEAR]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(delimiter, above=""):
    text = io.StringIO()
    rows = [["id", "prompt", "Response"], *([n, LOOP, t] for n, t in enumerate(TEXTS))]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return above + text.getvalue()


def chat(**message):
    return {"choices": [{"message": {"role": "assistant", **message}}]}


def turn(role, content):
    return {"role": role, "content": content}


def sample(doc_id, text, name="none", task="a"):
    return {
        "doc_id": doc_id,
        "doc_hash": f"{task}{doc_id}",
        "arguments": {"gen_args_0": {"arg_0": LOOP, "arg_1": {"until": []}}},
        "resps": [[text]],
        "filtered_resps": ["A"],
        "filter": name,
    }


LOGS = {
    "field": jsonl({"prompt": LOOP, "text": LOOP, "response": t} for t in TEXTS),
    "samples": jsonl(sample(n, t, name) for name in "xy" for n, t in enumerate(TEXTS)),
    "two tasks": jsonl(sample(0, t, f"filter {n}", task=n) for n, t in enumerate(TEXTS)),
    "chat": jsonl(chat(content=t) for t in TEXTS),
    "reasoning": jsonl(chat(content=None, reasoning_content=t) for t in TEXTS),
    "tool calls": jsonl(chat(tool_calls=[{"function": {"arguments": t}}]) for t in TEXTS),
    "function call": jsonl(chat(content=None, function_call={"arguments": t}) for t in TEXTS),
    "message": jsonl({"message": {"content": t}, "answer": "42"} for t in TEXTS),
    "user's message": jsonl({"message": turn("user", "Hi"), "response": t} for t in TEXTS),
    "bare prompt": jsonl({"message": {"content": "Hi"}, "response": t} for t in TEXTS),
    "transcript": jsonl({"message": turn(r, t)} for t in TEXTS for r in ("user", "assistant")),
    "gold answer": jsonl({"messages": [turn("assistant", t)], "answer": "42"} for t in TEXTS),
    "examples": jsonl({"messages": [turn("assistant", "42")], "response": t} for t in TEXTS),
    "question": jsonl({"messages": [turn("user", "Hi")], "answer": t} for t in TEXTS),
    "completions": jsonl([{"choices": [{"text": t} for t in TEXTS]}]),
    "batch": jsonl({"response": {"body": chat(content=t)}, "error": None} for t in TEXTS),
    "responses": jsonl(
        {"object": "response", "output": [{"content": [{"type": "output_text", "text": t}]}]}
        for t in TEXTS
    ),
    "conversations": jsonl(
        {"messages": [{"role": "user", "content": LOOP}, {"role": "assistant", "content": t}]}
        for t in TEXTS
    ),
    "array": json.dumps([{"output": t} for t in TEXTS], indent=1),
    "strings": json.dumps(TEXTS),
    "commas": table(","),
    "semicolons": table(";", above="Model answers;;\r\n;;\r\n\r\n"),
    "tabs": table("\t"),
    "bars": table("|"),
}


@pytest.fixture
def run(ihtox, tmp_path):
    def run_(content, *arguments, name="log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ihtox("scan", tmp_path / name, *arguments)

    return run_


def counts(result):
    status, out, err = result
    assert status == 0, err
    report = json.loads(out)
    return report["total"], report["looping"], report["near_repeats"]


@pytest.mark.parametrize("shape", LOGS)
def test_every_shape_of_log_gives_the_same_counts(run, shape):
    assert counts(run(LOGS[shape], "--json")) == (4, 1, 1)


@pytest.mark.parametrize("shape", ["chat", "semicolons", "bars"])
def test_gzipped_utf16_on_standard_input(ihtox, monkeypatch, shape):
    data = gzip.compress(LOGS[shape].encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert counts(ihtox("scan", "-", "--json")) == (4, 1, 1)


def test_the_report(run):
    report = json.loads(run("\n" + LOGS["field"], "--json")[1])
    assert (report["loop_rate"], report["near_repeat_rate"]) == (0.25, 0.25)
    assert (report["fields"], report["empty"]) == (["response"], 1)
    assert [(case["line"], case["analysis"]["kind"]) for case in report["worst"]] == [
        (5, "near"),
        (3, "exact"),
    ]
    assert len(json.loads(run(LOGS["field"], "--json", "--worst", 1)[1])["worst"]) == 1


def test_a_field_is_a_column_or_a_path(run):
    assert counts(run(LOGS["commas"], "--json", "--field", "prompt")) == (4, 4, 0)
    nested = jsonl({"a": {"b": ["first", t]}} for t in TEXTS)
    assert counts(run(nested, "--json", "--field", "a.b.1")) == (4, 1, 1)


@pytest.mark.parametrize("index", ["id", ""])
def test_a_row_of_data_is_not_taken_for_the_header(run, index):
    log = f"{index},type,said\n" + "".join(f"{n},text,{'again ' * 40}\n" for n in range(3))
    status, _, err = run(log, "--fail-above", 0.02, name="log.csv")
    assert status == 2
    assert "line 1 and line 2 could both be the header" in err
    assert counts(run(log, "--json", "--field", "said", name="log.csv")) == (3, 3, 0)


def test_plain_text_is_one_output_or_one_a_line(run):
    text = "Answer\nwords, text, more\n\n" + '{"title": "a' + " fine" * 50
    assert counts(run(text, "--json")) == (1, 1, 0)
    assert counts(run(text, "--json", "--format", "lines")) == (3, 1, 0)


def test_failed_requests_are_reported_and_are_not_outputs(run):
    failed = [
        {"response": None, "error": {"code": "expired"}},
        {"response": {"status_code": 429, "body": {"error": {"message": "slow down"}}}},
    ]
    report = json.loads(run(jsonl(failed) + LOGS["batch"], "--json")[1])
    assert (report["total"], report["without_output"]) == (4, 2)


@pytest.mark.parametrize(("rate", "status"), [(0.24, 1), (0.25, 0), (5, 2), ("nan", 2)])
def test_fail_above(run, rate, status):
    assert run(LOGS["chat"], "--fail-above", rate)[0] == status


UNANSWERED = {"messages": [turn("assistant", "Hi"), turn("user", "Go on")], "answer": LOOP}
PERPLEXITY = {"arguments": {"gen_args_0": {"arg_0": "text"}}, "resps": [["-12.5"]]}


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (LOGS["chat"] + '\n{"choices": [', [], "line 6: not valid JSON"),
        ("Export of answers\n" + LOGS["chat"], [], "line 1: not valid JSON"),
        (LOGS["chat"] + "[" * 100_000, [], "line 5: JSON that is nested too deeply"),
        (LOGS["chat"] + '{"choices": [{"message": 3}]}', [], "line 5: an unknown layout"),
        (LOGS["array"][:-1], [], "ends inside an array"),
        (jsonl([UNANSWERED]), [], "'messages' and 'answer' could both be the output"),
        (jsonl([PERPLEXITY]), [], "generates none"),
        (jsonl([{"prompt": "a", "said": "b"}]), [], "(fields: 'prompt', 'said')"),
        (jsonl([{"output": "a", "response": "b"}]), [], "Choose one with --field"),
        (jsonl([{"id": 1, "text": "a"}]), ["--field", "id"], "'id' does not hold text"),
        (jsonl([{"text": "a"}]), ["--field", "txt"], "no field 'txt'"),
        ('id,output\n1,"two\nlines"\n2,a,b\n', [], "line 4: 3 cells where the header has 2"),
        ('id,output\n1,fine\n2,"never closed\n3,x\n', [], "line 3: broken quoting"),
        ("id,said\n1,x\n", [], "Name the column"),
        ("a,a\n1,2\n", ["--field", "a"], "2 columns named"),
        ("", [], "holds no outputs"),
        ("id,output\n", [], "holds no outputs"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_bad_input_exits_2_and_names_the_cause(run, content, arguments, cause):
    name = "log.csv" if content.startswith("id,") else "log"
    status, out, err = run(content, *arguments, name=name)
    assert (status, out) == (2, "")
    assert cause in err


def test_skipped_lines_are_each_reported(run):
    status, out, err = run("title\n" + LOGS["chat"] + "{", "--json", "--skip-broken")
    assert (status, json.loads(out)["total"], json.loads(out)["broken"]) == (0, 4, 2)
    assert "line 1:" in err
    assert "line 6:" in err


@pytest.mark.parametrize(
    "content",
    [jsonl([{"text": "x" * 200}]), 'id,text\n1,"' + "line\n" * 40 + '"\n', "line\n" * 40],
    ids=["json", "csv", "text"],
)
def test_a_record_over_the_limit_is_refused(run, monkeypatch, content):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 100)
    status, _, err = run(content)
    assert status == 2
    assert "limit of 100 characters" in err


def test_a_cell_may_be_longer_than_the_csv_modules_limit(run):
    assert counts(run("id,text\n1," + "ab" * 70_000, "--json")) == (1, 1, 0)


def test_model_text_cannot_act_on_the_terminal(run):
    _, out, _ = run(jsonl([{"text": "\x1b[2J[bold]\u202e\ud800 hi" * 30}]))
    assert r"\x1b[2J[bold]\u202e\ud800 hi" in out
    assert "\x1b" not in out


@given(st.integers(0, 500), st.integers(0, 500))
def test_the_interval_is_scipys(count, others):
    total = max(count + others, 1)
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert wilson_interval(count, total) == pytest.approx(tuple(expected), abs=1e-12)
