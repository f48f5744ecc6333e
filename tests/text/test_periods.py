"""The linear-time searches against the definition of a run, checked period by period."""

import itertools
import random
import re
import unicodedata

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ihtox_eval.text.loops import find_loop, find_loops
from ihtox_eval.text.near_repeats import PHRASE, recurrence_distances, repeated_stretches
from ihtox_eval.text.periods import code_points, final_runs, triple_runs
from ihtox_eval.text.skeleton import WIDE, skeletons


def all_runs(text, max_period):
    """(start, end, period) of every maximal stretch of two or more copies of a primitive unit."""
    for period in range(1, min(max_period, len(text) // 2) + 1):
        start = 0
        for same, group in itertools.groupby(map(str.__eq__, text, text[period:])):
            length = len(list(group))
            unit = text[start : start + period]
            primitive = all(unit != unit[:d] * (period // d) for d in range(1, period))
            if same and length >= period and primitive:
                yield start, start + length + period, period
            start += length


def repeated(parts):
    return st.builds(
        lambda unit, copies: (unit * 7)[: int(len(unit) * copies)],
        st.lists(parts, min_size=1, max_size=3).map("".join),
        st.sampled_from([1, 1.9, 2, 2.1, 2.9, 3, 3.1, 6.5]),
    )


# Runs inside runs over a small alphabet are where a search by probes could go wrong.
TEXTS = st.lists(
    st.recursive(st.text("ab我", min_size=1, max_size=12), repeated, max_leaves=5), max_size=4
).map(lambda parts: "".join(parts)[:400])


@settings(max_examples=200)
@given(TEXTS, st.integers(1, 80), st.sampled_from([3, 20, 1000]))
def test_triple_runs_finds_each_run_once(text, min_length, max_period):
    expected = [
        (start, end, period)
        for start, end, period in all_runs(text, max_period)
        if end - start >= max(min_length, 3 * period)
    ]
    assert sorted(triple_runs(text, min_length, max_period)) == sorted(expected)


@settings(max_examples=200)
@given(TEXTS, st.integers(0, 2), st.integers(1, 60), st.sampled_from([3, 20, 1000]))
def test_final_runs_finds_each_run_that_reaches_the_stop(text, trailing, min_length, max_period):
    stop = max(len(text) - trailing, 0)
    expected = [
        (start, end, period)
        for start, end, period in all_runs(text, max_period)
        if end >= stop and stop - start >= max(min_length, 2 * period + 1)
    ]
    assert sorted(final_runs(text, stop, min_length, max_period)) == sorted(expected)


def test_the_shortest_runs_are_found_at_every_period_and_alignment():
    distinct = "".join(map(chr, range(0x100, 0x300)))
    for period, offset in itertools.product(range(1, 130), range(0, 70, 3)):
        length = max(75, 3 * period)
        text = distinct[-offset - 1 :] + (distinct[:period] * 75)[:length] + "!"
        assert list(triple_runs(text, 75, 1000)) == [(offset + 1, offset + 1 + length, period)]


def distances_in(text, window):
    offsets = np.array([0, len(text) + 1])
    found = recurrence_distances(code_points(text + " "), offsets, window)
    return found[: max(len(text) - PHRASE + 1, 0)].tolist()


@given(TEXTS, st.sampled_from([1, 7, 50, 1000]))
def test_recurrence_distances_match_a_backward_search(text, window):
    expected = []
    for at in range(len(text) - PHRASE + 1):
        last = text.rfind(text[at : at + PHRASE], max(at - window, 0), at + PHRASE - 1)
        expected.append(at - last if last >= 0 else 0)
    assert distances_in(text, window) == expected


def test_recurrence_distances_hold_across_the_blocks_of_a_long_text():
    text = "".join(random.Random(0).choices("ab", weights=[3, 1], k=140_000))
    last, expected = {}, []
    for at in range(len(text) - PHRASE + 1):
        distance = at - last.get(text[at : at + PHRASE], at)
        expected.append(distance if distance <= 10_000 else 0)
        last[text[at : at + PHRASE]] = at
    assert distances_in(text, 10_000) == expected


@given(st.lists(st.tuples(st.integers(0, 70), st.integers(1, 90)), max_size=8))
def test_repeated_stretches_match_scoring_one_character_at_a_time(pieces):
    distances = [d for new, old in pieces for d in [0] * new + [5] * old]
    covered = {at + i for at, distance in enumerate(distances) if distance for i in range(PHRASE)}
    expected, scores, start = [], [], 0
    for at in range(len(distances) + PHRASE + 100):
        if not scores:
            start = at
        scores.append((scores[-1] if scores else 0) + (1 if at in covered else -3))
        if scores[-1] <= 0 or max(scores) - scores[-1] > 120:
            if max(scores) >= 60:
                expected.append((start, start + scores.index(max(scores)) + 1))
            scores = []
    assert repeated_stretches(np.array(distances), np.array([0, len(distances)]), 60) == expected


def test_phrases_that_differ_in_two_swapped_characters_are_told_apart():
    phrase = "abcdefghijklmnopqrst"
    for i, j in itertools.combinations(range(PHRASE), 2):
        other = phrase.translate(str.maketrans(phrase[i] + phrase[j], phrase[j] + phrase[i]))
        assert not any(distances_in(f"{phrase} {other}", 100))


def plain_skeleton(text):
    kept = (unicodedata.category(c)[0] in "LMN" or 0x1F000 <= ord(c) <= 0x1FAFF for c in text)
    folded = "".join(c.casefold()[0] if keep else " " for c, keep in zip(text, kept, strict=True))
    words, numbers = [], []
    for word in re.findall(rf"[{WIDE}]|[0-9]+|[^ 0-9{WIDE}]+", folded):
        is_number = re.fullmatch("[0-9]{1,9}", word)
        words.append("# " if is_number and int(word) - 1 in numbers[-4:] else word + " ")
        numbers += [int(word)] if is_number else []
    return "".join(words)


WORDS = ["Ab", "ß", "İ", "我", "😀", "，", " ", ".\n", "\ud800", "\0", "٣", *"01239", "9" * 8, "10"]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=30).map("".join), max_size=4))
def test_skeletons_match_reading_each_text_word_by_word(texts):
    found = skeletons(texts)
    whole = "".join(chr(code % 2**21) for code in found.characters.tolist())
    each = [whole[a:b] for a, b in itertools.pairwise(found.text_offsets)]
    assert each == list(map(plain_skeleton, texts))


def test_a_text_has_the_same_loop_whatever_stands_beside_it():
    draw, kinds = random.Random(0), set()
    for _ in range(150):
        lines = [" ".join(draw.choices(WORDS, k=draw.randint(1, 25))) for _ in range(3)]
        whole = "".join(f"{n}. " * draw.randrange(2) + draw.choice(lines) for n in range(40))
        whole += lines[0] * draw.randrange(20)
        cuts = sorted(draw.choices(range(len(whole)), k=draw.choice([1, 3, 20])))
        texts = [whole[a:b] for a, b in itertools.pairwise([0, *cuts, None])]
        alone = list(map(find_loop, texts))
        assert find_loops(texts) == alone
        kinds |= {loop.kind for loop in alone}
    assert kinds == {"none", "near", "exact"}
