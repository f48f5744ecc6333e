import ast
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_model import Scripted, run_task

from ihtox_eval.errors import InputError
from ihtox_eval.tasks.copy_fidelity.exercises import exercises, is_exact_copy

HALVES = ("plain", "repeating")


def repeats_itself(items, length):
    """Whether some run of `length` items occurs twice without overlap."""
    runs = [tuple(items[i : i + length]) for i in range(len(items) - length + 1)]
    return any(run in runs[i + length :] for i, run in enumerate(runs))


def scores(reply, **metadata):
    results = run_task(Scripted(reply), "copy_fidelity", {"documents": 8} | metadata)["results"]
    return {
        task.removeprefix("copy_fidelity"): r["exact_match,none"] for task, r in results.items()
    }


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M-Instruct"])
@pytest.mark.real_weights
def test_only_the_repeating_half_repeats_16_of_its_tokens_and_all_fits_the_budget(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    for half in HALVES:
        for exercise in exercises(half, 100, 0) + exercises(half, 100, 1):
            tokens = tokenizer.encode(exercise.answer)
            assert repeats_itself(tokens, 16) == (half == "repeating"), exercise
            assert len(tokens) <= 150


@settings(max_examples=25)
@given(st.integers())
def test_any_seed_repeats_17_words_in_one_half_and_not_4_in_the_other(seed):
    assert all(repeats_itself(e.answer.split(), 17) for e in exercises("repeating", 8, seed))
    assert not any(repeats_itself(e.answer.split(), 4) for e in exercises("plain", 8, seed))


@settings(max_examples=25)
@given(st.sampled_from(HALVES), st.integers())
def test_an_edit_changes_exactly_one_word_of_valid_code(half, seed):
    assert {"json", "code"} <= {exercise.kind for exercise in exercises(half, 8, seed)}
    for exercise in exercises(half, 8, seed):
        if exercise.kind in ("json", "code"):
            source = exercise.question.split("```")[1].partition("\n")[2]
            (json.loads if exercise.kind == "json" else ast.parse)(exercise.answer)
            pairs = zip(source.split(), exercise.answer.split(), strict=True)
            assert sum(old != new for old, new in pairs) == 1


@pytest.mark.parametrize("half", HALVES)
def test_documents_are_seeded_distinct_and_balanced(half):
    documents = exercises(half, 100, 0)
    assert documents[:10] == exercises(half, 10, 0)
    assert len({*documents, *exercises(half, 100, 1)}) == 200
    assert list(Counter(e.kind for e in documents[:12]).values()) == [3, 3, 3, 3]


def test_a_right_copy_scores_1_with_and_without_a_prefill():
    perfect = {"": 1, "_plain": 1, "_repeating": 1}
    assert scores(lambda doc: f"\n{doc['answer']}\n```\nAnything else?") == perfect
    assert scores(lambda doc: f"Sure:\n```\n{doc['answer']}\n```\nDone.", prefill=0) == perfect


def test_a_cure_that_forbids_repeats_is_caught_by_the_repeating_half_alone():
    def stop_at_first_repeat(doc):
        words = doc["answer"].split(" ")
        while repeats_itself(words, 8):
            words.pop()
        return "\n" + " ".join(words)

    assert scores(stop_at_first_repeat) == {"": 0.5, "_plain": 1, "_repeating": 0}


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("a:\n  b", True),
        ("```json\r\na: \r\n  b\r\n```", True),
        ("```text a:\n  b", False),
        ("```\na:\nb\n```", False),
        ("```\nA:\n  b\n```", False),
        ("```\na:\n  b\n  b", False),
        ("```\na:", False),
        ("", False),
    ],
)
def test_only_white_space_at_the_ends_is_forgiven(reply, right):
    assert is_exact_copy(reply, "a:\n  b") is right


def test_the_prompt_ends_in_an_open_block_with_and_without_a_template():
    for chat in (False, True):
        lm, task = Scripted(lambda _: ""), "copy_fidelity_plain"
        (sample,) = run_task(lm, task, limit=1, apply_chat_template=chat)["samples"][task]
        joint = "<assistant>" if chat else "\n\n"
        ending = f"\n```{joint}Here is the same text, word for word:\n\n```text"
        assert sample["arguments"][0][0].endswith(ending)


def test_bad_metadata_is_refused():
    with pytest.raises(InputError, match="documents=0"):
        scores(pytest.fail, documents=0)
