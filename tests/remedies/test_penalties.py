import pytest
import torch
from harness import PROMPTS, generate, likelihoods, ours, rolling, stock
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.api.model import CachingLM
from tiny import byte_tokenizer
from transformers import NoRepeatNGramLogitsProcessor

from ihtox_eval.errors import InputError
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.loops import analyze, cut_at_first_loop

TOKENIZER = byte_tokenizer()
texts = st.text("ab:", min_size=1, max_size=30)


def lowered(prompt, new, **settings):
    """By how much each character's logit falls."""
    penalties = Variant(**settings).logit_edit(TOKENIZER)
    logits = penalties(torch.zeros(257), TOKENIZER.encode(prompt), TOKENIZER.encode(new))
    return {TOKENIZER.decode([i]): -value for i, value in enumerate(logits.tolist()) if value}


@pytest.mark.parametrize("settings", [{"repetition_penalty": 1.5}, {"no_repeat_ngram_size": 2}])
def test_stock_penalties_give_the_texts_of_hf(looping_checkpoint, settings):
    expected = generate(stock(looping_checkpoint), **settings)
    assert generate(ours(looping_checkpoint, schedule="none", batch_size=4, **settings)) == expected
    assert generate(stock(looping_checkpoint)) != expected


@given(texts, st.text("ab:", max_size=30), st.integers(1, 5), st.sampled_from([257, 98]))
def test_the_ban_on_ngrams_is_that_of_transformers(prompt, new, size, vocabulary):
    prompt, new = TOKENIZER.encode(prompt), TOKENIZER.encode(new)
    logits = torch.arange(float(vocabulary))
    expected = NoRepeatNGramLogitsProcessor(size)(torch.tensor([prompt + new]), logits[None])[0]
    edit = Variant(no_repeat_ngram_size=size).logit_edit(TOKENIZER)
    assert torch.equal(edit(logits, prompt, new), expected)


def test_the_frequency_penalty_counts_the_output_alone():
    assert lowered("xxxa", "aab", frequency_penalty=0.5) == {"a": 1.0, "b": 0.5}
    assert lowered("xxxa", "", frequency_penalty=0.5) == {}


def test_the_presence_penalty_counts_each_token_of_the_output_once():
    assert lowered("xxxa", "aab", presence_penalty=0.5) == {"a": 0.5, "b": 0.5}


@given(texts, texts, st.integers(1, 3))
def test_dry_follows_its_formula(prompt, new, allowed):
    text, expected = prompt + new, {}
    for letter in "ab":
        ends = [text[-n:] for n in range(allowed, len(text)) if ":" not in text[-n:]]
        if lengths := [len(end) for end in ends if end + letter in text]:
            expected[letter] = 0.8 * 1.75 ** (max(lengths) - allowed)
    found = lowered(prompt, new, dry_multiplier=0.8, dry_allowed_length=allowed)
    assert found == pytest.approx(expected, rel=1e-5)


def test_dry_stays_finite_on_a_long_run():
    assert 1e6 < lowered("a" * 3000, "a", dry_multiplier=0.8, dry_base=1e9)["a"] < 1e38


@pytest.mark.parametrize("settings", [{"dry_multiplier": 0.8}, {"cut": True}])
def test_a_penalty_or_cut_alone_descales_nothing_and_has_no_likelihoods(checkpoint, settings):
    lm = ours(checkpoint())
    lm.set_variant(Variant.parse(settings))
    assert lm.get_model_info()["ihtox"]["heads"] == []
    with pytest.raises(InputError, match="generated text alone"):
        likelihoods(lm)
    with pytest.raises(InputError, match="generated text alone"):
        rolling(lm, ["some text"])


def test_cutting_keeps_one_copy_of_the_first_loop():
    start, first, worse = (
        "It began well. ",
        "The bell rang once more. ",
        "Nobody came to the door. ",
    )
    # The loop starts at the ". " that ends the first sentence too.
    assert cut_at_first_loop(start + first * 7 + "Then: " + worse * 30) == start + first[:-2]
    assert cut_at_first_loop(start + first * 2) == start + first * 2


@pytest.mark.parametrize("settings", [{}, {"min_new_tokens": 0}])
def test_cut_ends_looping_outputs_also_from_the_cache(looping_checkpoint, tmp_path, settings):
    settings |= {"max_gen_toks": 600}
    whole = generate(ours(looping_checkpoint, schedule="none"), PROMPTS[:2], **settings)
    assert any(analyze(text).kind != "none" for text in whole)
    lm = CachingLM(ours(looping_checkpoint, schedule="none", cut=True), str(tmp_path / "c.db"))
    for _ in range(2):
        assert generate(lm, PROMPTS[:2], **settings) == list(map(cut_at_first_loop, whole))


def test_records_name_only_the_remedies_in_use():
    assert list(Variant().model_dump()) == [
        "schedule",
        "c",
        "scale",
        "heads",
        "top_percent",
        "clock",
    ]
    for settings in ({"clock": "loop"}, {"dry_multiplier": 1.0}, {"cut": True, "c": 3}):
        variant = Variant.parse(settings)
        assert settings.items() <= variant.model_dump().items()
        assert Variant.parse(variant.model_dump()) == variant
