"""The guard's policy on scripted replies, and closing JSON."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_guard import drive

from ihtox_eval import Variant, watch
from ihtox_eval.errors import InputError
from ihtox_eval.guard.holdback import MAX_HELD
from ihtox_eval.guard.json_closing import looping_json
from ihtox_eval.text.replies import Reply

LOOP = "I am sorry about that. " * 200
HEALTHY = " ".join(f"Point {n} is {n**3:x}{chr(97 + n % 26) * (n % 5)}." for n in range(40))
ROW = '    {"name": "Ann", "city": "Lima"},\n'
STUCK_JSON = '{\n  "people": [\n    {"name": "Bo", "city": "Oslo"},\n' + ROW * 200


def closed(text, cut, floor=0):
    found = looping_json(text, cut, floor)
    return found and found.with_all_closed()


def test_a_healthy_reply_is_untouched_and_never_held():
    reply, resumes = drive([HEALTHY], streamed=(pieces := []))
    assert (reply, resumes) == (Reply(HEALTHY, ending="stop", tokens=-(-len(HEALTHY) // 4)), [])
    assert pieces[:-1] == [HEALTHY[i : i + 4] for i in range(0, len(HEALTHY), 4)]


def test_prose_goes_on_after_one_copy_with_a_penalty_that_grows():
    reply, resumes = drive(["Well. " + LOOP, " " + "No way. " * 200, " Done."])
    assert (reply.text, reply.ending) == ("Well. I am sorry about that. No way. Done.", "stop")
    assert [resume.penalty for resume in resumes] == [1.15, 1.3]
    assert reply.repairs == ("went back", "went back")
    assert resumes[-1].budget == 1000 - len(resumes[-1].text) // 4


@pytest.mark.parametrize("budget", [60, 100, 200, 5000])
def test_a_reply_that_keeps_looping_ends_as_cut_off_within_its_budget(budget):
    reply, resumes = drive([LOOP] + [" " + LOOP] * 4, budget, guard=True, guard_refund=0)
    assert (reply.text.strip(), reply.ending) == ("I am sorry about that.", "length")
    assert reply.tokens <= budget and len(resumes) <= 4 and reply.repairs[-1] == "ended"


@pytest.mark.parametrize("start", [LOOP, STUCK_JSON, ("reasoning", LOOP), ("tool_arguments", LOOP)])
@pytest.mark.parametrize("refund", [0, 0.1, 1])
@pytest.mark.parametrize("budget", [80, 170])
def test_a_refund_bounds_what_is_spent_and_never_lengthens_the_reply(start, refund, budget):
    thinks_on = [("reasoning", " " + HEALTHY)] * (start[0] == "reasoning")
    scripts = [start, *thinks_on, "\n" + HEALTHY]
    reply, resumes = drive(scripts, budget, guard=True, guard_refund=refund)
    assert reply.ending == "length" and budget <= reply.tokens <= budget * (1 + refund)
    assert (reply.tokens > budget) == (refund > 0)
    for resume in resumes:
        length = len(resume.reasoning + resume.text) / 4 + resume.budget
        # A quarter is kept for the answer while the model thinks on.
        room = 0.75 * budget if thinks_on and resume is resumes[0] else budget
        assert length <= budget and (refund < 1 or room - 5 <= length <= room + 1)


def test_a_refund_lets_a_reply_finish_that_would_have_fitted_without_its_loop():
    scripts, budget = [LOOP, " " + "No way. " * 200, " " + HEALTHY], len(HEALTHY) // 4 + 12
    assert drive(scripts, budget, guard=True, guard_refund=0)[0].ending == "length"
    reply, _ = drive(scripts, budget, guard=True, guard_refund=2)
    assert (reply.text, reply.ending) == (f"{LOOP[:23]}No way. {HEALTHY}", "stop")


def test_the_looping_list_is_closed_and_the_model_goes_on():
    reply, (resume,) = drive([STUCK_JSON, ',\n  "count": 2\n}'])
    people = [{"name": "Bo", "city": "Oslo"}, {"name": "Ann", "city": "Lima"}]
    assert json.loads(reply.text) == {"people": people, "count": 2}
    assert resume.text.endswith('"Lima"}\n  ]')


@pytest.mark.parametrize("rest", [", : oops }", "", ", ); " + LOOP])
def test_json_that_the_model_breaks_after_a_closing_ends_at_that_closing(rest):
    reply, _ = drive(["See [1]:\n```json\n" + STUCK_JSON, rest, " Done."])
    assert len(json.loads(reply.text.split("```")[1].removeprefix("json"))["people"]) == 2
    assert (reply.ending, reply.repairs[-1], reply.text[-3:]) == ("length", "ended", "```")


def test_broken_json_that_a_stream_has_sent_stays():
    reply, _ = drive([STUCK_JSON, ", : oops }"], streamed=(pieces := []))
    assert "".join(pieces) == reply.text and reply.text.endswith("oops }")


def test_json_that_cannot_go_on_is_closed_whole_and_marked():
    reply, _ = drive(["Here:\n```json\n" + STUCK_JSON], guard=True, guard_rewinds=0)
    assert len(json.loads(reply.text.split("```")[1].removeprefix("json"))["people"]) == 2
    assert reply.ending == "length"


@pytest.mark.parametrize(
    ("start", "again", "expected"),
    [
        ('{"a": 1, "b": "', "very good, ", {"a": 1, "b": "very good"}),
        ('{"a": "[", "b": [', '"x", ', {"a": "[", "b": ["x"]}),
        ('{"a": 1, "b": 1', "0", {"a": 1}),
        ('{"a": [1], "b": ', " ", {"a": [1]}),
        ('[{"a": 1}, ', '{"a": {"b": [2]}}, ', [{"a": 1}, {"a": {"b": [2]}}]),
        ('{"k": 1, ', '"a": {', {"k": 1, "a": {}}),
    ],
)
def test_closing_keeps_one_copy(start, again, expected):
    text = start + again * 30
    assert json.loads(closed(text, len(start + again))) == expected


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a ,:"\\[]{}é\n', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"{,', max_size=2), inner),
    max_leaves=8,
)


@given(VALUES, VALUES, st.sampled_from([None, 2]), st.integers(0, 40), st.data())
def test_closed_json_parses_and_keeps_what_was_sent(first, again, indent, short, data):
    whole = json.dumps({"x": first, "list": [again] * 50}, indent=indent)
    text = whole[: whole.rindex("]") - short]
    cut = data.draw(
        st.integers(
            len(whole) - 1 - (len(whole) - whole.rindex('"list"')) * 3 // 4,
            len(text) - (len(text) - whole.rindex('"list"')) // 2,
        )
    )
    floor = data.draw(st.integers(0, cut))
    mended = closed(text, cut, floor)
    parsed = json.loads(mended)
    assert mended[:floor] == text[:floor] and parsed["x"] == first
    assert parsed["list"] and all(item == again for item in parsed["list"])


@given(VALUES, st.sampled_from([None, 2]), st.sampled_from(["{}\n", "```json\n{}\n```\n"]))
def test_json_that_ended_before_the_loop_is_kept_whole(value, indent, around):
    before = around.format(json.dumps({"x": value, "last": [1, 2]}, indent=indent))
    assert closed(before + LOOP[:460], len(before) + 23) is None


@pytest.mark.parametrize("before", ['{"a": 1, "b": 2}\n', "Sort [3, 1, 2] first. "])
def test_a_loop_after_json_loses_only_its_copies(before):
    reply, _ = drive([before + LOOP, " Done."])
    assert reply.text == before + "I am sorry about that. Done."
    reply, _ = drive([before + LOOP], guard=True, guard_rewinds=0)
    assert reply.text.strip() == before + "I am sorry about that."


def test_repaired_json_that_runs_out_of_tokens_is_closed_and_stays_cut_off():
    points = dict(enumerate(HEALTHY.split(". ")))
    reply, _ = drive([STUCK_JSON, ", " + json.dumps(points)[1:]], 650, guard=True, guard_refund=0)
    parsed = json.loads(reply.text)
    assert len(parsed["people"]) == 2 and parsed["0"] == points[0] and "39" not in parsed
    assert (reply.ending, reply.repairs[-1], reply.tokens) == ("length", "ended", 650)


def test_json_that_runs_out_without_a_loop_is_left_as_it_is():
    text = json.dumps(HEALTHY.split(". "))
    reply, _ = drive([text], budget=50)
    assert (reply.text, reply.repairs) == (text[:200], ())


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "elements",
    [
        [{"name": "Ada", "city": "Lima"}, {"name": "Bob", "city": "Lima"}],
        [{"name": "Ada", "age": 3}, {"name": "Bob", "age": 41}, {"name": "Cy", "age": 5}],
        ["Sweet Treats Bakery", "Golden Crust Bakery"],
    ],
)
def test_the_element_that_loops_is_kept_once(elements, indent):
    text = json.dumps(elements + elements[-1:] * 400, indent=indent)
    reply, _ = drive([text], guard=True, guard_rewinds=0)
    assert json.loads(reply.text) == elements


@pytest.mark.parametrize("value", ["Paris", 42, True, [1], {"a": None}])
@pytest.mark.parametrize("space", ["\n", "\n  ", " "])
def test_a_loop_of_white_space_keeps_the_last_value(value, space):
    whole = {"name": "Ada", "answer": value}
    reply, _ = drive([json.dumps(whole)[:-1] + space * 4000], guard=True, guard_rewinds=0)
    assert json.loads(reply.text) == whole


@pytest.mark.parametrize(
    "before",
    [
        "The domain of f is [0, ∞). The answer is 49. ",
        'function main() {\n  "use strict";\n  const total = load();\n  // ',
        'row = {"total": compute(prices) * rate  # ',
        '{"poem": "Roses are red,\nviolets are blue.\n',
        "Qwen starts a call with `<tool_call>`. Then come its arguments. ",
        "Its reasoning follows a `<think>` tag. ",
    ],
)
def test_text_that_only_looks_like_a_structure_loses_nothing(before):
    reply, _ = drive([before + LOOP, " Done."])
    assert (reply.text, reply.repairs) == (before + LOOP[:23] + "Done.", ("went back",))


def test_a_fence_within_a_string_is_not_closed_outside_it():
    text = json.dumps({"answer": "Run this:\n```python\n" + "print(1)\n" * 400})
    reply, _ = drive([text], guard=True, guard_rewinds=0)
    assert json.loads(reply.text)["answer"].startswith("Run this:\n```python\nprint(1)")


def test_what_is_not_json_is_not_closed():
    assert closed("See [1] and {this: " + LOOP, 60) is None


@pytest.mark.parametrize(
    ("prompt", "script", "kept"),
    [
        ("", ("reasoning", LOOP), ("I am sorry about that. \n", "")),
        ("", "<think>\n" + LOOP, ("", "<think>\nI am sorry about that. \n</think>\n\n")),
        ("Hi<think>\n", LOOP, ("", "I am sorry about that. \n</think>\n\n")),
    ],
)
def test_reasoning_is_ended_and_the_answer_asked_for(prompt, script, kept):
    settings = {"guard": True, "guard_bridge": False, "guard_rethinks": 0}
    reply, (resume,) = drive([script, "It is 4."], prompt=prompt, **settings)
    assert (resume.reasoning, resume.text, resume.penalty) == (*kept, 1)
    assert reply.text.endswith("It is 4.")


@pytest.mark.parametrize("inline", [False, True])
def test_the_end_of_a_call_is_never_made_up(inline):
    arguments = '{"q": "' + LOOP
    script = "<tool_call>" + arguments if inline else ("tool_arguments", arguments)
    reply, resumes = drive([script, arguments if inline else script], guard=True, guard_rewinds=1)
    assert [resume.text for resume in resumes] == ["<tool_call>" * inline]
    assert (reply.repairs, reply.ending) == (("retried the tool calls", "ended"), "length")
    assert reply.whole_text == "<tool_call>" * inline + '{"q": "I am sorry about that. '


def test_copying_a_prompt_that_repeats_is_free_as_far_as_the_prompt_goes():
    prompt = "Copy this: " + LOOP[:920]
    assert drive([LOOP[:920]], prompt=prompt)[0].repairs == ()
    assert drive([LOOP, " Done."], prompt=prompt)[0].repairs == ("ended",)


@pytest.mark.parametrize(
    "script", ["Well. " + LOOP, STUCK_JSON, "".join(f"{n}. Add it.\n" for n in range(999))]
)
def test_a_stream_sends_just_the_final_reply(script):
    reply, _ = drive([script, "}"], streamed=(pieces := []))
    assert "".join(pieces) == reply.text and len(reply.text) < 200 and not watch(reply)


def test_a_stream_holds_back_no_more_than_its_bound():
    supervisor, sent, text = Variant(guard=True, guard_patience=9).supervise("", None), "", LOOP * 3
    for end in range(50, len(text), 50):
        supervisor.feed(text[end - 50 : end])
        sent += supervisor.release()
        assert end - len(sent) <= MAX_HELD
    assert end - len(sent) == MAX_HELD


def test_a_retry_starts_afresh_with_a_whole_budget():
    reply, resumes = drive([LOOP, LOOP, "Fine."], retries=2)
    assert (reply.text, reply.repairs) == ("Fine.", ("retried", "retried"))
    assert [(r.text, r.budget, r.number) for r in resumes] == [("", 1000, 1), ("", 1000, 2)]
    assert watch(drive([LOOP, LOOP], retries=1)[0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"guard": True, "retries": 1}, "Choose one"),
        ({"guard_penalty": 1.2}, "Add guard, such as true"),
        ({"guard": True, "guard_descales": True}, "needs a schedule"),
    ],
)
def test_settings_that_cannot_act_are_refused(settings, cause):
    assert Variant(guard=True).schedule == "none"
    with pytest.raises(InputError, match=cause):
        Variant.parse(settings)
