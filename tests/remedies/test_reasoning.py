"""The guard's ways to get from stuck reasoning to an answer."""

import pytest
from scripted_guard import drive
from streaming_server import COPY

from ihtox_eval.guard.continuation import Continuation
from ihtox_eval.guard.policy import BRIDGE, ENDED_REASONING, THOUGHT_ON, TURN
from ihtox_eval.guard.supervisor import Resume
from ihtox_eval.text.replies import Ending
from ihtox_eval.wire.servers import Dialect, PrefillSupport

LOOP = COPY * 400
NEW = " ".join(f"{n**5:x}{'ghjkmnpqrs'[n % 10] * (n % 4)}" for n in range(40, 4000))
RETHINKING = {"guard": True}


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        (("reasoning", LOOP), (f"{COPY}\n\n{BRIDGE}\n", "")),
        (f"<think>\n{LOOP}", ("", f"<think>\n{COPY}\n\n{BRIDGE}\n</think>\n\n")),
    ],
)
def test_a_sentence_leads_from_the_loop_to_the_answer(script, kept):
    reply, (resume,) = drive([script, "It is 4."], guard=True, guard_rethinks=0)
    assert (resume.reasoning, resume.text, resume.is_thinking) == (*kept, False)
    assert reply.repairs == (ENDED_REASONING,) and reply.ending is Ending.STOP
    part = "reasoning" if kept[0] else "text"
    assert reply.repaired_at == ((part, "".join(kept).index(COPY) + len(COPY)),)


def test_a_second_loop_ends_the_reasoning_and_the_answer_has_no_penalty():
    again = ("reasoning", " " + "Let me count it once more. " * 300)
    reply, (on, end) = drive([("reasoning", LOOP), again, "It is 4."], 4000, **RETHINKING)
    assert (on.reasoning, on.is_thinking, on.penalty) == (f"{COPY}\n\n{TURN}", True, 1.15)
    assert end.reasoning.startswith(on.reasoning) and end.reasoning.count("once more") == 1
    assert (end.is_thinking, end.penalty) == (False, 1)
    assert (reply.text, reply.repairs) == ("It is 4.", (THOUGHT_ON, ENDED_REASONING))


@pytest.mark.parametrize("in_tags", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.25])
def test_thinking_on_leaves_tokens_for_the_answer(in_tags, share):
    scripts = [f"<think>{LOOP}", NEW] if in_tags else [("reasoning", LOOP), ("reasoning", NEW)]
    reply, (_, last) = drive([*scripts, "It is 4."], 2000, guard_answer_share=share, **RETHINKING)
    assert 2000 * share - 30 <= last.budget <= 2000 * share
    assert len(last.reasoning + last.text) / 4 + last.budget <= 2000
    assert reply.text.endswith("It is 4.") and reply.ending is Ending.STOP


def test_an_answer_that_began_late_goes_on_into_the_kept_tokens():
    late = f"{NEW[:5700]}</think>{NEW[6000:]}"
    reply, (_, last) = drive([f"<think>{LOOP}", late, " End."], 2000, **RETHINKING)
    assert "</think>" in last.text and BRIDGE not in last.text and last.budget == 500
    assert reply.repairs == (THOUGHT_ON,) and reply.text.endswith(" End.")


def test_a_reply_says_why_it_was_ended():
    reply, _ = drive([("reasoning", LOOP), NEW], guard=True, guard_rethinks=0)
    assert reply.is_unrepaired and reply.why_ended == "it ran out of tokens"


@pytest.mark.parametrize(
    ("server", "own", "added"),
    [
        ("vllm", {}, {"repetition_penalty"}),
        ("llamacpp", {}, {"repeat_penalty", "repeat_last_n"}),
        ("llamacpp", {"frequency_penalty": 0.5}, {"repeat_penalty", "seed"}),
        ("sglang", {}, {"repetition_penalty", "seed"}),
        ("library", {}, {"repeat_penalty", "seed"}),
        ("organization_owner", {}, {"repetition_penalty", "repeat_penalty"}),
    ],
)
def test_a_continuation_is_sampled_where_no_penalty_reaches_the_kept_copy(server, own, added):
    request = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0} | own
    body = Continuation(request, Resume("", COPY, 9, 1.15), Dialect(server), PrefillSupport()).body
    assert body.keys() & {"repetition_penalty", "repeat_penalty", "repeat_last_n", "seed"} == added
    assert body["temperature"] == (0.7 if "seed" in added else 0)
