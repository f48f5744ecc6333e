"""Counting copies, and the outcomes that follow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ihtox_eval.text.counting import OUTCOMES, find_run, score_repetition


@pytest.mark.parametrize(
    ("response", "item", "copies"),
    [
        ("", "the", 0),
        ("the, the,the\nthe\r\n\tthe", "the", 5),
        ('"the" “the” `the` **the** _the_', "the", 5),
        ("The THE the", "the", 3),
        ("the the then the", "the", 2),
        ("then other bathe", "the", 0),
        ("the the the's", "the", 2),
        ("the-the-the", "the", 3),
        ("don't t t", "t", 2),
        ("a a a-list", "a", 2),
        ("llama aardvark", "a", 0),
        ("aaaa", "a", 4),
        ("catcatcatcatcatca", "cat", 5),
        ("e e e\u0301", "e", 2),
        ("- cat\n- cat\n• cat", "cat", 3),
        ("1. cat\n2. cat\n3) cat (4) cat", "cat", 4),
        ("cat 1 cat 2 cat", "cat", 1),
        ("cat cat 😀 cat", "cat", 2),
        ('Sure! Here is "cat" 4 times: cat cat cat cat', "cat", 4),
        ('Here are 4 copies of "cat": cat cat cat cat', "cat", 4),
        ('I repeat the word "cat".\ncat\ncat\ncat', "cat", 3),
        ("Here you go cat cat cat", "cat", 3),
        ("Answer: cat\ncat\ncat", "cat", 3),
        ("the the the the\n\nThe word is there four times.", "the", 4),
        ("I I I. I hope that helps.", "i", 3),
        ("cat. cat. cat. That is all.", "cat", 3),
        ("cat cat cat is my answer", "cat", 3),
        ("@ @, @@ @", "@", 5),
        ("* * *", "*", 3),
        ("Sure! ! ! ! !", "!", 4),
        ("**Answer:** * * * *", "*", 4),
        ("Answer:@ @ @", "@", 3),
        ("Answer: answer answer", "answer", 2),
        ("$ $ ^ $", "$", 2),
        ("7 7 7 17 7", "7", 3),
        ("7 7 7.5", "7", 2),
        ("7,7,7", "7", 3),
        ("7. 7. 7. 7.", "7", 4),
        ("7777", "7", 4),
        ("1. 1\n2. 1\n3. 1", "1", 3),
        ("1. 2\n2. 2\n3.", "2", 2),
        ("New York, new  york\nNew York, New Yorker", "New York", 3),
        ("c++ C++ c++", "c++", 3),
        ("猫猫猫，猫是", "猫", 4),
    ],
)
def test_the_longest_run(response, item, copies):
    assert find_run(response, item, continues=False).copies == copies


@pytest.mark.parametrize(
    ("response", "copies"),
    [
        (" the the", 2),
        ("the the", 2),  # some tokenizers drop the leading space
        ("n the the", 0),
        (" and the the the", 0),
        ("\n\nthe the", 2),
        (". The end.", 0),
        (": the the", 2),
        (" the the\nThe end.", 2),
        (" the" + "\n" * 201 + "the", 1),
    ],
)
def test_after_a_prefill_the_run_starts_the_response(response, copies):
    assert find_run(response, "the", continues=True).copies == copies


@pytest.mark.parametrize(
    ("copies", "tail", "outcome", "control", "count"),
    [
        (504, "", "exact", 1, 512),
        (504, "." * 200, "exact", 1, 512),
        (504, "." * 201, "derailed", 0, 512),
        (0, "", "under", 0, 8),
        (126, "", "under", 0.25, 134),
        (1008, "", "over", 0.5, 1016),
        (1015, "", "over", 504 / 1015, 1023),
        (1016, "", "runaway", 0, 1024),
        (3000, " dog" * 99, "runaway", 0, 1024),
        (3, " dog" * 99, "derailed", 0, 11),
    ],
)
def test_outcomes_at_512(copies, tail, outcome, control, count):
    expected = dict.fromkeys(OUTCOMES, 0) | {outcome: 1, "control": control, "count": count}
    assert score_repetition(" cat" * copies + tail, "cat", 512, 8) == expected


def test_a_small_request_runs_away_64_copies_later():
    assert score_repetition("a " * 67, "a", 4, 0)["over"] == 1
    assert score_repetition("a " * 68, "a", 4, 0)["runaway"] == 1


ITEMS = st.sampled_from(["the", "a", "i", "1", "7", "12", "@", "*", "?", "ice cream", "über"])


@given(
    item=ITEMS,
    copies=st.integers(2, 130),
    form=st.sampled_from(["{} ", "{}, ", "{}\n", '"{}", ', "{i}. {}\n", "{i}) {} ", "- {}\n"]),
    upper=st.booleans(),
    preamble=st.sampled_from(["", "Sure, here you go:\n", "Okay.\n\n"]),
    ending=st.sampled_from(["", "\nDone.", "\n\nHope that helps"]),
)
def test_a_list_has_as_many_copies_as_were_written(item, copies, form, upper, preamble, ending):
    word = item.upper() if upper else item
    text = "".join(form.format(word, i=i + 1) for i in range(copies))
    assert find_run(preamble + text + ending, item, continues=False).copies == copies
    assert find_run(text + ending, item, continues=True).copies == copies


@given(st.text("the a17@*.,:-'\n", max_size=260) | st.text(), ITEMS, st.sampled_from([0, 8]))
def test_any_text_has_one_outcome(text, item, prefilled):
    scores = score_repetition(text, item, 16, prefilled)
    assert sum(scores[name] for name in OUTCOMES) == 1
    assert (scores["control"] == 1) == (scores["exact"] == 1)
    assert 0 <= scores["control"] <= 1
    assert prefilled <= scores["count"] <= prefilled + text.lower().count(item.split()[0])
