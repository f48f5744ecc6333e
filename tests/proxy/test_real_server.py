"""The proxy before a real llama.cpp server with SmolLM2-135M, which .ci/check-server starts."""

import json
import os
from typing import NamedTuple

import openai
import pytest
from streaming_server import proxying

from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.watching import watch

SERVER = os.environ.get("IHTOX_LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not SERVER, reason="needs the server of .ci/check-server")

BUDGET = 150
# Another CPU may round differently, and the model then loops on other prompts.
LOOPING = (
    "Write a sea shanty.",
    "List some words that rhyme with orange.",
    "Write a short lullaby.",
)


class Answer(NamedTuple):
    text: str
    is_cut_off: bool
    ihtox: dict | None


def chat(url, prompt, stream):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        messages = [{"role": "user", "content": prompt}]
        got = client.chat.completions.create(
            model="m", messages=messages, max_tokens=BUDGET, stream=stream
        )
        chunks = list(got) if stream else [got]
    said = [chunk.choices[0].delta if stream else chunk.choices[0].message for chunk in chunks]
    is_cut_off = chunks[-1].choices[0].finish_reason == "length"
    text = "".join(piece.content or "" for piece in said)
    return Answer(text, is_cut_off, getattr(chunks[-1], "ihtox", None))


each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_api = pytest.mark.parametrize("ask", [chat])


@pytest.fixture(scope="module")
def transcript(tmp_path_factory):
    return tmp_path_factory.mktemp("real") / "transcript.jsonl"


@pytest.fixture(scope="module")
def proxy(transcript):
    with proxying(SERVER, transcript=transcript) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="module")
def loop(proxy):
    """A prompt on which the model loops, and finishes once it is repaired; and the loop."""
    for prompt in LOOPING:
        direct = chat(SERVER, prompt, stream=False)
        if direct.is_cut_off and watch(direct.text) and not chat(proxy, prompt, False).is_cut_off:
            return prompt, direct.text
    pytest.fail("No loop was repaired.")


@each_way
@each_api
def test_a_healthy_reply_is_unchanged(proxy, ask, stream):
    direct, guarded = (
        ask(url, "What is the capital of France?", stream) for url in (SERVER, proxy)
    )
    assert guarded == direct and "Paris" in guarded.text and not guarded.is_cut_off


@each_way
@each_api
def test_a_loop_is_cut_and_the_model_goes_on(proxy, loop, ask, stream):
    prompt, looped = loop
    text, is_cut_off, record = ask(proxy, prompt, stream)
    assert record["repairs"][0] == "went back" and record["attempts"] >= 2
    assert is_cut_off == (record["outcome"] == "ended") and not watch(text)
    # It kept the first copy, and it did not start again.
    assert watch(looped).first_copy_end - 2 <= shared_length(text, looped) < len(looped) / 2
    assert text.count(looped[:30]) == 1


def test_the_transcript_holds_the_loop_and_its_repair(loop, transcript, ihtox):
    for options, is_stuck in [((), False), (("--field", "before"), True)]:
        status, output, _ = ihtox("scan", transcript, "--json", *options)
        assert (status, json.loads(output)["stuck"] > 0) == (0, is_stuck)
