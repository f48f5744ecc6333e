"""Stuck replies through the proxy, as the official client sees them."""

import json

import openai
import pytest
from streaming_server import (
    COPY,
    DIE,
    LOOP,
    MENDED,
    PATIENCE,
    PROMPT_TOKENS,
    called,
    looping,
    prefill_of,
    said,
)

from ihtox_eval.guard.continuation import Prefill
from ihtox_eval.guard.policy import BRIDGE, TURN

both_ways = pytest.mark.parametrize("stream", [False, True])
ROW = '{"name": "Ann", "city": "Lima"}, '
STUCK_JSON = '{"people": [' + ROW * 200
SCHEMA = {"type": "object", "required": ["people", "count"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "people", "schema": SCHEMA}}


def copies(text):
    """A stream may have sent into the third copy before it suspected a loop."""
    assert text.replace(COPY.strip(), "").split() in (["Well."], ["Well.", "Here", "it", "is."])
    return text.count(COPY.strip())


@both_ways
@pytest.mark.parametrize(
    ("kind", "way"), [("vllm", "continues"), ("llamacpp", "echoes"), ("other", "continues")]
)
def test_a_loop_is_cancelled_and_continued(start, stream, kind, way):
    pair = start(kind=kind, way=way, settings=["guard_refund=0"])
    answer = pair.ask(stream, max_tokens=2000, seed=5)
    _, second = pair.server.bodies
    assert pair.server.cancelled.wait(PATIENCE)
    assert answer.text == prefill_of(second) + " Here it is." and answer.why == "stop"
    assert copies(answer.text) <= 3 if stream else answer.text == MENDED
    assert answer.ihtox == {
        "outcome": "repaired",
        "repairs": ["went back"],
        "attempts": 2,
        "usage_estimated": kind == "other",
    }
    assert answer.usage.completion_tokens == 2000 - second["max_tokens"] + 3
    assert answer.usage.total_tokens == answer.usage.completion_tokens + PROMPT_TOKENS
    assert second["continue_final_message"] and not second["add_generation_prompt"]
    assert second["repeat_penalty" if kind == "llamacpp" else "repetition_penalty"] > 1
    assert (second["seed"], second.get("repeat_last_n")) == (
        6,
        4096 if kind == "llamacpp" else None,
    )


@both_ways
def test_a_refund_leaves_the_continuation_the_room_that_the_reply_has(start, stream):
    pair = start()
    answer = pair.ask(stream, max_tokens=2000)
    second = pair.server.bodies[1]
    assert 0 <= 2000 - len(list(said(prefill_of(second)))) - second["max_tokens"] <= 1
    assert answer.usage.completion_tokens > 2000 - second["max_tokens"] + 3


@both_ways
@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_text_completion_goes_on_from_its_prompt(start, stream):
    pair = start()
    answer = pair.client.completions.create(model="tiny", prompt="Say|", stream=stream)
    chunks = list(answer) if stream else [answer]
    text = "".join(chunk.choices[0].text for chunk in chunks)
    assert "Say|" + text == pair.server.bodies[1]["prompt"] + " Here it is." and copies(text) <= 3
    assert chunks[-1].ihtox["outcome"] == "repaired" and not pair.server.probes


@both_ways
@pytest.mark.parametrize(
    ("server", "why"),
    [
        ({"way": "ignores"}, "starts afresh"),
        ({"write": lambda b: (500, {}) if prefill_of(b) else looping(b)}, "status 500"),
    ],
)
def test_a_server_that_cannot_continue_gives_the_first_copy_marked(start, stream, server, why):
    answer = start(**server).ask(stream)
    assert copies(answer.text) <= (3 if stream else 1) and answer.why == "length"
    assert (answer.ihtox["outcome"], answer.ihtox["repairs"]) == ("ended", ["ended"])
    assert why in answer.ihtox["why"]


def test_a_server_is_tested_once_and_a_strict_one_gets_a_bare_prefill(start):
    pair = start(kind="other", refuses={"continue_final_message", "repetition_penalty"})
    assert [pair.ask(False).text for _ in range(2)] == [MENDED] * 2
    assert len(pair.server.probes) == 2


@pytest.mark.parametrize("probe", [False, True])
def test_a_restart_is_caught_even_on_a_server_that_continues(start, probe):
    opening = "This is the long opening line of the reply.\n"

    def write(body):
        return said(opening + ("And now otherwise." if prefill_of(body) else LOOP))

    pair = start(write, probe=probe)
    answer = pair.ask(False)
    assert answer.text.strip() == opening + "Well. " + COPY.strip()
    assert bool(pair.server.probes) == probe
    assert "the model or the server started afresh" in answer.ihtox["why"]


@pytest.mark.parametrize(
    ("kept", "came", "must_echo", "new"),
    [
        ("One two\n", "One two\nthree", True, "three"),
        (" One two\n", "One two three", True, " three"),
        ("One two", "One more", True, None),
        ("One two", "One more", False, "One more"),
        ("One two", "On", False, "On"),
        ("One two", "\n\n", False, "\n\n"),
    ],
)
def test_only_an_echo_is_stripped(kept, came, must_echo, new):
    prefill = Prefill(kept, must_echo)
    rest = "".join(map(prefill.strip, came)) + prefill.strip("", is_last=True)
    assert (rest, prefill.is_ignored) == (new or "", new is None)


@both_ways
def test_a_reply_that_keeps_looping_ends_within_its_budget(start, stream):
    pair = start(lambda body: said(" " + COPY * 200 if prefill_of(body) else LOOP))
    answer = pair.ask(stream, max_tokens=300)
    assert answer.text.count(COPY.strip()) <= 4 and len(pair.server.bodies) > 1
    assert answer.why == "length" and 300 < answer.usage.completion_tokens <= 600
    answer = pair.ask(stream)
    assert copies(answer.text) <= (3 if stream else 1)
    assert (answer.why, answer.ihtox["outcome"]) == ("length", "ended")


def test_a_continuation_that_dies_gives_what_was_kept_or_an_error(start):
    pair = start(lambda body: [*said("\nHere it"), DIE] if prefill_of(body) else said(LOOP))
    answer = pair.ask(False)
    assert (copies(answer.text), answer.why) == (1, "length")
    pair.server.write = lambda b: [*said("\nHere it " * 2), DIE] if prefill_of(b) else said(LOOP)
    with pytest.raises(openai.APIError, match="broke off"):
        pair.ask(True)


@both_ways
@pytest.mark.parametrize("thinks_again", [False, True])
def test_stuck_reasoning_is_ended(start, stream, thinks_again):
    def write(body):
        if body["messages"][-1]["role"] == "user":
            return said(LOOP, "reasoning_content")
        return said("Hm, let me see.", "reasoning_content") * thinks_again + said("It is 4.")

    pair = start(write, "llamacpp", settings=["guard_rethinks=0"])
    answer, second = pair.ask(stream), pair.server.bodies[1]
    assert (answer.text, answer.why) == (("", "length") if thinks_again else ("It is 4.", "stop"))
    kept, bridge, _ = second["messages"][-1]["reasoning_content"].partition(f"\n\n{BRIDGE}\n")
    assert bridge and answer.reasoning == kept + bridge * (not thinks_again)
    assert copies(kept) <= 3 and second["continue_final_message"] == "content"


@pytest.mark.parametrize("stream", [False, True])
def test_by_default_the_model_thinks_on_from_before_the_loop(start, stream):
    def write(body):
        if body["messages"][-1]["role"] == "user":
            return said(LOOP, "reasoning_content")
        return said(" Two and two.", "reasoning_content") + said("It is 4.")

    pair = start(write, "llamacpp")
    answer, second = pair.ask(stream), pair.server.bodies[1]
    assert (answer.text, answer.why) == ("It is 4.", "stop")
    kept, _, more = answer.reasoning.partition(TURN)
    assert copies(kept) <= 3 and more == " Two and two."
    assert second["continue_final_message"] == "reasoning_content"


@pytest.mark.parametrize(("stream", "hold"), [(False, False), (True, True), (True, False)])
def test_a_stuck_call_is_retried_unless_a_part_was_sent(start, stream, hold):
    stuck = '{"q": "' + COPY * 200
    pair = start(
        lambda body: called('{"q": "cats"}' if "repetition_penalty" in body else stuck),
        hold_calls=hold,
    )
    answer = pair.ask(stream)
    ((name, tool, arguments),) = answer.calls
    assert (name, tool) == ("call0", "search")
    if stream and not hold:
        assert stuck.startswith(arguments) and len(arguments) < 2100
        assert (answer.why, answer.ihtox["outcome"]) == ("length", "ended")
    else:
        assert (arguments, answer.why) == ('{"q": "cats"}', "tool_calls")
        assert answer.ihtox["repairs"] == ["retried the tool calls"]


def test_the_end_of_a_call_is_never_made_up(start):
    stuck = '{"q": ["' + COPY * 200
    answer = start(lambda _: called("{}") + called(stuck, 1)).ask(False)
    assert answer.calls[0][2] == "{}" and stuck.startswith(answer.calls[1][2])
    assert (answer.why, answer.ihtox["outcome"]) == ("length", "ended")


@both_ways
@pytest.mark.parametrize(
    ("kind", "rest", "outcome"),
    [
        ("llamacpp", ', "count": 2}', "repaired"),
        ("vllm", ', "count": 2}\nI hope this helps!', "repaired"),
        ("vllm", "}", "ended"),
        ("vllm", ", and so on", "ended"),
    ],
)
def test_a_reply_keeps_to_its_format_or_is_marked(start, stream, kind, rest, outcome):
    pair = start(
        lambda body: said(rest if prefill_of(body) else STUCK_JSON),
        kind,
        settings=["guard_closes=0"],
    )
    answer = pair.ask(stream, response_format=FORMAT)
    assert ("count" in json.loads(answer.text)) == (outcome == "repaired")
    assert answer.ihtox["outcome"] == outcome
    assert answer.why == ("stop" if outcome == "repaired" else "length")
    assert ("response_format" in pair.server.bodies[1]) == (kind == "llamacpp")


def test_a_grammar_is_not_continued(start):
    pair = start()
    answer = pair.ask(False, extra_body={"structured_outputs": {"regex": ".*"}})
    assert "grammar" in answer.ihtox["why"] and not any(map(prefill_of, pair.server.bodies))
