"""Cycles of tool calls, however a log spreads a conversation over its records."""

import json

import pytest
from scanner.written import FINE, LOOP, call, chat, jsonl, said

TURNS = 8


def talk(results):
    messages = [said("user", "Build it")]
    for number, result in enumerate(results):
        messages.append(said("assistant", None, tool_calls=[call('{"a": 1}', f"c{number}")]))
        messages.append(said("tool", result, tool_call_id=f"c{number}"))
    return messages


def requests(results):
    messages = talk(results)
    return jsonl(
        *(
            {"messages": messages[:n], "response": chat(None, tool_calls=messages[n]["tool_calls"])}
            for n in range(1, len(messages), 2)
        )
    )


def claude_code(results):
    lines = []
    for n, result in enumerate(results):
        use = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": f"c{n}", "content": result}
        lines += [said("assistant", [use], id=f"m{n}"), said("user", [answer])]
    return jsonl(*({"type": m["role"], "sessionId": "s", "message": m} for m in lines))


def gemini(results):
    contents = []
    for result in results:
        contents += [
            {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}}]},
            {"role": "user", "parts": [{"functionResponse": {"response": {"said": result}}}]},
        ]
    return jsonl({"contents": contents})


def swe_agent(results):
    steps = [{"action": "make", "observation": result, "thought": "Again"} for result in results]
    last = {"action": "", "observation": "", "thought": "", "response": "Exit due to cost limit"}
    return json.dumps({"trajectory": [*steps, last]})


LAYOUTS = {
    "whole": lambda results: jsonl({"messages": talk(results)}),
    "a message a line": lambda results: jsonl(*talk(results)),
    "again after each turn": lambda results: jsonl(
        *({"messages": talk(results[: n + 1])} for n in range(len(results)))
    ),
    "requests with their history": requests,
    "Claude Code": claude_code,
    "Gemini": gemini,
    "SWE-agent, ended by its cost limit": swe_agent,
}
COUNTS = "total conversations stuck stuck_conversations"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_results_are_a_cycle_and_new_ones_are_progress(save, report, layout):
    assert report(save(LAYOUTS[layout](["failed"] * TURNS)), COUNTS) == (TURNS, 1, 1, 1)
    progress = [f"{n} left" for n in range(TURNS)]
    assert report(save(LAYOUTS[layout](progress)), COUNTS) == (TURNS, 1, 0, 0)


def test_sessions_that_take_turns_stay_apart(save, report):
    stuck = [{**message, "session_id": "a"} for message in talk(["failed"] * TURNS)]
    fine = [{**message, "session_id": "b"} for message in talk("abcdefgh")]
    mixed = [message for pair in zip(stuck, fine, strict=True) for message in pair]
    assert report(save(jsonl(*mixed)), COUNTS) == (2 * TURNS, 2, 1, 1)


def test_equal_conversations_each_count(save, report):
    row = {"messages": [said("user", FINE), said("assistant", LOOP)]}
    assert report(save(jsonl(row, row, row)), "total stuck") == (3, 3)


def test_a_cycle_fails_a_limit_that_its_share_of_the_turns_would_pass(save, ihtox):
    status, _, err = ihtox("scan", save(requests(["failed"] * TURNS)), "--fail-stuck-above", 0.5)
    assert status == 1
    assert "conversations that cycle, 1 of 1" in err


def test_a_cycle_that_the_user_broke_counts_as_repeating(save, report):
    messages = [*talk(["failed"] * TURNS), said("user", "Stop."), said("assistant", FINE)]
    fields = "conversations stuck_conversations repeating_conversations"
    assert report(save(jsonl({"messages": messages})), fields) == (1, 0, 1)


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize(("results", "stuck"), [("aaaaaaaa", 1), ("abcdefgh", 0)])
def test_the_users_next_message_is_the_result_of_a_written_call(
    save, report, by_line, results, stuck
):
    messages = [said("user", "Fix the build.")]
    for n, result in enumerate(results):
        messages += [said("assistant", f"Try {n}.\n```bash\nmake\n```"), said("user", result)]
    log = jsonl(*messages) if by_line else jsonl({"messages": messages})
    assert report(save(log), COUNTS) == (8, 1, stuck, stuck)
