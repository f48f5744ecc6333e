"""Failed requests, secrets and the clients' own quirks, against a stand-in server."""

import json
import socket

import pytest
from lm_eval.api.model import CachingLM
from lm_eval.api.registry import get_model
from scripted_model import run_task
from stand_in_server import completion, serving

from ihtox_eval.errors import InputError

LOOP = "and so on " * 30
FAULTS = {
    "an error under HTTP 200": {"error": {"message": "overloaded"}},
    "null content": completion(None),
    "no choices": {"choices": []},
    "a content filter": completion("", "content_filter"),
    "not JSON": b"<html>Bad gateway</html>",
    "HTTP 500": (500, {"error": "crashed"}),
}
PATHS = {"local-chat-completions": "chat/completions", "local-completions": "completions"}


@pytest.fixture
def suite(ihtox, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)

    def run(server, *options, backend="local-chat-completions", arguments="", query=""):
        given = f"base_url={server.url}/{PATHS[backend]}{query},tokenizer={checkpoint()}"
        usual = ["--preset", "quick", "--tasks", "loops_open", "--backend", backend, "--json"]
        usual += ["--model-args", f"{given},max_retries=1,max_length=9999,{arguments}"]
        return ihtox("suite", "served", "-o", tmp_path / "out", *usual, *options)

    return run


def figures(output, row=0):
    results = json.loads(output)["leaderboard"]["rows"][row]["results"]
    return {result["metric"]: (result["value"], result["documents"]) for result in results}


def chat_run(server, client="local-chat-completions", task="loops_open", cache=None, **arguments):
    given = {"base_url": f"{server.url}/chat/completions", "model": "m", "max_retries": 1}
    lm = get_model(client)(**given | arguments)
    lm = CachingLM(lm, str(cache)) if cache else lm
    return run_task(lm, task, given | arguments, limit=4, apply_chat_template=True)


@pytest.mark.parametrize("backend", PATHS)
def test_the_suite_counts_failures_apart_and_retries_only_them(suite, ihtox, tmp_path, backend):
    faults = list(FAULTS.values())
    with serving(lambda n, _: faults[n] if n < 6 else completion(LOOP, "length")) as server:
        status, output, errors = suite(server, backend=backend)
        assert (status, "6 of 8 requests failed" in errors) == (1, True)
        assert figures(output)["loop_rate"] == (1, 2)
        assert "6 of 8 requests failed" in (tmp_path / "out/leaderboard.md").read_text()
        status, _, errors = ihtox("gate", *[tmp_path / "out/baseline"] * 2)
        assert (status, "6 of its requests failed" in errors) == (2, True)

        server.respond = lambda n, _: completion("" if n == 8 else "Done.")
        status, output, _ = suite(server, backend=backend)
        assert (status, server.bodies[8:]) == (0, server.bodies[:6])
        found = figures(output)
        assert found["loop_rate"] == found["stuck_rate"] == (2 / 8, 8)
        assert found["empty_rate"] == (1 / 8, 8)
        assert "1 of 8 answers are empty" in (tmp_path / "out/leaderboard.md").read_text()
        assert (suite(server, backend=backend)[0], len(server.bodies)) == (0, 14)


def test_a_server_that_only_fails_gives_no_figure(suite, tmp_path):
    with serving(lambda *_: completion(None)) as server:
        status, output, errors = suite(server)
    assert (status, json.loads(output)["leaderboard"]) == (1, None)
    assert "8 of 8 requests failed" in errors


def test_requests_stop_once_the_server_is_clearly_gone():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1/chat/completions"
        lm = get_model("local-chat-completions")(base_url=url, max_retries=1)
        with pytest.raises(InputError, match=r"24 of 24 requests failed \(not sent"):
            run_task(lm, "loops_open", limit=24, apply_chat_template=True)


def test_a_passing_fault_is_retried_at_once():
    with serving(lambda n, _: (503, {}) if n == 1 else completion(LOOP)) as server:
        results = chat_run(server, max_retries=2)["results"]["loops_open"]
    assert ("failed,none" in results, len(server.bodies)) == (False, 5)


@pytest.mark.parametrize("concurrent", [1, 3])
def test_plain_lm_eval_counts_failures_apart_and_caches_none(tmp_path, concurrent):
    options = {"cache": tmp_path / "cache.db", "num_concurrent": concurrent}
    first = []

    def respond(_, body):
        first.append(body)
        return completion(None) if body is first[0] else completion(LOOP)

    with serving(respond) as server:
        run = chat_run(server, **options)
        results = run["results"]["loops_open"]
        assert (results["failed,none"], results["loop_rate,none"]) == (0.25, 1)
        endings = sorted(row["ending"] for row in run["samples"]["loops_open"])
        assert endings == ["error", "stop", "stop", "stop"]
        assert "failed,none" not in chat_run(server, **options)["results"]["loops_open"]
        assert server.bodies[4:] == first[:1]


def test_a_loop_in_reasoning_that_never_ends_is_a_loop_and_no_failure():
    with serving(lambda *_: completion(None, "length", reasoning_content=LOOP)) as server:
        results = chat_run(server)["results"]["loops_open"]
    assert [results[f"{name}_rate,none"] for name in ("loop", "stuck", "empty")] == [1, 1, 1]


def test_a_remedy_runs_where_it_can_and_the_report_says_why_not(suite, tmp_path):
    with serving(lambda *_: completion(LOOP, "length")) as server:
        status, output, _ = suite(server, "--variants", "baseline,log,cut")
    board = json.loads(output)["leaderboard"]
    assert (status, [row["variant"] for row in board["rows"]]) == (0, ["cut", "baseline"])
    assert (figures(output, 0)["loop_rate"], board["rows"][0]["results"][0]["change"]) == (
        (0, 8),
        -1,
    )
    assert "log: n/a on this backend, since it cannot scale attention heads" in board["notes"][0]


def test_a_chat_api_gets_no_prefill_and_no_task_that_scores(suite):
    with serving(lambda *_: completion("No.")) as server:
        status, _, errors = suite(server, "--tasks", "repetition_32,copy_fidelity,generated_text")
        assert (status, "generated_text, since it cannot give log-lik" in errors) == (1, True)
        assert [body["messages"][-1]["role"] for body in server.bodies] == ["user"] * 12
        assert not any("stop" in body for body in server.bodies)  # an empty list is refused
        with pytest.raises(InputError, match="can't continue a prefilled"):
            chat_run(server, task="copy_fidelity")


def test_no_file_and_no_message_holds_a_secret(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("IHTOX_API_KEY", "made-up-secret-0")
    names = ["token", "access_token", "API_KEY", "x-api-key", "client_secret", "headers", "auth"]
    arguments = ",".join(f"{name}=made-up-secret-{name}" for name in names)
    echo = (401, {"error": "bad keys made-up-secret-0 and made-up-secret-1"})
    with serving(lambda n, _: echo if n % 2 else completion(LOOP)) as server:
        _, output, errors = suite(server, arguments=arguments, query="?key=made-up-secret-1")
        assert server.headers[0]["Authorization"] == "Bearer made-up-secret-0"
        plain = chat_run(server, header={"X-Token": "made-up-secret-2"})["configs"]
    assert "4 of 8 requests failed (HTTP 401" in errors
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} >= {".json", ".jsonl", ".html", ".md", ".csv"}
    texts = [output, errors, str(plain), *(file.read_text() for file in files)]
    assert [text for text in texts if "made-up-secret" in text] == []


def test_a_5_in_a_models_name_does_not_make_it_sample(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    with serving(lambda *_: completion("Fine.")) as server:
        chat_run(server, "openai-chat-completions", model="qwen2.5")
    assert [body["temperature"] for body in server.bodies] == [0] * 4


def test_anthropics_api_gets_no_null_stop_and_its_blocks_are_one_reply(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    blocks = [{"type": "thinking", "thinking": LOOP}, {"type": "text", "text": "Fine."}]
    message = {"type": "message", "role": "assistant", "content": blocks, "stop_reason": "end_turn"}
    with serving(lambda *_: message) as server:
        rows = chat_run(server, "anthropic-chat")["samples"]["loops_open"]
    assert ["stop_sequences" in body for body in server.bodies] == [False] * 4
    assert [(r["resps"], r["ending"], r["loop_rate"]) for r in rows] == [
        ([["Fine."]], "stop", 1)
    ] * 4


def test_the_backend_that_sends_no_budget_is_refused():
    with serving(lambda *_: completion("Fine.")) as server:
        with pytest.raises(InputError, match="sends no token budget"):
            run_task(get_model("gguf")(base_url=server.url), "loops_open", limit=1)
        assert server.bodies == []
