"""The linear-time searches against the definition of a run, checked period by period."""

import itertools
import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ihtox_eval.text.near_repeats import PHRASE, recurrence_distances, repeated_stretches
from ihtox_eval.text.periods import final_runs, triple_runs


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


@given(TEXTS, st.sampled_from([1, 7, 50, 1000]))
def test_recurrence_distances_match_a_backward_search(text, window):
    expected = []
    for at in range(len(text) - PHRASE + 1):
        last = text.rfind(text[at : at + PHRASE], max(at - window, 0), at + PHRASE - 1)
        expected.append(at - last if last >= 0 else 0)
    assert recurrence_distances(text, window).tolist() == expected


def test_recurrence_distances_hold_across_the_blocks_of_a_long_text():
    text = "".join(random.Random(0).choices("ab", weights=[3, 1], k=140_000))
    last, expected = {}, []
    for at in range(len(text) - PHRASE + 1):
        distance = at - last.get(text[at : at + PHRASE], at)
        expected.append(distance if distance <= 10_000 else 0)
        last[text[at : at + PHRASE]] = at
    assert recurrence_distances(text, 10_000).tolist() == expected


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
    assert list(repeated_stretches(np.array(distances), 60)) == expected
