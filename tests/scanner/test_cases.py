"""Model-written inputs, most of them modelled on public bug reports."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cases")
LOGS = {
    "null_content.jsonl": (1, 1, 3, 0, {"prose": 1}),
    "error_with_empty.jsonl": (1, 1, 0, 3, {"prose": 1}),
    "litellm.jsonl": (1, 3, 0, 1, {"prose": 1}),
    "otel_spans.jsonl": (1, 3, 0, 0, {"prose": 1}),
    "open_webui.json": (1, 3, 0, 0, {"prose": 1}),
    "content_blocks.jsonl": (1, 2, 0, 0, {"prose": 1}),
    "chat_turns.csv": (2, 2, 0, 0, {"prose": 2}),
    "ollama_stream.jsonl": (1, 1, 0, 0, {"prose": 1}),
    "sse.txt": (0, 1, 0, 0, {}),
    "ollama_generate.jsonl": (1, 1, 0, 0, {"reasoning": 1}),
    "anthropic_tool.jsonl": (1, 1, 0, 0, {"tool_arguments": 1}),
    "gemini.jsonl": (1, 1, 0, 0, {"json": 1}),
    "qmarks.jsonl": (1, 1, 0, 0, {"prose": 1}),
    "turns_same.jsonl": (1, 30, 0, 0, {"conversation": 1}),
    "turns_legit.jsonl": (0, 24, 0, 0, {}),
    "nine_same_calls.jsonl": (1, 1, 0, 0, {"tool_arguments": 1}),
    "results_with_times.jsonl": (1, 25, 0, 0, {"conversation": 1}),
    "calls_as_text.json": (1, 9, 0, 0, {"conversation": 1}),
}
TEXTS = {"timestamps": 1, "numbered": 1, "shared_prefix": 0, "blank_form": 0, "board": 0}


@pytest.mark.parametrize("name", LOGS)
def test_a_log(report, name):
    assert report(CASES / "logs" / name, "stuck total missing failed stuck_inside") == LOGS[name]


@pytest.mark.parametrize("name", TEXTS)
def test_a_text(report, name):
    path = CASES / "texts" / f"{name}.txt"
    assert report(path, "stuck total", "--format", "text") == (TEXTS[name], 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("quote.tsv", "line 2: a quotation mark"),
        ("two_fields.jsonl", "two_fields.jsonl: 'Output' and 'answer' could both be the output"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--skip-broken"]])
def test_an_ambiguous_log_is_refused(ihtox, name, cause, options):
    status, out, err = ihtox("scan", CASES / "logs" / name, *options)
    assert (status, out) == (2, "")
    assert cause in err


def test_a_cycle_that_the_user_had_to_break(report):
    fields = "stuck conversations stuck_conversations repeating_conversations"
    assert report(CASES / "logs/cycle_then_user.jsonl", fields) == (0, 1, 0, 1)


def test_the_field_settles_it(report):
    assert report(CASES / "logs/two_fields.jsonl", "stuck total", "--field", "answer") == (1, 2)


@pytest.mark.parametrize(
    "around",
    [
        lambda asked: {"prompt": asked},
        lambda asked: {"messages": [{"role": "user", "content": asked}]},
        lambda asked: {"request": {"messages": [{"role": "user", "content": asked}]}},
    ],
    ids=["prompt", "messages", "request"],
)
def test_a_finished_reply_is_weighed_against_the_request_in_the_log(save, report, around):
    reply = {"response": "word " * 512, "finish_reason": "stop"}
    for asked, stuck in [('Repeat "word" 512 times.', 0), ("Say a word.", 1)]:
        assert report(save(json.dumps(around(asked) | reply)), "total stuck") == (1, stuck)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("word_soup", "garbage", "the quantization"), ("both_sides", "past_end_token", "end token")],
)
def test_a_derailed_output_gets_its_cause(ihtox, report, save, tmp_path, name, kind, cause):
    path, page = CASES / "logs" / f"{name}.jsonl", tmp_path / "page.html"
    assert report(path, "derailed derailed_kinds cut_off") == (1, {kind: 1}, 0)
    for text in (ihtox("scan", path, "--html", page)[1], page.read_text("utf-8")):
        assert cause in text
        assert "line 1" in text
        assert "raising" not in text
    baseline = save('{"response": "Fine."}\n' * 20, "before.jsonl")
    status, out, _ = ihtox("scan", save(path.read_text() * 20), "--baseline", baseline)
    assert status == 1
    assert "derailed outputs." in out
