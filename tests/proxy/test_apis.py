"""Every API through the proxy, with its vendor's SDK as the client."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from streaming_server import (
    COPY,
    DIE,
    HEALTHY,
    LOOP,
    MENDED,
    PATIENCE,
    called,
    looping,
    prefill_of,
    said,
)
from vendor_clients import ERRORS

from ihtox_eval.proxy.upstream import GATHERING_STREAMS

both_ways = pytest.mark.parametrize("stream", [False, True])
signing = pytest.mark.parametrize("api", ["messages", "responses"])
THOUGHT = "Two and two make four, as anyone can see."
ECHOING = HEALTHY[:200] * 2 + HEALTHY[200:400]  # it is held back for a while
USER = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/v1/messages": {"model": "tiny", "messages": USER, "max_tokens": 999},
    "/v1/responses": {"model": "tiny", "input": "Hi"},
    "/api/chat": {"model": "tiny", "messages": USER},
}


def thought(text, signature=None):
    return said(text, "reasoning_content") + [{"signature": signature}] * bool(signature)


def is_first(pair):
    return len(pair.server.bodies) == 1


@both_ways
@pytest.mark.parametrize("path", BODIES)
def test_a_healthy_reply_is_the_servers_own(start, path, stream):
    pair, rng = start(), random.Random(0)
    parts = [thought(ECHOING), said(ECHOING), called('{"a": 1}'), called('{"a": 2}', 1)]
    parts[0] += [{"signature": "sealed"}]
    for count in range(12):
        script = [step for part in parts if rng.random() < 0.7 for step in part]
        pair.server.write = lambda _, script=script: script
        direct, guarded = (
            requests.post(root + path, json=BODIES[path] | {"stream": stream})
            for root in (pair.server.url.removesuffix("/v1"), pair.url)
        )
        assert guarded.content == direct.content if stream else guarded.json() == direct.json()
        assert (guarded.headers["x-ihtox-guard"], len(pair.server.bodies)) == ("on", 2 * count + 2)


@both_ways
@pytest.mark.parametrize("way", ["continues", "echoes"])
def test_a_loop_is_continued(start, api, stream, way):
    pair = start(way=way, kind="llamacpp")
    answer = pair.through(api, stream, max_tokens=2000)
    assert answer.text.startswith("Well. " + COPY) and answer.text.endswith(" Here it is.")
    assert answer.text.count(COPY.strip()) <= 3 if stream else answer.text == MENDED
    assert (answer.record["outcome"], answer.is_cut_off) == ("repaired", False)
    assert answer.record["attempts"] == len(pair.server.bodies) == 2 and answer.tokens > 100
    second = pair.server.bodies[1]
    assert json.dumps(answer.text.removesuffix(" Here it is.")) in json.dumps(second)
    assert (second.get("options") or second.get("extra_params") or second)["repeat_penalty"] > 1


def test_each_api_is_probed_apart_and_once(start):
    pair = start()
    for api in ["chat", "messages", "responses", "ollama"] * 2:
        assert pair.through(api, False).text == MENDED
    assert len(pair.server.probes) == 4


@both_ways
@pytest.mark.parametrize("relapses", [False, True])
def test_a_server_that_cannot_continue_is_asked_again_if_nothing_was_sent(
    start, api, stream, relapses
):
    pair = start(way="ignores")
    pair.server.write = lambda b: looping(b) if is_first(pair) or relapses else said("Fine.")
    answer = pair.through(api, stream, temperature=0)
    assert len(pair.server.bodies) == (1 if stream else 2)
    if stream or relapses:
        assert answer.text.startswith("Well. " + COPY.strip()) and len(answer.text) < 100
        assert (answer.record["outcome"], answer.is_cut_off) == ("ended", True)
        assert "afresh" in answer.record["why"]
    else:
        assert (answer.text, answer.is_cut_off) == ("Fine.", False)
        assert (answer.record["outcome"], answer.record["repairs"]) == ("repaired", ["retried"])
        assert (pair.server.bodies[1].get("options") or pair.server.bodies[1])["temperature"] > 0


@both_ways
def test_stuck_reasoning_is_followed_by_an_answer(start, api, stream):
    pair = start(kind="llamacpp")
    pair.server.write = lambda _: thought(LOOP) if is_first(pair) else said("It is 4.")
    answer = pair.through(api, stream)
    assert (answer.text, answer.is_cut_off, answer.signature) == ("It is 4.", False, "")
    assert answer.reasoning.startswith("Well. " + COPY.strip()) and len(answer.reasoning) < 250
    assert json.dumps(answer.reasoning) in json.dumps(pair.server.bodies[1])


@both_ways
@signing
def test_signed_thinking_stays_whole_before_a_stuck_answer(start, api, stream):
    pair = start(lambda _: thought(ECHOING, "sealed") + said(LOOP))
    answer = pair.through(api, stream)
    assert (answer.reasoning, answer.signature, answer.is_cut_off) == (ECHOING, "sealed", True)
    assert answer.text.count(COPY.strip()) <= 3 and "signed" in answer.record["why"]
    assert "Point 1" not in json.dumps(pair.server.bodies)


@both_ways
@signing
def test_signed_thinking_that_ran_out_in_a_loop_is_not_cut(start, api, stream):
    stuck = LOOP[:600]
    pair = start(lambda _: [*thought(stuck, "sealed"), {"content": "never"}])
    answer = pair.through(api, stream, max_tokens=151)
    assert (answer.reasoning, answer.signature) == (stuck, "sealed")
    assert (answer.record["outcome"], answer.is_cut_off) == ("ended", True)


@signing
def test_a_retry_brings_its_own_signature(start, api):
    pair = start()
    first, second = thought(ECHOING, "old") + said(LOOP), thought(THOUGHT, "new") + said("Four.")
    pair.server.write = lambda _: first if is_first(pair) else second
    answer = pair.through(api, False)
    assert (answer.reasoning, answer.signature, answer.text) == (THOUGHT, "new", "Four.")


@both_ways
def test_a_stuck_call_that_was_held_is_made_again(start, api, stream):
    pair, stuck = start(hold_calls=True), json.dumps({"q": COPY * 200})
    pair.server.write = lambda _: (
        said("Let me look.") + called(stuck) if is_first(pair) else called('{"q": "cats"}', 7)
    )
    answer = pair.through(api, stream)
    assert (answer.text, answer.calls) == ("Let me look.", [("search", {"q": "cats"})])
    assert (answer.call_ids, answer.is_cut_off) == (("call7",), False)


@both_ways
def test_a_call_that_stays_stuck_is_marked_as_cut_off(start, api, stream):
    answer = start(lambda _: called(json.dumps({"q": COPY * 200}))).through(api, stream)
    assert (answer.record["outcome"], answer.is_cut_off) == ("ended", True)
    assert not any(isinstance(given, dict) and given.get("q") for _, given in answer.calls)


@both_ways
def test_a_stuck_reply_can_be_an_error(start, api, stream):
    with pytest.raises(ERRORS, match="The reply got stuck"):
        start(settings=["guard_fails=true"]).through(api, stream)


def test_a_continuation_that_dies_in_a_stream_is_an_error(start, api):
    pair = start(lambda b: [*said("\nHere it " * 2), DIE] if prefill_of(b) else said(LOOP))
    with pytest.raises(ERRORS, match="broke off"):
        pair.through(api, True)


@both_ways
def test_a_loop_that_ollama_aborts_is_repaired(start, stream):
    error = b'{"error": "prediction aborted, token repeat limit reached"}\n'
    for ending in (error, DIE):
        loop = [*said("I am so "), *said("sad " * 40), ending]
        pair = start(lambda body, loop=loop: said(" today.") if prefill_of(body) else loop)
        answer = pair.through("ollama", stream)
        assert answer.text.endswith("sad today.") or answer.text.endswith("sad  today.")
        assert (answer.record["outcome"], answer.is_cut_off) == ("repaired", False)


@both_ways
def test_observing_counts_and_changes_nothing(start, api, stream):
    pair = start(lambda _: said(LOOP), observe=True)
    assert pair.through(api, stream).text == LOOP
    assert pair.metrics()['ihtox_requests_total{outcome="stuck"}'] == 1


@pytest.mark.parametrize(
    ("path", "fields", "why"),
    [
        ("/v1/messages", {"mcp_servers": [{"name": "mail"}]}, "mcp_servers"),
        ("/v1/messages", {"tools": [{"type": "code_execution_20250825"}]}, "tools"),
        ("/v1/messages", {"tools": 7}, "body"),
        ("/v1/responses", {"tools": [{"type": "mcp"}]}, "tools"),
        ("/v1/responses", {"conversation": "conv_1"}, "conversation"),
        ("/v1/responses", {"background": True}, "background"),
        ("/api/chat", {"logprobs": True, "stream": False}, "logprobs"),
        ("/api/chat", {"messages": [*USER, {"role": "assistant", "content": "So"}]}, "prefill"),
    ],
)
def test_what_cannot_be_guarded_passes_and_says_so(start, path, fields, why):
    pair = start(lambda _: said(LOOP))
    got = requests.post(pair.url + path, json=BODIES[path] | fields)
    assert got.headers["x-ihtox-guard"] == f"off ({why})"
    assert pair.server.bodies == [BODIES[path] | fields]


def test_the_digits_of_an_image_are_not_taken_for_a_count(start):
    source = {"type": "base64", "media_type": "image/png", "data": "+900 times/" * 9}
    content = [{"type": "image", "source": source}, {"type": "text", "text": "What is it?"}]
    body = BODIES["/v1/messages"] | {"messages": [{"role": "user", "content": content}]}
    pair = start(lambda body: said(" Here it is.") if prefill_of(body) else said(LOOP))
    assert (
        requests.post(f"{pair.url}/v1/messages", json=body).json()["content"][0]["text"] == MENDED
    )
    assert pair.server.bodies[1]["messages"][0]["content"] == content


def test_arguments_that_are_no_json_are_left_to_the_server(start):
    pair = start(lambda _: called('{"q": oops}'))
    got = requests.post(f"{pair.url}/v1/messages", json=BODIES["/v1/messages"])
    assert got.headers["x-ihtox-guard"] == "off (unknown shape)"


def test_ollamas_own_settings_reach_the_probe_and_the_continuation(start):
    pair, options = start(kind="library"), {"repeat_penalty": 1.5, "num_ctx": 9000}
    requests.post(
        f"{pair.url}/api/chat", json=BODIES["/api/chat"] | {"think": False, "options": options}
    )
    assert pair.server.probes[0]["think"] is pair.server.bodies[1]["think"] is False
    again = pair.server.bodies[1]["options"]
    assert again["repeat_penalty"] > 1.5 and again["num_ctx"] == 9000


def test_many_streams_at_once_are_read_in_batches_and_arrive_whole(start):
    together = threading.Barrier(count := GATHERING_STREAMS + 2, timeout=PATIENCE)
    spaced = [step for delta in said(HEALTHY[:160]) for step in (delta, lambda: time.sleep(0.002))]
    pair = start(lambda _: [together.wait, *spaced, together.wait])
    with ThreadPoolExecutor(count) as pool:
        assert set(pool.map(lambda _: pair.ask(True).text, range(count))) == {HEALTHY[:160]}


def by_model(strong):
    return lambda body: strong(body) if body["model"] == "strong" else said(" " + LOOP)


@both_ways
def test_a_reply_that_stays_stuck_goes_to_the_fallback_model(start, api, stream):
    pair = start(by_model(lambda _: said(" It is four.")), fallback="strong")
    answer = pair.through(api, stream)
    assert answer.record["repairs"][-1] == "handed to the fallback model"
    assert (answer.record["outcome"], answer.record["fallback"]) == ("repaired", "strong")
    assert answer.text.endswith(" It is four.") and not answer.is_cut_off
    assert [body["model"] for body in pair.server.bodies][:2] == ["tiny", "tiny"]
    if not stream:  # nothing was sent, so it starts from the request
        assert (answer.text, answer.model) == (" It is four.", "strong")


@both_ways
def test_the_fallback_model_reasons_anew_after_stuck_reasoning(start, api, stream):
    strong = thought(THOUGHT, "new" if api in ("messages", "responses") else None) + said("Four.")
    pair = start(
        lambda body: strong if body["model"] == "strong" else thought(LOOP),
        settings=["guard_rewinds=0"],
        fallback="strong",
    )
    answer = pair.through(api, stream)
    assert answer.reasoning.endswith("\n\n" + THOUGHT) if stream else answer.reasoning == THOUGHT
    assert (answer.text, answer.record["outcome"]) == ("Four.", "repaired")
    assert not (stream and answer.signature)  # the block holds more than was signed


@pytest.mark.parametrize("strong", [lambda _: said(LOOP), lambda _: (404, {"error": "no model"})])
def test_a_fallback_model_that_fails_too_leaves_the_reply_ended(start, api, strong):
    answer = start(by_model(strong), fallback="strong").through(api, False)
    assert (answer.record["outcome"], answer.is_cut_off, answer.model) == ("ended", True, "tiny")
    assert "fallback model" in answer.record["why"] and "fallback" not in answer.record


def test_a_reply_that_is_healthy_or_repaired_never_reaches_the_fallback_model(start):
    pair = start(fallback="strong")
    assert pair.through("chat", False).text == MENDED
    pair.server.write = lambda _: said(HEALTHY)
    assert pair.through("chat", False).record is None
    assert {body["model"] for body in pair.server.bodies + pair.server.probes} == {"tiny"}
