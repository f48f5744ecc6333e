"""The log's lines and the transcript: what they hold, what they must not, and who reads them."""

import json
import logging
import os
import random
import stat
import time

import pytest
import requests
from streaming_server import COPY, DIE, HEALTHY, LOOP, MENDED, PATIENCE, called, looping, said

from ihtox_eval.logs.prompt_rows import to_prompt
from ihtox_eval.proxy.event_log import _JsonFormatter
from ihtox_eval.proxy.report import removed_characters
from ihtox_eval.text.replies import Reply, ToolCall

both_ways = pytest.mark.parametrize("stream", [False, True])
KEY = "sk-private-key"


def until(condition):
    """A line may be written after the client has its reply."""
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def lines_of(path, count):
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def text_of(response):
    return response["choices"][0]["message"]["content"]


def events(caplog):
    lines = (_JsonFormatter().format(r) for r in caplog.records if r.name.startswith("ihtox"))
    return list(map(json.loads, lines))


def scanned(ihtox, path, *options):
    status, output, errors = ihtox("scan", path, "--json", *options)
    assert status == 0, errors
    return json.loads(output)


@both_ways
def test_a_repair_is_one_line_that_names_the_request_and_what_was_removed(
    start, caplog, tmp_path, stream
):
    caplog.set_level(logging.INFO)
    pair = start(transcript=(path := tmp_path / "kept.jsonl"))
    answer = pair.ask(stream, extra_headers={"X-Request-Id": "mine-7"})
    pair.server.write = lambda _: said(HEALTHY)
    healthy = pair.post(stream=stream)
    first, second = lines_of(path, 2)

    (event,) = events(caplog)
    before = text_of(first["before"])
    assert LOOP.startswith(before) and before.count(COPY) > 10
    assert text_of(first["response"]) == answer.text and answer.text.endswith("Here it is.")
    kept = os.path.commonprefix([before, answer.text])  # noqa: RUF071
    # The two may also end alike, by a full stop.
    assert len(before) - len(kept) - event["removed_characters"] in (0, 1)
    wanted = {"id": "mine-7", "model": "tiny", "kind": "exact loop", "outcome": "repaired"}
    assert wanted.items() <= event.items() and wanted.items() <= first.items()
    assert second["id"] == healthy.headers["x-ihtox-request-id"] != "mine-7"
    assert text_of(second["before"]) == text_of(second["response"]) == HEALTHY


def test_an_observed_loop_and_a_failure_are_logged_too(start, caplog):
    caplog.set_level(logging.INFO)
    pair = start(lambda _: said(LOOP), observe=True)
    pair.post(model='a"\n{b', headers={"X-Request-Id": "no spaces"})
    pair.server.write = lambda _: (500, {"error": {"message": "private"}})
    pair.post()
    until(lambda: len(events(caplog)) == 2)
    stuck, failed = events(caplog)
    assert (stuck["outcome"], stuck["kind"], stuck["model"]) == ("stuck", "exact loop", 'a"\n{b')
    assert stuck["id"].isalnum() and "removed_characters" not in stuck
    assert (failed["outcome"], failed["status"]) == ("failed", 500)
    assert "private" not in caplog.text


def test_a_fault_of_the_proxy_is_logged_without_its_message(start, caplog, monkeypatch):
    pair = start()
    monkeypatch.setattr("ihtox_eval.proxy.handler.RequestHandler.handle", lambda _: {}["private"])
    got = pair.post()
    assert (got.status_code, got.json()["error"]["message"]) == (500, "The proxy failed.")
    assert events(caplog)[0]["exception"] == "KeyError" and "private" not in caplog.text


def test_the_log_is_not_taken_for_healthy_replies(start, caplog, ihtox, tmp_path):
    caplog.set_level(logging.INFO)
    start().ask(False)
    for name in ("guard.log", "guard.jsonl", "guard.txt"):
        (tmp_path / name).write_text(f"{json.dumps(events(caplog)[0])}\n" * 2)
        assert ihtox("scan", tmp_path / name)[0] == 2


def test_what_is_removed_is_the_stretch_that_was_cut_out():
    draw = random.Random(0)
    for _ in range(200):
        head, cut, tail, new = (c * draw.randrange(9) for c in "abcd")
        after = Reply(head + new + tail, reasoning=head)
        assert removed_characters(Reply(head + cut + tail, head + cut), after) == 2 * len(cut)
    call = ToolCall("ls", "{}")
    assert removed_characters(Reply(tool_calls=(call,) * 9), Reply(tool_calls=(call,))) == 8 * 4


@both_ways
def test_scan_reads_both_sides_and_the_suite_replays_the_requests(start, ihtox, tmp_path, stream):
    pair = start(transcript=(path := tmp_path / "kept.jsonl"))
    scripts = [looping, lambda _: said(HEALTHY), lambda _: called('{"q": 1}')]
    scripts += [lambda _: (429, {"error": {"message": "slow"}}), lambda _: [*said("Hi there"), DIE]]
    for number, pair.server.write in enumerate(scripts):
        pair.post(stream=stream, messages=[{"role": "user", "content": f"Case {'abcde'[number]}"}])
    requests.get(f"{pair.url}/v1/models")
    lines = lines_of(path, 5)
    assert lines[2]["response"]["choices"][0]["message"]["tool_calls"][0]["function"] == {
        "name": "search",
        "arguments": '{"q": 1}',
    }
    for options, stuck in [((), 0), (("--field", "before"), 1)]:
        counts = scanned(ihtox, path, *options)
        assert (counts["total"], counts["stuck"], counts["failed"]) == (3, stuck, 2)

    pair.server.write, pair.server.bodies[:] = lambda _: said(HEALTHY), []
    options = "--base-url", pair.server.url, "--prompts", path, "--variants", "baseline"
    status, _, errors = ihtox("suite", "tiny", *options, "-o", tmp_path / "out")
    assert status == 0, errors
    asked = {body["messages"][-1]["content"] for body in pair.server.bodies}
    assert asked >= {f"Case {letter}" for letter in "abcde"}


@both_ways
def test_every_api_is_kept_in_one_form_and_can_be_replayed(start, tmp_path, api, stream):
    pair = start(transcript=(path := tmp_path / "kept.jsonl"))
    answer = pair.through(api, stream, max_tokens=2000)
    pair.server.write = lambda _: said("Hm.", "reasoning_content") + called('{"q": 1}')
    pair.through(api, stream)
    pair.server.write = lambda _: said(HEALTHY)
    pair.through(api, stream, max_tokens=5)
    repaired, calling, cut_off = lines_of(path, 3)

    assert text_of(repaired["response"]) == answer.text
    assert text_of(repaired["before"]).count(COPY) > 10 and repaired["removed_characters"] > 200
    message = calling["response"]["choices"][0]["message"]
    assert message["reasoning_content"] == "Hm."
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"q": 1}
    assert cut_off["response"]["choices"][0]["finish_reason"] == "length"
    assert to_prompt(repaired, set()).model_dump_json().count("A private question") == 1
    assert KEY not in path.read_text()


def test_no_credential_is_kept_and_a_tools_own_fields_are(start, tmp_path):
    pair = start(lambda _: said(f"Your key is {KEY}."), transcript=tmp_path / "kept.jsonl")
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    tools = [
        {"type": "function", "function": {"name": "log_in", "parameters": schema}},
        {"type": "mcp", "authorization": "private-1", "headers": {"X-Own": "private-2"}},
    ]
    image = {"type": "image_url", "image_url": {"url": "https://a:private-3@x/p?sig=private-4"}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": f"ollama {KEY}"}]}]
    pair.create(
        tools=tools,
        messages=messages,
        extra_body={"api_key": "private-5", "metadata": {"note": "private-5"}},
        extra_headers={"Cookie": "a=private-6; b=private-8", "X-Api-Key": "ollama"},
    )
    pair.server.write = lambda _: (401, {"error": {"message": "Wrong key: privateword"}})
    pair.post(headers={"Authorization": "Bearer privateword"})
    requests.post(f"{pair.url}/v1/completions?key=private-7", json={"prompt": "private-7"})
    first, second, third = lines_of(tmp_path / "kept.jsonl", 3)
    assert "private-" not in json.dumps([first, third])
    assert first["request"]["tools"][0] == tools[0]
    assert first["request"]["messages"][0]["content"][1]["text"] == "ollama ***"
    assert second["response"]["error"]["message"].endswith("Wrong key: ***")


def test_the_file_is_private_can_be_rotated_and_fails_no_request(start, tmp_path, caplog):
    (path := tmp_path / "kept.jsonl").write_text('{"ihtox_transcript": 1, "cut": "sh')
    path.chmod(0o666)
    pair = start(transcript=path)
    pair.post()
    until(lambda: path.read_text().count("\n") == 2)
    assert json.loads(path.read_text().splitlines()[1])["outcome"] == "repaired"
    old = path.rename(tmp_path / "kept.1")
    pair.post()
    lines_of(path, 1)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (old, path)} == {0o600}

    path.write_text("my notes\n")
    assert pair.ask(False).text == MENDED
    until(lambda: "transcript failed" in caplog.text)
    assert pair.metrics()["ihtox_transcript_failures_total"] == 1
    assert path.read_text() == "my notes\n"


@pytest.mark.parametrize("name", ["notes.txt", ".", "pipe"])
def test_a_path_that_holds_something_else_is_refused(ihtox, tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    options = "--upstream", "http://127.0.0.1:1/v1", "--port", 0, "--transcript", tmp_path / name
    status, _, errors = ihtox("guard", *options)
    assert status == 2 and "another path" in errors
    assert (tmp_path / "notes.txt").read_text() == "mine"
