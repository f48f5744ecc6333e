"""Conversations that go round in circles, and ones that only look so."""

import random
import uuid

import pytest

from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching import watch_conversation
from ihtox_eval.text.watching.cycles import last_cycle
from ihtox_eval.text.watching.repeated_calls import final_cycle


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


def turns_of(letters):
    return [turn(f"read {letter}", f"the text of {letter}") for letter in letters]


@pytest.mark.parametrize(
    ("letters", "is_stuck"),
    [
        ("abcbbcacca", True),
        ("ababab", True),
        ("aaaaaaaaaaxbbb", True),
        ("abbbab", False),
        ("abcdefghabcdefgh", False),
        ("aaaaaaaaaawxyza", False),
    ],
)
def test_a_few_calls_in_no_fixed_order(letters, is_stuck):
    assert bool(watch_conversation(turns_of(letters))) == is_stuck


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"Chunk ID: {n * 4099:06x}\nWall time: 0.0{n} seconds\nno match",
        lambda n: f'{{"requestId": {n}, "created_at": "2026-06-10T09:00:{n:02}Z", "rows": []}}',
        lambda n: f"[10:{n:02}:07] 3 passed in {n}.2s ({uuid.uuid5(uuid.NAMESPACE_DNS, str(n))})",
        lambda n: f"# Notes\n<environment_details>\nCost: ${n}\n</environment_details>",
        lambda n: f'{{"hits": [], "took": {n}, "ts": {1_780_000_000 + n}}}',
        lambda n: f"Bad request (req_011CSHoEeqs5C35K2UUq{n}), see /tmp/tmpk3x_9ab{n}/log",
    ],
    ids=range(6),
)
def test_a_new_id_or_time_is_no_new_result(result):
    assert watch_conversation([turn("make", result(n)) for n in range(6)]).period == 1


@pytest.mark.parametrize(
    ("result", "is_stuck"),
    [
        ("Error: there is no table called users", True),
        ("ValueError: the date must be in the past", True),
        ("updated", False),
        ('{"ok": true, "error": null}', False),
        ('{"errors": [], "failed": 0}', False),
        ("Saved with 0 errors.", False),
        ("[]", False),
        ('{"sent": 1, "failed": [], "invalid": 0}', False),
        ('{"status": "ok", "region": "unknown"}', False),
        ("Deleted. This cannot be undone.", False),
        ("Cache invalidated", False),
        ("Wrote src/errors.py", False),
        ('{"ok": false, "error": "no such plan"}', True),
        ("Not updated: invalid plan", True),
    ],
)
def test_variants_of_a_call_are_a_cycle_only_if_they_get_one_error(result, is_stuck):
    turns = [turn(f"update users set plan = 2 where id = {n}", result) for n in range(20)]
    assert bool(last_cycle(turns)) == bool(watch_conversation(turns)) == is_stuck


@pytest.mark.parametrize(
    ("polls", "is_stuck"),
    [
        ([turn("status 81", "state: running")] * 30, False),
        ([turn("status 81", '{"status": "queued"}')] * 30 + [turn("status 81", None)], False),
        ([turn("sleep 60; tail build.log", "linking")] * 30, False),
        ([turn("sleep 60", ""), turn("tail build.log", "linking")] * 15, False),
        ([turn("status 81", f"Still running after {n}s") for n in range(30)], False),
        ([turn("get pods", f"web-1 0/1 ContainerCreating {n}s") for n in range(30)], False),
        ([turn("describe stack", '"CREATE_IN_PROGRESS"')] * 30, False),
        ([turn("operation 7", '{"done": false}')] * 30, False),
        ([turn("inbox", "No new messages")] * 30, False),
        ([Reply(tool_calls=(ToolCall("waitForEvent", "{}", "none"),))] * 30, False),
        ([Reply(tool_calls=(ToolCall("get_job", "{}", "running " + "x" * 900),))] * 30, False),
        ([turn("scroll down", "ok"), turn("screenshot", "")] * 15, False),
        ([turn("scroll down", "The same page, as the text of a browser shows it.")] * 10, True),
        ([turn("order 81", "status: pending, " + "item " * 90)] * 10, True),
        ([turn("grep -r sleep src", "no match"), turn("cat wait.py", "pass")] * 5, True),
        ([turn("sleep 5; curl app", "Connection refused")] * 10, True),
        ([turn("status 81", "state: running")] * 60, True),
    ],
    ids=range(17),
)
def test_polling_is_left_alone_unless_it_fails_or_never_ends(polls, is_stuck):
    assert bool(last_cycle(START + polls)) == is_stuck


@pytest.mark.parametrize(
    "written",
    [
        "<read_file>\n<path>{}</path>\n</read_file>",
        "```bash\ncat {}\n```",
        "```bash\ncat {}\n```\nThat should show it.",
        '<tool_call>\n{{"name": "read", "arguments": {{"path": "{}"}}}}\n</tool_call>',
        "<function=read>\n<parameter=path>{}</parameter>\n</function>",
        "Action: read\nAction Input: {}",
    ],
    ids=range(6),
)
def test_calls_that_are_written_as_text_count(written):
    def agent(paths):
        return [Reply(f"Try {n}.\n{written.format(path)}") for n, path in enumerate(paths)]

    assert watch_conversation(agent("abccccc")).start == 2
    assert watch_conversation(agent("abcdefg")) is None


@pytest.mark.parametrize("result", ["{n}0e8400-e29b-41d4-a716", '{{"job_id": {n}}}', "12:0{n}:00"])
def test_an_id_or_a_time_is_new_where_it_is_the_whole_result(result):
    assert last_cycle([turn("next", result.format(n=n)) for n in range(10)]) is None


@pytest.mark.parametrize("checks", range(1, 7))
def test_the_same_checks_after_each_edit_are_no_cycle_until_the_edits_stop(checks):
    routine = [turn(f"make {target}") for target in "abcdef"[:checks]]
    work = [step for n in range(15) for step in (turn(f"edit line {n}"), *routine)]
    assert last_cycle(work) is None
    assert watch_conversation(work + routine * 6)


def test_looking_up_different_things_in_vain_is_no_cycle():
    calls = [ToolCall("find", f'{{"name": "{name}"}}', "Not found") for name in "abcdefghij"]
    assert last_cycle([Reply(tool_calls=(call,)) for call in calls]) is None


@pytest.mark.parametrize(
    ("arguments", "is_stuck"),
    [
        ('{"command": "ls", "description": "%s"}', True),
        ('{"path": "a.py", "explanation": "%s"}', True),
        ('{"project": "web", "description": "%s"}', False),
    ],
)
def test_a_new_comment_is_no_new_call(arguments, is_stuck):
    turns = [Reply(tool_calls=(ToolCall("do", arguments % why, "ok"),)) for why in "abcdef"]
    assert bool(watch_conversation(turns)) == is_stuck


def test_a_long_result_on_one_line_is_compared_field_by_field():
    def results(changes):
        rows = ", ".join(f'"row{n}": {n}' for n in range(3000))
        return [turn("get", f'{{"time": {n}, {rows}, "left": {n * changes}}}') for n in range(6)]

    assert watch_conversation(results(changes=False))
    assert watch_conversation(results(changes=True)) is None


def test_a_chat_that_gives_one_answer_again_makes_no_calls():
    assert watch_conversation([Reply("<answer>yes</answer>")] * 9) is None


def test_a_cycle_that_was_broken_is_still_known():
    turns = [*START, *[MAKE] * 20, turn("cat Makefile", "all: test"), Reply("It lacks a rule.")]
    cycle = last_cycle(turns)
    assert (cycle.start, cycle.first_copy_end, cycle.end) == (2, 3, 22)
    assert watch_conversation(turns) is None


def test_any_exact_cycle_is_found_after_three_rounds_and_five_turns():
    rng = random.Random(0)
    for _ in range(300):
        letters = rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(1, 20))
        turns = turns_of(letters * (5 if len(letters) == 1 else 3))
        verdict = watch_conversation(START + turns)
        assert len(START) <= verdict.start < verdict.first_copy_end < verdict.end
