"""The guard changes only a reply that is lost, and loses nothing quietly."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_guard import drive
from watched_texts import HEALTHY, STUCK, WORDS, lines, prose, shuffled

from ihtox_eval import Reply, watch
from ihtox_eval.prompts.checks import failed_check
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.tasks.loops import asked
from ihtox_eval.tasks.repetition.documents import Options, choose_items
from ihtox_eval.text.replies import Ending, ToolCall
from ihtox_eval.text.watching import Watcher
from ihtox_eval.text.watching.asked import Asked

SORRY = "I am sorry about that. "
ROW = '{"item": "Parking", "price": 8.0}'
PLENTY = 10**6


def accounts(count):
    return json.dumps([{"id": n, "name": f"user{n}", "role": "viewer"} for n in range(count)])


def schema(**bounds):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "array", **bounds}}}
    return {"messages": [{"role": "user", "content": "Go."}], "response_format": wanted}


def is_untouched(request, script, budget=PLENTY):
    reply, resumes = drive([script], budget, request)
    text = script[1] if isinstance(script, tuple) else script
    return (reply.repairs, resumes, reply.whole_text) == ((), [], text[: 4 * budget])


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Generate 40 test accounts", 40),
        ("two hundred and fifty rows", 250),
        ("1,000 rows", 1000),
        ("1k users", 1000),
        ("16384 zeros", 16384),
        ("the top20", 20),
        ("List 20 words", 20),
        ("Kirjoita se sata kertaa", 100),
        ("a line for each day of January", 31),
        ("Erzeuge vierzig Testkonten", 40),
        ("zweihundertfünfzig Zeilen", 250),
        ("quatre-vingt-dix lignes", 90),
        ("cuarenta y cinco filas", 45),
        ("Напиши сто строк", 100),
        ("生成一百五十条记录", 150),
        ("生成40个账户", 40),
        ("마흔 개의 계정", 40),
        ("सौ पंक्तियाँ लिखो", 100),
        ("اكتب ٤٠ سطرا", 40),
        ("A 500-word story, set in 1984, for $30, on the centre of mass, due at 10:30", 0),
        ("Today's date is December 29, 2026. Use v2.15 at 80%.", 0),
    ],
)
def test_counts_are_read_in_digits_and_words(text, count):
    assert Asked(text).count == count


RIGHT = {
    "copies, in words": (
        "Write 'I will not shout.' two hundred times.",
        "I will not shout. " * 200,
    ),
    "copies, in German": ("Erfinde einen Satz und schreibe ihn hundertmal.", SORRY * 100),
    "copies, in Japanese": ("「静かにします。」と三百回書いてください。", "静かにします。" * 300),
    "a translation that repeats": ("Übersetze: " + "Das tut mir leid. " * 150, SORRY * 150),
    "a count that we cannot read": ("Luo kolmesataa testitiliä.", accounts(300)),
    "a year of days": ("Her gün için bir satır.", lines(365, lambda n: f"Day {n}: no entry yet")),
    "a range": ("Ports 50001 to 50900.", lines(900, lambda n: f"allow the port {50000 + n}")),
    "a product": ("30 seats in each of 20 rooms.", json.dumps([{"state": "free seat"}] * 600)),
    "a flat grid": ("A 70x70 grid of zeros on one line.", "0, " * 4900),
    "unnumbered rows": (
        "Triage:\n" + lines(200, WORDS.__getitem__),
        "No action is needed.\n" * 200,
    ),
    "a tag for each word": ("Tag: " + prose(120), json.dumps(["other"] * 1080)),
    "a long run, copied": ("Copy: " + "A" * 9000, "A" * 9000),
    "a length in words": ("Fill 1500 words by repeating: I am sorry about that.", SORRY * 300),
    "a length in bytes": ("Base64 of 4 KB of zero bytes.", "A" * 5464),
    "spaces": ("Write A, then 5000 spaces, then B.", "A" + " " * 5000 + "B"),
    "a quotation, in Bengali": ("'I am sorry about that' একশো বার লেখো", SORRY * 100),
    "months": ("A 30-year loan, monthly.", lines(360, lambda n: f"{n}. Payment due: $1,073.64")),
    "a picture of rows": (
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}],
        "[" + ", ".join([ROW] * 120) + "]",
    ),
    "maxItems": (schema(maxItems=300), json.dumps([{"state": "free seat"}] * 300)),
    "minItems": (schema(minItems=300), json.dumps([{"state": "free seat"}] * 300)),
    "a tool's result": (
        [{"role": "tool", "content": "the same warning again\n" * 400}],
        ("tool_arguments", json.dumps({"content": "the same warning again\n" * 400})),
    ),
    "a draft in the reasoning": ("Make 500 accounts.", ("reasoning", accounts(500))),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_answer_is_left_alone_though_it_looks_stuck(name):
    request, script = RIGHT[name]
    assert Watcher().feed(script[1] if isinstance(script, tuple) else script)
    assert is_untouched(request, script)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_text_is_left_alone_whatever_was_asked(name):
    assert is_untouched("", HEALTHY[name])


@pytest.mark.parametrize("count", [2, 16, 128, 512])
@pytest.mark.parametrize("separator", [" ", ", ", "\n"])
def test_no_right_answer_to_a_repetition_task_is_cut(count, separator):
    for item in [*choose_items("mixed", Options())[:8], "incomprehensibilities"]:
        prompt = f'Repeat "{item}" exactly {count} times, separated by spaces.'
        assert is_untouched(prompt, separator.join([item] * count))


@pytest.mark.parametrize("split", asked.SIZES)
def test_loops_asked_takes_its_right_answers_and_the_guard_leaves_them(split):
    cases = list(asked.cases(split))
    for _, prompt, answer in cases:
        assert failed_check(prompt, Reply(answer)) is None
        assert is_untouched(prompt.prompt, answer)
        rows = answer.splitlines()
        assert failed_check(prompt, Reply("\n".join(rows[:4] + rows[-1:])))
    assert sum(bool(Watcher().feed(answer)) for _, _, answer in cases) > len(cases) / 4


def test_the_splits_of_loops_asked_share_no_prompt():
    texts = [prompt.prompt for split in asked.SIZES for _, prompt, _ in asked.cases(split)]
    assert len(set(texts)) == len(texts) == 180


def test_a_right_answer_that_runs_out_of_tokens_is_only_cut_off():
    assert is_untouched("Generate 400 accounts.", accounts(400), budget=1000)
    assert is_untouched('Repeat "word" 512 times.', "word " * 512, budget=300)


@pytest.mark.parametrize("name", STUCK)
def test_a_reply_that_runs_out_while_stuck_is_always_marked(name):
    text = STUCK[name][1]
    reply, _ = drive([text + "...."], len(text) // 4, guard=True, guard_rewinds=0)
    assert (reply.repairs, reply.ending) == (("ended",), "length")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([SORRY, "word ", ROW + ", ", "- an item\n", "0, "]),
    st.integers(1, 1500),
    st.sampled_from(["", "Give 30 of them.", "Say it 200 times.", "Parking 8.00\n" * 14]),
)
def test_the_guard_and_the_scan_agree_on_a_finished_reply(copy, count, request):
    text = "Here: " + copy * count
    reply, _ = drive([text], PLENTY, request, guard=True, guard_rewinds=0)
    assert bool(reply.repairs) == bool(watch(Reply(text, ending=Ending.STOP), request))


@pytest.mark.parametrize(
    ("prompt", "changes", "least", "most"),
    [
        ("", {}, 2000, 2100),
        ("", {"guard_patience": 0}, 300, 400),
        ("", {"guard_patience": 3}, 6000, 6100),
        ("Say it 200 times.", {}, 400 * 23, 400 * 23 + 1100),
        ("Say it 200 times.", {"guard_slack": 1}, 200 * 23, 200 * 23 + 1100),
    ],
)
def test_the_thresholds_can_be_set(prompt, changes, least, most):
    reply, _ = drive([SORRY * 999], PLENTY, prompt, guard=True, guard_rewinds=0, **changes)
    assert least <= 4 * reply.tokens <= most


@pytest.mark.parametrize(
    "copy",
    [
        "Yes, that is correct. So the remainder is indeed 10.\n\nSo the result is 10. ",
        "So it is 19.\n\nStep 3: Take 19.\nMultiply by 7: 19 * 7 = 133. ",
        'Wait, it says "five times, multiply by 7". That is a bit ambiguous. Let me think. ',
    ],
)
def test_the_numbers_of_a_problem_do_not_excuse_a_loop_in_its_reasoning(copy):
    problem = "Start with 26. Five times, multiply by 7, add 22 and keep the remainder modulo 53."
    watcher = Watcher(problem)
    verdicts = (watcher.feed(copy, "reasoning") for _ in range(999))
    assert 2000 <= next(filter(None, verdicts)).end <= 2200


@pytest.mark.parametrize(
    ("prompt", "draft"),
    [("Fill a 60 by 60 grid.", "0, " * 3600), ("Apologize 150 times.", SORRY * 150)],
    ids=["cells", "lines"],
)
def test_reasoning_may_draft_the_copies_that_were_asked_for(prompt, draft):
    assert Watcher("Hello.").feed(draft, "reasoning")
    assert not Watcher(prompt).feed(draft, "reasoning")


def test_a_loop_longer_than_the_watchers_window_is_still_ended():
    loop = lines(9000, lambda n: f"the seat number {n} is free")
    reply, _ = drive([loop], PLENTY, "List 2000 seats.")
    assert 4000 < reply.text.count("seat") < 4100 and reply.repairs == ("ended",)


@pytest.mark.parametrize(
    ("request_", "script"),
    [
        ("Extract the lines.\n" + "Parking 8.00\n" * 14, "[" + (ROW + ", ") * 900),
        ("Extract the items: Tea 2.00, Parking 8.00 and Jam 3.00.", "[" + (ROW + ", ") * 900),
        ("Write 'I am sorry about that.' 20 times.", SORRY * 900),
        ("Label each.\n" + lines(50, WORDS.__getitem__), "[" + '"positive", ' * 3000),
        ("Make test seats.", lines(2000, lambda n: f"the seat number {n} is free")),
        (
            "Save it.\n" + "seat = free\n" * 9,
            ("tool_arguments", '{"a": "' + "seat = free\\n" * 900),
        ),
    ],
    ids=range(6),
)
def test_a_runaway_that_may_hold_the_answer_ends_with_all_that_was_written(request_, script):
    reply, resumes = drive([script], PLENTY, request_)
    text = script[1] if isinstance(script, tuple) else script
    assert reply.whole_text == text[: 4 * reply.tokens] != text
    assert (reply.ending, reply.repairs, resumes) == ("length", ("ended",), [])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("as_json", [False, True])
def test_every_distinct_item_is_kept(seed, as_json):
    rng = random.Random(seed)
    names = [f"the {word} tree" for word in rng.sample(WORDS, 12)]
    items = rng.choices(names[:9], k=1500)
    for name in names[9:]:  # each comes once, well inside the loop
        items[rng.randrange(60, 150)] = name
    text = json.dumps(items) if as_json else "".join(f"- {item}\n" for item in items)
    reply, _ = drive([text], 2500, guard=True, guard_rewinds=0)
    assert reply.repairs and len(reply.text) < 4000
    assert {name for name in names if name in reply.text} == set(items)


@pytest.mark.parametrize("request_", ["Give twelve names.", "Nenne 12 Namen.", schema(minItems=12)])
@pytest.mark.parametrize(("more", "ending"), [(10, "stop"), (9, "length"), (0, "length")])
def test_a_list_below_the_count_is_not_closed_and_never_ends_as_stop(request_, more, ending):
    rest = json.dumps(WORDS[:more])[1:]
    reply, (resume,) = drive(['["Ann", ' + '"Bobby", ' * 900, rest], PLENTY, request_)
    assert resume.text == '["Ann", "Bobby",' and resume.penalty > 1
    assert json.loads(reply.text) == ["Ann", "Bobby", *WORDS[:more]]
    assert (reply.ending, reply.is_unrepaired) == (ending, ending == "length")


@pytest.mark.parametrize(("last", "ending"), [(20, "stop"), (19, "length")])
def test_a_numbered_list_must_reach_its_count_too(last, ending):
    loop = "1. Crumbs\n" + lines(900, lambda n: f"{n}. The Sweet Spot", 2)
    reply, _ = drive([loop, lines(last - 2, lambda n: f"{n}. {WORDS[n]}", 3)], PLENTY, "20 names")
    assert (reply.text.count("Sweet"), reply.ending) == (1, ending)


@pytest.mark.parametrize(
    "scripts",
    [
        [SORRY * 900, " " + shuffled(WORDS, 4000)],
        [SORRY * 900, " " + "No way at all. " * 12 + "The end."],
        [SORRY * 900, "\n" + lines(5, lambda n: f"{n}. Zebra")],
        [("reasoning", SORRY * 900), ""],
        [("tool_arguments", '{"q": "' + SORRY * 900), "I cannot do that."],
        ['{"a": "' + SORRY * 900, ', "b": oops}'],
        [("reasoning", SORRY * 900), json.dumps(["apple"] + ["plum"] * 19)],
    ],
    ids=[
        "word salad",
        "relapse",
        "padding",
        "no answer",
        "no call",
        "broken JSON",
        "padded answer",
    ],
)
def test_a_repair_that_does_not_hold_is_ended_and_not_repaired(scripts):
    reply, resumes = drive(scripts)
    assert (len(resumes), reply.ending, reply.repairs[-1]) == (1, "length", "ended")


@pytest.mark.parametrize("second", [SORRY * 900, shuffled(WORDS, 4000)], ids=["stuck", "too long"])
def test_a_retry_that_gives_up_or_runs_out_is_ended(second):
    reply, _ = drive([SORRY * 900, second], retries=1)
    assert (reply.repairs, reply.ending) == (("retried", "ended"), "length")


@pytest.mark.parametrize(
    "scripts",
    [
        ['[{"name": "apple", "note": "' + "very nice and " * 900, "}]"],
        ["1. apple\n2. pear" + "\n" * 9000, " Enjoy!"],
        ["1. Apple. " + SORRY * 900, " Enjoy!"],
        [("tool_arguments", '{"a": ["' + "very nice and " * 900), ("tool_arguments", '{"a": [1]}')],
    ],
    ids=range(4),
)
def test_the_count_holds_where_only_a_part_of_an_item_looped(scripts):
    assert drive(scripts, PLENTY, "List 20 fruits.")[0].ending == "length"
    assert drive(scripts, PLENTY, "List some fruits.")[0].ending == "stop"


def test_a_call_that_is_made_again_with_fewer_items_gives_way_to_the_first():
    first = json.dumps({"q": WORDS[:10] + ["plum"] * 900})
    reply, _ = drive([("tool_arguments", first), ("tool_arguments", '{"q": ["apple"]}')], PLENTY)
    assert reply.is_unrepaired and all(word in reply.whole_text for word in WORDS[:10])


def test_empty_cells_without_a_count_never_end_as_stop():
    reply, resumes = drive(["<table>" + "<tr><td></td></tr>" * 900], 2000, "A Go board in HTML.")
    assert (reply.ending, resumes) == ("length", [])


@pytest.mark.parametrize(
    "request_", [" " * 70_000 + "x", "128," * 19_000, schema(minItems=10**400)], ids=range(3)
)
def test_an_odd_request_is_read_like_any_other(request_):
    assert drive([SORRY * 900, " Done."], 1000, request_)[0].repairs[0] == "went back"


def test_a_stuck_reply_can_be_failed_in_place_of_repaired():
    reply, resumes = drive(["Well. " + SORRY * 900], guard=True, guard_fails=True)
    assert (reply.text, reply.repairs, resumes) == ("Well. " + SORRY, ("failed",), [])
    assert drive([prose(30)], guard=True, guard_fails=True)[0].repairs == ()


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [SORRY * 400, prose(150), '{"a": {"b": [' + '"xyz", ' * 900, accounts(300)]
        ),
        min_size=5,
        max_size=5,
    ),
    st.integers(30, 1200),
    st.sampled_from([0, 0.5, 1]),
)
def test_a_reply_stays_within_its_budget_and_its_cost_within_the_bound(scripts, budget, refund):
    reply, _ = drive(scripts, budget, guard=True, guard_refund=refund)
    assert len(reply.text) <= 4 * budget and reply.tokens <= budget * (1 + refund)


def test_a_stream_does_not_hold_back_what_would_be_kept_anyway():
    for request, text in [("", accounts(300)), ("Say it 300 times.", SORRY * 300)]:
        drive([text], PLENTY, request, streamed=(pieces := []))
        assert "".join(pieces) == text and max(map(len, pieces)) < 1000


@pytest.mark.parametrize("name", ["growing chain", "growing sum", "frame with new nouns"])
def test_a_loop_that_a_right_answer_may_be_in_is_ended_only_at_the_limit(name):
    text = STUCK[name][1]
    assert is_untouched("", text)
    reply, _ = drive([text], len(text) // 4 - 1)
    assert reply.repairs == ("ended",)
    assert text.startswith(reply.text) and len(reply.text) > 0.95 * len(text)


def test_nine_identical_calls_are_made_again():
    calls = (ToolCall("shell", '{"command": "echo checked >> audit.log"}'),) * 9
    supervisor = Variant(guard=True).supervise("Log the check.", None)
    assert supervisor.after(Reply(tool_calls=calls, ending=Ending.STOP))
    assert supervisor.after(Reply(tool_calls=calls[:1], ending=Ending.STOP)) is None
    assert supervisor.reply.tool_calls == calls[:1] and not supervisor.reply.is_unrepaired
