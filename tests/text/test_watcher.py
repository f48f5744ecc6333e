"""The watcher on texts whose right verdict is known, however they are cut into pieces."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from watched_texts import HEALTHY, INTRO, STUCK, WORDS, lines, prose

from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.text.watching import Watcher, watch

SORRY = "I am sorry about that. "
ENDING = "\n\nAnyway, that is all there is to say."


def cut_off(text):
    return Reply(text, ending=Ending.LENGTH)


def streamed(text, cuts):
    """The first verdict on the way, the final one, and what the text ended inside of."""
    watcher = Watcher()
    verdicts = [watcher.feed(text[a:b]) for a, b in pairwise([0, *sorted(cuts), len(text)])]
    return next(filter(None, verdicts), None), watcher.finish(), watcher.inside


@pytest.mark.parametrize("name", STUCK)
def test_a_stuck_reply_is_found_while_it_streams_and_at_its_end(name):
    kind, text = STUCK[name]
    sure = Watcher().feed(text)
    for verdict in (sure, watch(text), watch(cut_off(text))):
        assert verdict.kind == kind
        assert 0 <= verdict.start < verdict.first_copy_end < verdict.end <= len(text)
        assert verdict.wasted == verdict.end - verdict.first_copy_end
    # Ending a reply where the watcher is sure must not change the verdict on it.
    assert watch(cut_off(text[: sure.end]))


@pytest.mark.parametrize("name", STUCK)
def test_a_reply_that_repeats_and_then_finishes_is_not_stuck(name):
    assert watch(STUCK[name][1] + ENDING) is None


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_text_is_left_alone_at_every_point(name):
    text = HEALTHY[name]
    assert Watcher().feed(text) is None
    assert watch(text) is None
    # Cut off among equal pawns, a board can't be told from a loop.
    if name != "chess board":
        assert not any(watch(cut_off(text[:end])) for end in range(50, len(text), len(text) // 12))


@pytest.mark.parametrize("name", STUCK)
def test_the_pieces_change_nothing(name):
    text = STUCK[name][1][:3300]
    rng = random.Random(0)
    whole = streamed(text, [])
    assert whole[1] == watch(text)
    assert streamed(text, rng.choices(range(len(text)), k=len(text) // 4)) == whole


FRAGMENTS = [
    "<think>",
    "</think>",
    "```",
    "```json\n",
    "\n{",
    '"a": ',
    "\n}",
    "\n",
    "1. ",
    "我",
    "`",
]
FRAGMENTS += [SORRY, " " * 30, "0, "]
TEXTS = st.lists(st.tuples(st.sampled_from(FRAGMENTS), st.sampled_from([1, 1, 2, 30]))).map(
    lambda parts: "".join(fragment * copies for fragment, copies in parts)
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TEXTS, st.integers(1, 90))
def test_the_pieces_change_nothing_in_any_mix_of_markers_and_loops(text, size):
    watcher = Watcher()
    for at in range(0, len(text), size):
        watcher.feed(text[at : at + size])
        assert watcher.inside  # Asking makes it read the markers piece by piece.
    whole = streamed(text, [])
    assert (watcher.finish(), watcher.inside) == whole[1:]
    assert streamed(text, range(0, len(text), size)) == whole
    assert whole[1] == watch(text)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TEXTS, TEXTS, st.lists(TEXTS, max_size=2), st.sampled_from(Ending))
def test_watching_equals_feeding_and_finishing(reasoning, text, arguments, ending):
    watcher = Watcher()
    watcher.feed(reasoning, "reasoning")
    watcher.feed(text)
    for index, written in enumerate(arguments):
        watcher.feed(written, "tool_arguments", index, "save")
    calls = tuple(ToolCall("save", written) for written in arguments)
    assert watcher.finish(ending) == watch(Reply(text, reasoning, calls, ending))


@pytest.mark.parametrize("seed", range(20))
def test_cutting_at_the_first_copys_end_keeps_exactly_one_copy(seed):
    rng = random.Random(seed)
    before, copy = prose(rng.randrange(30), 100 + seed), prose(rng.randint(1, 20), seed)
    text = (before + copy * 9)[: -rng.randrange(1, len(copy))]
    for verdict in (watch(text), Watcher().feed(text)):
        assert text[: verdict.first_copy_end] == before + copy
        assert (verdict.start, verdict.period) == (len(before), len(copy))


@pytest.mark.parametrize(
    "loop",
    [SORRY * 4000, lines(3000, lambda n: f"{n}. The Sweet Spot")],
    ids=["exact", "numbered"],
)
def test_a_loop_far_longer_than_the_window_is_traced_to_its_start(loop):
    assert watch(INTRO + "\n" + loop).start == len(INTRO) + 1


@pytest.mark.parametrize(
    ("text", "stuck_if"),
    [
        ("?" * 128, {Ending.LENGTH, Ending.UNKNOWN}),
        ("Total: " + "-" * 128, {Ending.LENGTH}),
        (SORRY * 12, {Ending.LENGTH, Ending.UNKNOWN}),
        (SORRY * 200, {Ending.LENGTH, Ending.UNKNOWN, Ending.STOP}),
        (", ".join(map(str, range(1, 1001))), {Ending.LENGTH}),
        (", ".join(map(str, range(1, 1024))), {Ending.LENGTH, Ending.UNKNOWN}),
        (json.dumps([{"seat": n, "state": "still free"} for n in range(60)]), set()),
        (SORRY * 2, set()),
        ("no way, " * 20 + "no way.", {Ending.LENGTH, Ending.UNKNOWN}),
        ("", set()),
    ],
    ids=range(10),
)
def test_the_ending_decides_how_much_evidence_is_needed(text, stuck_if):
    endings = [Ending.LENGTH, Ending.UNKNOWN, Ending.STOP]
    assert {ending for ending in endings if watch(Reply(text, ending=ending))} == stuck_if


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        ("", "prose"),
        ("<think>\n", "reasoning"),
        ("<think>\n```python\n", "reasoning"),
        ("<think>\n```python\n</think>\n", "prose"),
        ("Here:\n```python\n# ", "code"),
        ("```python\nprint('<think>')\n# ", "code"),
        ("```\nls\n```\n", "prose"),
        ('```json\n{"note": "', "json"),
        ('{\n  "note": "', "json"),
        ('<think>Easy.</think>\n\n[{"note": "', "json"),
        ('{\n  "a": 1\n}\n', "prose"),
        ("[00:01] ", "prose"),
    ],
)
def test_it_knows_what_it_is_inside_of(before, inside):
    watcher = Watcher()
    for character in before:
        watcher.feed(character)
    assert watcher.inside == inside
    assert watcher.feed(SORRY * 20).inside == watch(before + SORRY * 20).inside == inside


def test_the_last_part_written_decides():
    loop = SORRY * 20
    verdict = watch(Reply("\n", reasoning=loop))
    assert (verdict.part, verdict.inside, verdict.call) == ("reasoning", "reasoning", None)
    assert watch(Reply("Twelve.", reasoning=loop)) is None
    assert watch(Reply(loop, reasoning=INTRO)).part == "text"


def test_a_loop_in_arguments_is_found_although_the_server_closed_them():
    arguments = json.dumps({"path": "a.txt", "content": "fence " * 50})
    calls = (ToolCall("ls", "{}"), ToolCall("write", arguments))
    verdict = watch(Reply("Saving.", tool_calls=calls, ending=Ending.LENGTH))
    assert (verdict.part, verdict.call) == ("tool_arguments", 1)
    assert arguments[verdict.start : verdict.first_copy_end].strip() == "fence"
    assert watch(Reply(tool_calls=calls, ending=Ending.STOP)) is None


def test_one_reply_that_makes_the_same_calls_without_end_is_stuck():
    read, edit = ToolCall("read", '{"path": "a"}'), ToolCall("edit", '{"path": "a"}')
    calls = (ToolCall("ls", "{}"), *[read, edit] * 4, ToolCall("read", '{"pa'))
    verdict = watch(Reply(tool_calls=calls, ending=Ending.LENGTH))
    assert (verdict.kind, verdict.call, verdict.period) == ("cycle of calls", 3, 2)
    assert watch(Reply(tool_calls=(ToolCall("roll", "{}"),) * 10, ending=Ending.STOP)) is None


def test_a_verdict_lapses_once_the_reply_moves_on():
    watcher = Watcher()
    assert watcher.feed(SORRY * 20)
    watcher.feed(prose(10))
    assert watcher.feed("More. ") is None
    assert watcher.finish(Ending.LENGTH) is None


@pytest.mark.parametrize(
    "text",
    ["\ud800" * 300, "\0a, " * 2000, "1" * 5000 + " x " + "9" * 5000, "[" * 9000 + "]" * 9000],
    ids=["surrogates", "nulls", "huge numbers", "deep JSON"],
)
def test_odd_text_is_judged_like_any_other(text):
    assert watch(text).kind == "exact loop"


def test_an_unknown_part_is_refused():
    with pytest.raises(ValueError, match="no part 'conversation'"):
        Watcher().feed("a", "conversation")


def test_a_stop_inside_the_reasoning_is_taken_for_a_cut():
    loop = STUCK["growing chain"][1]
    for reply in (
        Reply(reasoning=loop, ending=Ending.STOP),
        Reply(f"<think>{loop}", ending=Ending.STOP),
    ):
        assert watch(reply, "Who is related to whom?").inside == "reasoning"
    assert watch(Reply(f"<think>{loop}</think>Nobody.", ending=Ending.STOP)) is None
    assert (
        watch(Reply(reasoning=SORRY * 20, tool_calls=(ToolCall("ls", ""),), ending=Ending.STOP))
        is None
    )


def test_drafts_before_a_closed_answer_are_no_loop():
    drafts = "".join(
        f"<answer>\n{order}</answer>\n"
        for order in (prose(5), prose(5).upper(), prose(5), prose(5).lower())
    )
    assert watch(drafts) is None
    assert watch(drafts[:-40])


@pytest.mark.parametrize(
    ("count", "request_", "is_stuck"),
    [(7, None, False), (9, None, True), (9, "Log it.", True), (9, "Log it nine times.", False)],
)
def test_identical_calls_in_a_reply_that_stopped(count, request_, is_stuck):
    calls = (ToolCall("shell", '{"command": "echo checked >> audit.log"}'),) * count
    assert bool(watch(Reply(tool_calls=calls, ending=Ending.STOP), request_)) == is_stuck


def test_a_very_long_passage_with_a_new_word_in_each_copy_is_stuck_at_its_end():
    passage = prose(300, 5)
    assert watch(cut_off("".join(f"{passage}Or {word}?\n" for word in WORDS[:6]) + passage[:900]))


def test_the_verdict_names_a_call_by_the_index_that_it_was_fed_with():
    watcher = Watcher()
    watcher.feed("{}", "tool_arguments", 2, "ls")
    watcher.feed('{"note": "' + SORRY * 8, "tool_arguments", 5, "save")
    assert watcher.finish(Ending.LENGTH).call == 5


@pytest.mark.parametrize("seed", range(10))
def test_a_growing_loop_is_found_wherever_it_is_cut(seed):
    rng = random.Random(seed)
    step, sign = rng.randint(1, 3), rng.choice([" ", " and ", "_", " > "])
    words = rng.sample(WORDS, 200)
    text = prose(10, seed) + lines(60, lambda n: f"We have {sign.join(words[: n * step])}.")
    for end in rng.sample(range(len(text) * 3 // 4, len(text)), 5):
        assert watch(cut_off(text[:end]))
