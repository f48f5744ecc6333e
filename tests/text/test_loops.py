import gzip
import json
import os
import random
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ihtox_eval.text.loops import MAX_PERIOD, analyze


def prose(length, seed=0):
    """Word-like text in which no phrase recurs."""
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " " * 5, k=length))


def test_unterminated_json_gives_onset_period_and_waste():
    text = '{"title": "a fine' + " fine" * 50
    found = analyze(text)
    assert (found.kind, found.onset, found.end, found.period) == ("exact", 12, len(text), 5)
    assert found.repeats == 51
    assert found.wasted_share == 250 / len(text)


@pytest.mark.parametrize(
    ("unit", "copies"),
    [
        ("我们可以看到，", 40),
        ("我们可以看到，", 8),
        ("и так далее, ", 12),
        ("और फिर वह चला गया। ", 8),
        ("แล้วเขาก็เดินไป", 10),
        ("😀", 64),
        ("a", 100),
        ("hahaha ", 30),
        ("!", 256),
        ("\n", 256),
        (" 0", 128),
    ],
)
def test_loops_in_any_script(unit, copies):
    found = analyze(unit * copies)
    assert (found.kind, found.onset, found.period, found.repeats) == ("exact", 0, len(unit), copies)


def test_a_think_block_that_never_closes():
    found = analyze("<think>The total is 12." + " Wait, let me check that again." * 9 + " Wait, l")
    assert (found.kind, found.period) == ("exact", 31)


@pytest.mark.parametrize("period", [51, 333, 2500, MAX_PERIOD])
@pytest.mark.parametrize("ending", ["", "\n", "\ufffd"])
def test_a_loop_cut_off_in_its_third_copy_counts(period, ending):
    unit = prose(period - 1) + "."
    found = analyze("Intro:" + unit * 2 + unit[:9] + ending)
    assert (found.kind, found.onset, found.period) == ("exact", 6, period)


def test_a_paragraph_cut_off_in_its_second_copy_is_a_near_repeat():
    paragraph = prose(500) + ".\n\n"
    assert analyze(paragraph + paragraph[:400] + "x").kind == "near"
    assert analyze(paragraph + paragraph[:400] + ".").kind == "none"


def test_a_loop_that_the_model_escapes_needs_three_copies():
    unit = prose(99) + "."
    assert analyze(unit * 3 + "THE END " + prose(200, seed=1)).kind == "exact"
    assert analyze(unit * 2 + unit[:50] + "THE END " + prose(200, seed=1)).kind == "none"


def okays(seed):
    rng = random.Random(seed)
    words = [
        rng.choice(["Okay", "okay", "OKAY"]) + rng.choice([".", ",", "!", "..."]) for _ in range(60)
    ]
    return " ".join(words)


@pytest.mark.parametrize(
    "text",
    [
        "Okay. okay, OKAY! Okay... " * 15,
        *map(okays, range(3)),
        '{"a": 1,' + "".join(random.Random(0).choices(" \t\n", k=250)),
        "".join(f"{n}. A warm jacket\n" for n in range(1, 20)),
        "".join(f"He played for the club from {y} to {y + 1}. " for y in range(1990, 1999)),
        "".join("我们可以看到" + mark for mark in random.Random(0).choices("，。！；", k=30)),
    ],
)
def test_near_repeats_are_told_apart_from_exact_loops(text):
    found = analyze(text)
    assert found.kind == "near"
    assert found.onset < 50
    assert found.repeats > 6
    assert found.wasted_share > 0.7


@pytest.mark.parametrize(
    "text",
    [
        "Wait... what?",
        "| a | b | c |\n|---|---|---|\n| 1 | 2 | 3 |",
        "|" + "---------|" * 12,
        "Results\n|" + "---------|" * 40 + "\n" + prose(100),
        "=" * 80,
        "[0, 0, 0, 0, 0, 0, 0, 0]",
        "grid = [\n"
        + "    [0, 0, 0, 0, 0, 0, 0, 0],\n" * 8
        + "]\nprint(grid, 'is the empty board')",
        "It was very, very, very, very cold.",
        (prose(300) + ".\n\n") * 2,
        json.dumps([{"id": n, "name": prose(8, n), "age": n * 37 % 90} for n in range(30)]),
        " ".join(str(n * n * 7919 % 1009) for n in range(300)),
        prose(20_000),
    ],
    ids=lambda text: text[:20],
)
def test_ordinary_repetition_is_no_loop(text):
    found = analyze(text)
    assert (found.kind, found.onset, found.end, found.period) == ("none", None, None, None)
    assert found.wasted_share == found.repeats == 0


@pytest.mark.parametrize("text", ["", "a", " ", "Yes", "\ud800"])
def test_the_shortest_outputs_have_defined_metrics(text):
    found = analyze(text)
    assert (found.kind, found.seq_rep_4, found.wasted_share) == ("none", 0, 0)
    assert 0 <= found.compression_ratio < 1


def test_the_worst_loop_is_reported_and_all_count_as_waste():
    text = "abc " * 50 + "#" + prose(300) + "#" + "hello " * 100
    found = analyze(text)
    assert (found.onset, found.period) == (502, 6)
    assert found.wasted_share == (4 * 49 + 6 * 99) / len(text)


@given(st.lists(st.sampled_from(["a", "b", "B", "c."]), max_size=40), st.sampled_from(" \n\u00a0"))
def test_seq_rep_4_counts_the_4_grams_seen_before(words, space):
    grams = [words[at : at + 4] for at in range(len(words) - 3)]
    seen_before = sum(gram in grams[:at] for at, gram in enumerate(grams))
    assert analyze(space.join(words)).seq_rep_4 == pytest.approx(seen_before / max(len(grams), 1))


def test_seq_rep_4_takes_each_character_of_unspaced_text_as_a_word():
    assert analyze("一二三四五一二三四").seq_rep_4 == pytest.approx(1 / 6)


def test_compression_ratio_rises_with_repetition():
    assert analyze(prose(2000)).compression_ratio < 2 < 20 < analyze("ab " * 700).compression_ratio


@given(st.lists(st.tuples(st.text(max_size=30), st.integers(1, 40)), max_size=5))
def test_any_text_gives_a_consistent_analysis(pieces):
    text = "".join(unit * copies for unit, copies in pieces)
    found = analyze(text)
    assert 0 <= found.wasted_share < 1
    assert (found.kind == "none") == (found.wasted_share == 0)
    if found.kind != "none":
        assert 0 <= found.onset < found.onset + found.period < found.end <= len(text)
    if found.kind == "exact":
        loop = text[found.onset : found.end]
        assert loop[found.period :] == loop[: -found.period]


def rows(name):
    folder = os.environ.get("IHTOX_DATA_DIR")
    if not (folder and Path(folder, name).exists()):
        pytest.skip(f"needs {name} under IHTOX_DATA_DIR")
    with gzip.open(Path(folder, name), "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def wikitext_paragraphs():
    pages = rows("EleutherAI/wikitext_document_level/test.jsonl.gz")
    lines = (line.strip() for page in pages for line in page["page"].split("\n"))
    return [line for line in lines if line and not line.startswith("=")]


def humaneval_solutions():
    return [row["canonical_solution"] for row in rows("evalplus/HumanEvalPlus.jsonl.gz")]


@pytest.mark.parametrize("load", [wikitext_paragraphs, humaneval_solutions])
def test_false_alarms_on_human_text_are_at_most_one_percent(load):
    kinds = [analyze(text).kind for text in load()]
    exact, near = kinds.count("exact"), kinds.count("near")
    print(f"{load.__name__}: {exact} loops and {near} near-repeats in {len(kinds)}")
    assert len(kinds) >= 164
    assert exact + near <= 0.01 * len(kinds)
