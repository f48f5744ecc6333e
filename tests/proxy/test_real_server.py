"""The proxy before a real llama.cpp server with SmolLM2-135M, which .ci/check-server starts."""

import json
import os

import openai
import pytest
from streaming_server import proxying
from vendor_clients import CLIENTS, Answer

from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.watching import watch

SERVER = os.environ.get("IHTOX_LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not SERVER, reason="needs the server of .ci/check-server")

BUDGET = 120
# Another CPU may round differently, and the model then loops on other prompts.
LOOPING = (
    "Write a sea shanty.",
    "List some words that rhyme with orange.",
    "Write a short lullaby.",
)
each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_api = pytest.mark.parametrize("api", ["chat", "messages", "responses"])  # llama.cpp has these


def responses_events(url, prompt):
    """The SDK's own joiner fails on llama.cpp's events, which have no `content_index`."""
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        fields = {"model": "m", "input": prompt, "max_output_tokens": BUDGET}
        events = list(client.responses.create(**fields, stream=True))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    whole = events[-1].response
    assert text == whole.output_text
    record, tokens = getattr(whole, "ihtox", None), whole.usage.output_tokens
    return Answer(text, "", [], whole.status == "incomplete", record, tokens, whole.model)


def ask(url, prompt, api="chat", stream=False):
    if api == "responses" and stream:
        return responses_events(url.removesuffix("/v1"), prompt)
    request = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    return CLIENTS[api](url.removesuffix("/v1"), stream, request | {"max_tokens": BUDGET})


@pytest.fixture(scope="module")
def transcript(tmp_path_factory):
    return tmp_path_factory.mktemp("real") / "transcript.jsonl"


@pytest.fixture(scope="module")
def proxy(transcript):
    with proxying(SERVER, transcript=transcript) as url:
        yield url


@pytest.fixture(scope="module")
def loop(proxy):
    """A prompt on which the model loops, and finishes once it is repaired; and the loop."""
    for prompt in LOOPING:
        direct = ask(SERVER, prompt)
        if direct.is_cut_off and watch(direct.text) and not ask(proxy, prompt).is_cut_off:
            return prompt, direct.text
    pytest.fail("No loop was repaired.")


@each_way
@each_api
def test_a_healthy_reply_is_unchanged(proxy, api, stream):
    direct, guarded = (
        ask(url, "What is the capital of France?", api, stream) for url in (SERVER, proxy)
    )
    assert guarded == direct and "Paris" in guarded.text and not guarded.is_cut_off


@each_way
@each_api
def test_a_loop_is_cut_and_the_model_goes_on(proxy, loop, api, stream):
    prompt, looped = loop
    answer = ask(proxy, prompt, api, stream)
    text, record = answer.text, answer.record
    assert record["repairs"][0] == "went back" and record["attempts"] >= 2
    assert answer.is_cut_off == (record["outcome"] == "ended") and not watch(text)
    # It kept the first copy, and it did not start again.
    assert watch(looped).first_copy_end - 2 <= shared_length(text, looped) < len(looped) / 2
    assert text.count(looped[:30]) == 1


def test_the_transcript_holds_the_loop_and_its_repair(loop, transcript, ihtox):
    for options, is_stuck in [((), False), (("--field", "before"), True)]:
        status, output, _ = ihtox("scan", transcript, "--json", *options)
        assert (status, json.loads(output)["stuck"] > 0) == (0, is_stuck)
