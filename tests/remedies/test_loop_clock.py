import random
from unittest import mock

import pytest
from harness import HEADS, PROMPTS, generate, likelihoods, ours, rolling
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.api.instance import Instance
from reference import ScaledWeights, loop_times

from ihtox_eval.errors import InputError
from ihtox_eval.remedies import clocks
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.variant import Variant

GATE = {"clock": "loop", "schedule": "linear", "trigger": 2}
LOOPING = " so it goes," * 4 + " and then, unlike all before, the end"
tokens = st.lists(st.integers(3, 6), max_size=40)


def times(new, prompt=(9,), **settings):
    return Clock(Variant(clock="loop", **settings), prompt).times(new, 0, len(new) + 1)


@given(tokens, st.lists(tokens, max_size=4), st.integers(1, 5), st.integers(1, 6))
def test_the_clock_is_a_pure_function_of_the_text(prompt, texts, trigger, memory):
    clock = Clock(Variant(clock="loop", trigger=trigger), [2, *prompt])
    new = []
    for text in texts:  # each rolls back half of the one before
        new = new[: len(new) // 2] + text
        with mock.patch.object(clocks, "MEMORY", memory):
            found = clock.times(new, 0, len(new) + 1)
        assert found == loop_times([2, *prompt], new, trigger, memory)


def test_the_gate_opens_at_the_trigger_closes_at_once_and_reopens_sooner():
    phrase = [1, 2, 3, 4, 5, 6]
    # The second 2 ends the first repeated pair, so the second 4 is the third repeat.
    found = times([*phrase, *phrase, 7, 1, 2, 3], trigger=3)
    assert found == [0] * 10 + [1, 2, 3, 0, 0, 0, 1]


def test_a_distant_phrase_is_a_repeat_only_from_its_third_copy():
    long = list(range(10, 310))
    assert not any(times(long * 2))
    assert times(long * 3)[-1] > 0


def test_quoting_the_prompt_is_free_until_the_output_outdoes_it():
    verse = list(range(10, 30))
    assert not any(times(verse, prompt=verse * 5, trigger=1))
    assert not any(times(verse * 2, prompt=verse, trigger=1))
    assert any(times(verse * 2, trigger=1))
    assert any(times(verse * 3, prompt=verse, trigger=1))


def test_text_without_repeats_is_scored_by_the_untouched_model(checkpoint):
    text = "".join(random.Random(0).sample("abcdefghijklmnopqrstuvwxyz0123456789", 36))
    pairs = [("again again again again again", text)]
    gated, untouched = ours(checkpoint(), **GATE), ours(checkpoint(), schedule="none")
    assert likelihoods(gated, pairs) == likelihoods(untouched, pairs)


def test_gated_scores_equal_scaled_weights(any_model):
    lm = ours(**any_model, **GATE)
    prompt, new = lm.tok_encode("Say:"), lm.tok_encode(LOOPING)
    clock = loop_times(prompt, new, 2)
    reference = ScaledWeights(lm.model, HEADS, lambda step: 1 / (clock[step - 1] or 1))
    (score,) = likelihoods(lm, [("Say:", LOOPING)])
    assert score == pytest.approx(reference.likelihood(prompt, new), abs=2e-4)
    lm.set_variant(Variant.baseline())
    assert abs(score - likelihoods(lm, [("Say:", LOOPING)])[0]) > 0.01


def test_all_paths_decode_as_scaled_weights_do(looping_checkpoint):
    lm = ours(looping_checkpoint, **GATE)
    expected = []
    for text in PROMPTS[:3]:
        prompt, new, factor = lm.tok_encode(text), [], 1.0
        reference = ScaledWeights(lm.model, HEADS, None)
        logits, cache = reference.step(prompt, None, factor)
        while len(new) < 60 and new[-1:] != [0]:
            new.append(int(logits.argmax()))
            factor = 1 / (loop_times(prompt, new, 2)[-1] or 1)
            logits, cache = reference.step(new[-1:], cache, factor)
        expected.append(lm.tok_decode(new))
    fast = generate(lm, max_gen_toks=60)
    assert fast[:3] == expected
    for batch_size, speculate in [(4, True), (4, False)]:
        other = ours(looping_checkpoint, **GATE, batch_size=batch_size, speculate=speculate)
        assert generate(other, max_gen_toks=60) == fast
    # Any other setting sends the request through transformers' generate.
    assert generate(other, max_gen_toks=60, min_new_tokens=0) == fast
    assert generate(lm, max_gen_toks=60, prompt_lookup_num_tokens=8) == fast
    assert generate(ours(looping_checkpoint, schedule="none"), max_gen_toks=60) != fast


def test_beam_search_is_refused(checkpoint):
    lm = ours(checkpoint(), **GATE)
    with pytest.raises(InputError, match="beam search"):
        generate(lm, num_beams=2)
    assert "generate" not in vars(lm.model)


def test_the_gated_share_is_recorded_for_each_task(looping_checkpoint):
    lm = ours(looping_checkpoint, **GATE)

    def request(kind, task, *arguments):
        return Instance(kind, {}, arguments, 0, metadata=(task, 0, 1))

    lm.loglikelihood(
        [request("loglikelihood", "a", "Say:", LOOPING), request("loglikelihood", "b", "x", "yz")]
    )
    lm.loglikelihood_rolling([request("loglikelihood_rolling", "c", LOOPING)])
    lm.generate_until([request("generate_until", "d", p, {"max_gen_toks": 60}) for p in PROMPTS])
    new = lm.tok_encode(LOOPING)
    gated = sum(map(bool, loop_times([0], new, 2)[:-1]))
    record = lm.get_model_info()["ihtox"]["gated"]
    assert record["a"] == record["c"] == {"tokens": 85, "gated": gated, "share": gated / 85}
    assert record["b"] == {"tokens": 2, "gated": 0, "share": 0}
    assert 0 < record["d"]["share"] < 1
    assert rolling(lm, [LOOPING]) != rolling(ours(looping_checkpoint, schedule="none"), [LOOPING])


@pytest.mark.real_weights
def test_the_defaults_alone_break_a_real_loop():
    from ihtox_eval.text.loops import analyze

    lm = ours("openai-community/gpt2", schedule="none")
    prompt = ["The old mill stood by the river, and"]
    (plain,) = generate(lm, prompt, max_gen_toks=96)
    lm.set_variant(Variant(clock="loop"))
    (gated,) = generate(lm, prompt, max_gen_toks=96)
    assert (analyze(plain).kind, analyze(gated).kind) == ("exact", "none")
    said = lm.tok_encode(plain)
    clock = loop_times(lm.tok_encode(prompt[0]), said, lm.variant.trigger)
    assert gated.startswith(lm.tok_decode(said[: clock.index(1)]))
