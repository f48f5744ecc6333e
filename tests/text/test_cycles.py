"""Conversations that go round in circles, and ones that only look so."""

import random

import pytest

from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching import watch_conversation
from ihtox_eval.text.watching.cycles import final_cycle


def turn(command, result="done", text=""):
    return Reply(text, tool_calls=(ToolCall("shell", f'{{"cmd": "{command}"}}', result),))


START = [turn("ls"), turn("cat notes")]
MAKE = turn("make")


@pytest.mark.parametrize(
    ("turns", "period"),
    [
        ([MAKE] * 5, 1),
        ([turn("make", text=f"Try {n}.") for n in range(8)], 1),
        ([MAKE] * 7 + [turn("make", None)], 1),
        ([turn("make", None)] * 7, 1),
        ([turn("edit"), turn("test", "failed"), turn("undo")] * 3 + [turn("edit", None)], 3),
        ([MAKE, Reply("I will try again.")] * 4, 2),
    ],
)
def test_the_same_calls_with_the_same_results_are_stuck(turns, period):
    verdict = watch_conversation(START + turns)
    assert (verdict.kind, verdict.part) == ("cycle of calls", "conversation")
    assert (verdict.start, verdict.first_copy_end) == (2, 2 + period)
    assert (verdict.end, verdict.period) == (2 + len(turns), period)
    assert verdict.wasted == sum(len(later.whole_text) for later in turns[period:])


@pytest.mark.parametrize(
    "turns",
    [
        [],
        [MAKE] * 4,
        [turn("status", f"{n}% done") for n in range(30)],
        [turn("status", f"{n}% done") for n in range(30)] + [turn("status", None)],
        [turn(f"{verb} file{n}") for n in range(12) for verb in ("move", "search")],
        [step for n in range(12) for step in (turn(f"edit {n}"), turn("test", "failed"))],
        [MAKE] * 20 + [Reply("It builds.")],
        [Reply("Yes.")] * 20,
    ],
    ids=["empty", "retries", "polling", "unanswered", "files", "edits", "recovered", "no calls"],
)
def test_progress_is_left_alone(turns):
    assert watch_conversation(turns) is None


def test_the_order_and_spacing_of_arguments_do_not_matter():
    spellings = ['{"a": 1, "b": 2}', '{"b":2,"a":1}', '{"a":1,"b":2}', '{ "b": 2, "a": 1 }']
    turns = [Reply(tool_calls=(ToolCall("get", written, "no"),)) for written in spellings * 2]
    assert watch_conversation(turns).period == 1


def test_the_cycle_is_the_longest_that_the_definition_allows():
    rng = random.Random(0)
    for _ in range(500):
        steps = rng.choices("ab", k=rng.randrange(5)) + rng.choices("ab", k=rng.randint(1, 4)) * 3
        cycles = [
            (start, period)
            for start in range(len(steps) - 4)
            for period in range(1, (len(steps) - start) // 3 + 1)
            if steps[start + period :] == steps[start:-period]
        ]
        assert final_cycle(steps) == min(cycles, default=None)
