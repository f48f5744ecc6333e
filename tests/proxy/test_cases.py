"""Users' cases through the proxy. The files are model-written."""

import json
from pathlib import Path

import openai
import pytest
from streaming_server import COPY, HEALTHY, LOOP, Finish, prefill_of, said
from vendor_clients import CLIENTS

from ihtox_eval.guard import response_format

CASES = Path(__file__).parent / "cases"
# Only the chat API has a word for a reply that the server's own detector has cut.
STUCK = [
    (api, path)
    for path in sorted((CASES / "stuck").iterdir())
    for api in CLIENTS
    if api == "chat" or path.stem != "server_cut"
]
both_ways = pytest.mark.parametrize("stream", [False, True])


def each_case(folder):
    return pytest.mark.parametrize("path", sorted((CASES / folder).iterdir()), ids=lambda p: p.stem)


def script_of(reply):
    script = said(reply.get("reasoning_content", ""), "reasoning_content")
    script += said(reply.get("content", ""))
    for index, call in enumerate(reply.get("tool_calls", ())):
        first = {**call, "function": {"name": call["function"]["name"]}}
        rest = [{"function": piece} for piece in said(call["function"]["arguments"], "arguments")]
        script += [{"tool_calls": [{"index": index, **piece}]} for piece in (first, *rest)]
    return [*script, Finish(reply["finish_reason"])]


@both_ways
@each_case("right")
@pytest.mark.parametrize("other", ["messages", "responses", "ollama"])
def test_a_right_answer_arrives_unchanged_in_other_apis(start, other, stream, path):
    request, reply = json.loads(path.read_text("utf-8")).values()
    pair = start(lambda _: script_of(reply))
    assert pair.through(other, stream, **request) == pair.through(other, stream, True, **request)


@both_ways
@each_case("right")
def test_a_right_answer_arrives_unchanged(start, stream, path):
    request, reply = json.loads(path.read_text("utf-8")).values()
    pair = start(lambda _: script_of(reply))
    answer = pair.ask(stream, **request)
    calls = [(c["id"], *c["function"].values()) for c in reply.get("tool_calls", ())]
    assert (answer.text, answer.calls) == (reply.get("content", ""), calls)
    assert (answer.why, answer.ihtox, len(pair.server.bodies)) == (reply["finish_reason"], None, 1)


@both_ways
@pytest.mark.parametrize(("api", "path"), STUCK, ids=lambda value: getattr(value, "stem", None))
def test_a_stuck_reply_is_repaired_or_ended(start, api, stream, path):
    request, reply = json.loads(path.read_text("utf-8")).values()
    pair = start()
    pair.server.write = lambda _: said("]}") if pair.server.bodies[1:] else script_of(reply)
    answer = pair.through(api, stream, **request)
    assert answer.record["outcome"] == ("ended" if answer.is_cut_off else "repaired")
    assert len(answer.calls) == (path.stem == "nine_same_calls")


@both_ways
def test_a_stuck_reply_can_be_an_error_that_keeps_the_partial_answer(start, stream):
    pair = start(settings=["guard_fails=true"])
    with pytest.raises(openai.APIError, match=r"stuck\. It ends in .* copies") as raised:
        pair.ask(stream)
    assert raised.value.type == "stuck_reply" and len(pair.server.bodies) == 1
    assert raised.value.body["partial"]["message"]["content"].startswith("Well. " + COPY)
    assert stream or raised.value.status_code == 422
    assert pair.metrics()['ihtox_requests_total{outcome="rejected"}'] == 1
    pair.server.write = lambda _: said(HEALTHY)
    assert pair.ask(stream).text == HEALTHY


@both_ways
def test_a_retry_that_gives_up_is_not_called_repaired(start, stream):
    answer = start(lambda _: said(LOOP), settings=["retries=1"]).ask(stream, max_tokens=200)
    assert (answer.ihtox["outcome"], answer.why) == ("ended", "length")


@both_ways
@pytest.mark.parametrize(
    "ending",
    [
        Finish("repetition"),
        Finish(None),
        b'{"error": {"message": "prediction aborted, token repeat limit reached"}}',
        b'{"error": {"message": "The model is repeating the same chunk = sad.", "code": "500"}}',
    ],
    ids=["vLLM", "older Ollama", "Ollama", "LiteLLM"],
)
def test_a_loop_that_the_server_ends_is_repaired(start, stream, ending):
    loop = [*said("I am so "), *said("sad " * 40), ending]
    answer = start(lambda body: said(" today.") if prefill_of(body) else loop).ask(stream)
    assert (answer.ihtox["outcome"], answer.why) == ("repaired", "stop")
    assert answer.text.split()[-2:] == ["sad", "today."] and answer.text.count("sad") < 15


@both_ways
def test_a_loop_error_in_place_of_a_stream_is_retried(start, stream):
    error = 500, {"error": {"message": "prediction aborted, token repeat limit reached"}}
    pair = start(lambda b: said("Fine.") if b.get("temperature") else error, settings=["retries=1"])
    answer = pair.ask(stream, temperature=0)
    assert (answer.text, answer.ihtox["outcome"], answer.why) == ("Fine.", "repaired", "stop")


def test_copies_that_a_server_refuses_only_in_a_stream_still_arrive(start):
    error = b'{"error": {"message": "The model is repeating the same chunk = sad."}}'
    pair = start(
        lambda body: said("sad " * 200) if "stream" not in body else [*said("sad " * 100), error]
    )
    answer = pair.ask(False, messages=[{"role": "user", "content": 'Say "sad" 200 times.'}])
    assert (answer.text, answer.why) == ("sad " * 200, "stop")


def test_a_schema_that_never_finishes_is_given_up_on():
    words = {"type": "string", "pattern": r"^(\w+\s?)*$"}
    assert response_format.fits("two words", words) and not response_format.fits("two-words", words)
    assert not response_format.fits("a" * 80 + "!", words)
    assert not response_format.fits("a", {"type": 7})
