"""Logs on which an alarm must not stay silent."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

LOGS = Path(__file__).parent / "cases/logs"
LOOP = "I am sorry about that. " * 20


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("end_marks", 1, "The stuck rate, 4 of 4"),
        ("server_cut", 1, "The stuck rate, 1 of 1"),
        ("reference_answer", 2, "Choose one with --field"),
        ("nearly_all_failed", 1, "99 of 100 records hold no output"),
    ],
)
def test_the_alarm_goes_off(ihtox, name, status, words):
    found, _, error = ihtox("scan", LOGS / f"{name}.jsonl", "--fail-stuck-above", 0.05)
    assert found == status and words in error


MARKS = ["<|im_end|>", "<｜end▁of▁sentence｜>\n", "[... 900 more chars]", " [end of text]"]


@pytest.mark.parametrize("mark", [*MARKS, "<|endoftext|>" * 5])
def test_other_end_marks(save, report, mark):
    assert report(save(json.dumps({"response": LOOP + mark})), "total stuck") == (1, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.jsonl", json.dumps({"text": "Capital of Peru?", "llama_said": LOOP})),
        ("log.csv", f"question,answer,result\nPeru?,Lima,{LOOP}\n"),
        ("log.csv", f"question,answer,llama_said\nPeru?,Lima,{LOOP}\n"),
        ("log.jsonl", json.dumps({"question": "Peru?", "answer": "Lima", "out": {"t": LOOP}})),
    ],
    ids=range(4),
)
def test_a_loop_in_a_field_that_is_not_scanned_asks_for_the_field(ihtox, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    status, _, error = ihtox("scan", tmp_path / name)
    assert status == 2 and "--field" in error


def test_a_number_beside_an_answer_is_no_rival(save, report):
    row = {"question": "Well?", "answer": LOOP, "attempt": 1, "result": True}
    assert report(save(json.dumps(row)), "total stuck") == (1, 1)


def test_a_table_of_blank_outputs_sets_it_off(ihtox, tmp_path):
    (path := tmp_path / "log.csv").write_text("id,response\n" + "1,\n" * 99 + "2,Fine.\n")
    status, _, error = ihtox("scan", path, "--fail-stuck-above", 0.01)
    assert status == 1 and "99 of 100 records hold no output" in error


def test_a_stream_that_the_server_ended_in_a_run_of_blank_lines_is_stuck(save, report):
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in ["So", *"\n" * 31]]
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    assert report(save(events), "total stuck") == (1, 1)


def test_a_rare_failure_does_not_set_it_off(ihtox, save):
    log = save('{"response": "Fine."}\n' * 99 + '{"error": "timed out"}\n')
    assert ihtox("scan", log, "--fail-stuck-above", 0)[0] == 0


def test_a_large_rise_on_few_outputs_is_not_green(ihtox, tmp_path):
    for name, stuck in (("old", 0), ("new", 3)):
        texts = [LOOP] * stuck + ["Fine."] * (10 - stuck)
        (tmp_path / name).write_text("".join(json.dumps({"response": t}) + "\n" for t in texts))
    assert ihtox("scan", tmp_path / "new", "--baseline", tmp_path / "old")[0] == 3


def test_the_tool_calls_in_our_own_samples_are_scanned(save, report):
    call = {"name": "save", "arguments": '{"text": "' + LOOP, "result": None}
    row = {"doc_id": 0, "resps": [[""]], "tool_calls": [call], "ending": "length"}
    assert report(save(json.dumps(row)), "total stuck") == (1, 1)


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        (
            "out.txt",
            '2026-01-05 10:00:00,123 A reply was stuck: {"outcome": "ended"}',
            "no replies",
        ),
        ("server.log", "INFO request 17 took 3 s", "--format text"),
    ],
)
def test_a_programs_log_is_not_taken_for_one_healthy_reply(ihtox, tmp_path, name, line, words):
    (tmp_path / name).write_text(f"{line}\n" * 2)
    status, _, error = ihtox("scan", tmp_path / name)
    assert status == 2 and words in error


def test_the_page_is_written_though_the_output_is_closed(tmp_path):
    command = [Path(sys.executable).with_name("ihtox"), "scan", LOGS / "end_marks.jsonl"]
    command += ["--html", tmp_path / "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={"PYTHONUNBUFFERED": "1"}) as run:
        run.stdout.close()
    assert "Stuck replies: 4 of 4" in (tmp_path / "page.html").read_text()
