"""The guard and the retry on a served model."""

import itertools
import json
import shlex

import pytest
import requests
from streaming_server import (
    DIE,
    HEALTHY,
    LOOP,
    MENDED,
    PATIENCE,
    looping,
    prefill_of,
    proxying,
    said,
    streaming,
)

from ihtox_eval import Variant
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.model_wrappers.served import ServedLM
from ihtox_eval.proxy.options import variant_of
from ihtox_eval.render import deploy_snippet

MESSAGES = [{"role": "user", "content": "Hi"}]


def reply_of(server, **settings):
    lm = ServedLM(server.url, max_retries=1, **settings)
    arguments = lm.apply_chat_template(MESSAGES), {"until": [], "max_gen_toks": 2000}
    return lm.engine.generate([Request(*arguments)])[0]


@pytest.mark.parametrize(("kind", "way"), [("vllm", "continues"), ("llamacpp", "echoes")])
def test_it_measures_what_the_proxy_ships(kind, way):
    with streaming(kind=kind, way=way) as server, proxying(server.url) as url:
        reply = reply_of(server, guard=True)
        assert server.cancelled.wait(PATIENCE)
        asked = {"model": "tiny", "messages": MESSAGES, "max_tokens": 2000, "temperature": 0}
        shipped = requests.post(f"{url}/v1/chat/completions", json=asked).json()
    assert reply.text == shipped["choices"][0]["message"]["content"] == MENDED
    assert reply.tokens == shipped["usage"]["completion_tokens"]
    assert (reply.ending, reply.repairs) == ("stop", ("went back",))
    assert server.bodies[:2] == server.bodies[2:]


def test_stopping_early_cancels_the_request_and_needs_no_continuing():
    with streaming(way="ignores") as server:
        lm = ServedLM(server.url, max_retries=1)
        arguments = lm.apply_chat_template(MESSAGES), {"max_gen_toks": 4000, "stop_stuck": True}
        (reply,) = lm.engine.generate([Request(*arguments)])
        assert server.cancelled.wait(PATIENCE)
    assert (reply.ending, reply.tokens, reply.repairs) == ("length", 4000, ("stopped early",))
    assert LOOP.startswith(reply.text) and len(reply.text) < len(LOOP) / 2
    assert ["stop_stuck" in body for body in server.bodies] == [False]


def test_the_retry_samples_a_new_reply():
    with streaming(lambda body: said("Fine." if body["temperature"] else LOOP)) as server:
        reply = reply_of(server, retries=2)
    assert (reply.text, reply.repairs) == ("Fine.", ("retried",)) and reply.tokens > 20
    assert server.bodies[1]["messages"] == MESSAGES and server.bodies[1]["max_tokens"] == 2000


@pytest.mark.parametrize(
    ("server", "why"), [({"way": "ignores"}, "starts afresh"), ({"refuses": ["stream"]}, "refuses")]
)
def test_a_server_that_cannot_continue_is_named(server, why):
    with streaming(**server) as server, pytest.raises(InputError, match=f"since the server {why}"):
        ServedLM(server.url, guard=True)


@pytest.mark.parametrize(
    ("second", "ending"), [((400, {}), "length"), ((503, {}), "error"), ([DIE], "error")]
)
def test_a_refusal_ends_the_reply_and_a_fault_fails_it(second, ending):
    with streaming(lambda body: second if prefill_of(body) else looping(body)) as server:
        assert reply_of(server, guard=True).ending == ending


@pytest.fixture
def verdict(ihtox, tmp_path, monkeypatch):
    """On 3 prompts that loop and 4 that do not. The first `drifting` of those never repeat."""
    monkeypatch.setattr("ihtox_eval.harness.model._environment", dict)
    rows = [{"prompt": f"{kind} {n}"} for kind, k in [("loop", 3), ("fine", 4)] for n in range(k)]
    (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def of(drifting=0, commands=("baseline,guard",)):
        counter = itertools.count()

        def write(body):
            asked = body["messages"][0]["content"]
            drifts = asked in [f"fine {n}" for n in range(drifting)]
            healthy = f"{next(counter) * drifts} {HEALTHY[:60]}"
            return looping(body) if "loop" in asked else said(healthy)

        with streaming(write) as server:
            given = ["--prompts", tmp_path / "mine.jsonl", "--base-url", server.url]
            given += ["--max-tokens", 300, "-o", tmp_path / "out"]
            for variants in commands:
                status, output, _ = ihtox("suite", "tiny", *given, "--variants", variants)
        assert status == 0
        return " ".join(output.split())

    return of


@pytest.mark.parametrize("drifting", [0, 3])
def test_the_verdict_gives_the_proxys_command(verdict, drifting):
    output = verdict(drifting)
    assert "usable replies: 100%" in output and "it changes 0 and spoils 0." in output
    assert "by itself" not in output and "do not repeat" not in output
    assert output.endswith(": ihtox guard --upstream URL --port 8001")


def test_the_guard_is_not_blamed_for_what_the_server_changes_by_itself(verdict):
    output = verdict(drifting=3, commands=["guard", "baseline"])  # so it has no replies to share
    assert "Of the 4 replies that were usable, 3 changed and 0 became unusable." in output
    assert "3 of the 4 that the variant guard left alone changed too" in output
    assert "it changes" not in output


def test_only_settings_that_differ_are_pasted():
    variant = Variant(guard=True, guard_rewinds=7, presence_penalty=0.5)
    words = shlex.split(deploy_snippet._command(variant))
    assert words[6:] == ["--set", "presence_penalty=0.5", "--set", "guard_rewinds=7"]
    assert variant_of(None, words[7::2]) == variant
    opening = "with ihtox_eval.guarded(model, tokenizer{}):"
    for settings, named in [({}, ""), ({"guard_rewinds": 7}, ", guard_rewinds=7")]:
        call = deploy_snippet._call(Variant(guard=True, **settings), {})
        assert call.splitlines()[0] == opening.format(named)
