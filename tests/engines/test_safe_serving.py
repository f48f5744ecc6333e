"""Keys, loops that a server ends, changed models, and servers that are busy or unusual."""

import itertools
import json
import signal
import subprocess
import sys
import threading

import pytest
from lm_eval.models.openai_completions import LocalChatCompletion
from stand_in_server import completion, serving
from streaming_server import said, streaming

from ihtox_eval import Variant
from ihtox_eval.engines.model_signature import is_recognized, sign
from ihtox_eval.engines.request import Request
from ihtox_eval.harness.engines import engine_for
from ihtox_eval.io.retrying import PatientRetry
from ihtox_eval.io.server import key_header
from ihtox_eval.model_wrappers.served import ServedLM
from ihtox_eval.suite.tuning.search import next_trial
from ihtox_eval.text.replies import Ending

LOOP_ERROR = 500, {"error": "prediction aborted, token repeat limit reached"}
MODELS = {"/v1/models": {"data": [{"id": "tiny"}]}}
HI = [{"role": "user", "content": "Hi"}]


def ask(lm):
    arguments = lm.apply_chat_template(HI), {"until": [], "max_gen_toks": 50}
    return engine_for(lm).generate([Request(*arguments)])[0]


@pytest.fixture
def suite(ihtox, tmp_path, monkeypatch):
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)

    def run(server, *more, rows=({"prompt": "One"}, {"prompt": "Two"})):
        (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        given = ["--prompts", tmp_path / "mine.jsonl", "--base-url", server.url, *more]
        status, *said = ihtox(
            "suite", "tiny", "-o", tmp_path / "out", "--variants", "baseline", *given
        )
        return status, " ".join("".join(said).split())

    return run


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("http://api.openai.com/v1", "own"),
        ("https://api.openai.com.example.org/v1", "own"),
        ("https://api.openai.com@example.org/v1", "own"),
        ("https://example.org\\@api.openai.com/v1", "own"),
        ("http://localhost:8000/v1", "own"),
    ],
)
def test_openais_key_is_for_openais_host_alone(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("IHTOX_API_KEY", "own")
    assert key_header(url) == {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "load", [ServedLM, lambda url: LocalChatCompletion(f"{url}/chat/completions", model="tiny")]
)
def test_another_server_never_sees_it_and_a_401_names_the_variable(monkeypatch, load):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    monkeypatch.delenv("IHTOX_API_KEY", raising=False)
    with serving(lambda *_: (401, {"error": "no key"}), MODELS) as server:
        assert "IHTOX_API_KEY" in ask(load(server.url)).error
    assert server.headers and "sk-for" not in "".join(map(str, server.headers))


@pytest.mark.parametrize(
    "answer",
    [
        completion("Well?!?!?!?!", "repetition"),
        completion("So" + " no" * 31, None),
        LOOP_ERROR,
        {
            "error": {
                "message": "litellm.InternalServerError: The model is repeating the same chunk"
            }
        },
    ],
    ids=["vLLM", "older Ollama", "Ollama", "LiteLLM"],
)
def test_a_loop_that_the_server_ends_is_stuck(suite, ihtox, tmp_path, answer):
    def respond(_, body):
        return answer if body["messages"][0]["content"] == "One" else completion("Fine.")

    with serving(respond, MODELS) as server:
        status, said = suite(server, "--model-args", "max_retries=1")
    assert status == 0 and "gets stuck in 50% of 2 replies" in said and "cut off)" not in said
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps(answer[1] if isinstance(answer, tuple) else answer))
    for path in (log, *tmp_path.glob("out/baseline/*/samples*")):
        found = json.loads(ihtox("scan", path, "--json")[1])
        assert (found["stuck"], found["failed"], found["cut_off"]) == (1, 0, 0)


def test_a_suite_does_not_resume_on_a_model_that_answers_otherwise(suite):
    with serving(lambda *_: completion("The old model."), MODELS) as server:
        assert suite(server)[0] == suite(server)[0] == 0
        answers = itertools.cycle([completion("Noise."), server.recognize()])
        server.recognize = lambda: next(answers)
        assert suite(server)[0] == 0
        server.recognize = lambda: completion("A new model.")
        status, said = suite(server)
        assert status == 2 and "answered our test prompts otherwise" in said
        assert suite(server, "--model-args", "probe=false")[0] == 0


def test_a_loop_error_is_not_asked_again_until_it_goes_away():
    with serving(None, MODELS) as server:
        server.respond = lambda *_: completion("Fine.") if len(server.bodies) > 1 else LOOP_ERROR
        assert ask(ServedLM(server.url)).ending is Ending.REPETITION
        assert len(server.bodies) == 1


def test_the_retry_acts_on_a_loop_error():
    with streaming(lambda body: said("Fine.") if body["temperature"] else LOOP_ERROR) as server:
        reply = ask(ServedLM(server.url, retries=1, probe=False))
    assert reply.text == "Fine." and len(reply.repairs) == 1


@pytest.mark.parametrize("short", [completion("", "length"), (400, {"error": "too few tokens"})])
def test_a_model_whose_reasoning_is_hidden_is_told_by_a_longer_answer(short):
    with serving(None, MODELS) as server:
        engine = ServedLM(server.url, probe=False).engine

        def runs(text):
            server.recognize = itertools.cycle([short, completion(text)]).__next__
            return engine.start_of_answer

        signature = sign(runs("Old."))
        assert is_recognized(runs("Old."), signature)
        assert not is_recognized(runs("New."), signature)
        server.recognize = lambda: completion("", "length")
        assert not is_recognized(engine.start_of_answer, sign(engine.start_of_answer))


def test_a_column_of_answers_is_the_check_and_the_verdict_counts_prompts_without_one(suite):
    rows = [{"question": "Capital of Peru?", "answer": "Lima"}, {"question": "A poem?"}]
    with serving(lambda *_: completion("Blorp."), MODELS) as server:
        said = suite(server, rows=rows)[1]
    assert "50% are usable (50% fail a check). 1 of the 2 prompts have no check" in said


def test_llama_cpp_as_a_router_is_asked_about_the_model():
    empty = {"default_generation_settings": {"params": None, "n_ctx": 0}, "model_path": "none"}
    own = {"default_generation_settings": {"params": {"top_k": 40}, "n_ctx": 99}, "model_path": "a"}
    with serving(None, MODELS | {"/props": empty, "/props?model=tiny": own}) as server:
        runs = ServedLM(server.url).engine.runs
    assert (runs["file"], runs["context"], runs["defaults"]) == ("a", 99, {"top_k": 40})


def test_tuning_stays_within_a_servers_range_of_penalties():
    with serving(None, MODELS) as server:
        engine, tried = ServedLM(server.url, probe=False).engine, {}
    while trial := next_trial("presence_penalty", tried, lambda v: not engine.why_not_run(v)):
        tried[trial] = (0, -trial.presence_penalty)
    assert max(variant.presence_penalty for variant in tried) == 2
    assert "above 2" in engine.why_not_run(Variant(presence_penalty=3))


@pytest.mark.parametrize(("header", "seconds"), [("0.25", 0.25), ("7", 7), ("nan", 0), ("soon", 0)])
def test_any_retry_after_is_understood(header, seconds):
    assert PatientRetry.of(2).parse_retry_after(header) == seconds


def test_a_rate_limit_is_waited_out_and_named(capsys):
    busy = 429, {}, ("Retry-After", "0.01")
    with serving(lambda n, _: busy if n < 3 else completion("Fine."), MODELS) as server:
        assert ask(ServedLM(server.url)).text == "Fine."
    assert capsys.readouterr().err.count("HTTP 429") == 1


def test_ctrl_c_does_not_wait_for_requests_in_flight():
    code = (
        "import sys; from lm_eval.api.instance import Instance\n"
        "from ihtox_eval.model_wrappers.served import ServedLM\n"
        "ServedLM(sys.argv[1]).generate_until([Instance('generate_until', {}, ('Hi', {}), 0)])"
    )
    asked, over = threading.Event(), threading.Event()
    with serving(lambda *_: (asked.set(), over.wait(120), completion(""))[2], MODELS) as server:
        # A test runner in the background may have been started with the signal ignored.
        code = f"import signal; signal.signal(2, signal.default_int_handler)\n{code}"
        with subprocess.Popen(
            [sys.executable, "-c", code, server.url], stderr=subprocess.DEVNULL
        ) as run:
            try:
                assert asked.wait(100)
                run.send_signal(signal.SIGINT)
                assert run.wait(30) != 0
            finally:
                over.set()
