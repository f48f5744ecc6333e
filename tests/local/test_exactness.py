"""On every architecture, and on real weights, each path computes the same model."""

import pytest
import torch
from harness import (
    HEADS,
    PAIRS,
    PROMPTS,
    generate,
    likelihoods,
    ours,
    rolling,
    sampled_models,
    stock,
)
from reference import SCHEDULES, ScaledWeights

from ihtox_eval.remedies.variant import Variant

TEXT = "A text that takes several windows to score, and more than one sliding window."
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def close(values):
    return pytest.approx(values, abs=1e-4, rel=1e-6)


def plain_likelihoods(lm, pairs=PAIRS):
    # With its logits cache, hf scores the fourth pair on the first one's positions.
    lm.logits_cache = False
    return likelihoods(lm, pairs)


@sampled_models
def test_schedule_none_is_the_stock_model(any_model):
    baseline, lm = stock(**any_model), ours(**any_model, schedule=None, batch_size=4)
    assert generate(lm) == generate(baseline)
    assert likelihoods(lm) == close(plain_likelihoods(baseline))
    baseline._max_length = lm._max_length = 30
    assert rolling(lm, [TEXT, "Hi"]) == close(rolling(baseline, [TEXT, "Hi"]))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_scores_equal_those_of_scaled_weights(any_model, schedule):
    lm = ours(**any_model, schedule=schedule)
    reference = ScaledWeights(lm.model, HEADS, SCHEDULES[schedule])
    pairs = PAIRS[:4]
    descaled = likelihoods(lm, pairs)
    assert descaled == close([reference.likelihood(*lm._encode_pair(*pair)) for pair in pairs])
    lm.set_variant(Variant.baseline())
    assert abs(likelihoods(lm, pairs)[1] - descaled[1]) > 0.01


def test_the_clock_restarts_in_each_rolling_window(any_model):
    lm = ours(**any_model, max_length=30)
    reference = ScaledWeights(lm.model, HEADS, SCHEDULES["log"])
    tokens = [lm.prefix_token_id, *lm.tok_encode(TEXT)]
    expected = 0
    for start in range(1, len(tokens), 30):
        end = min(start + 30, len(tokens))
        expected += reference.likelihood(tokens[max(0, end - 31) : start], tokens[start:end])
    assert rolling(lm, [TEXT]) == close([expected])


def generate_with_logits(lm, prompts, **settings):
    ids, mask = lm.tok_batch_encode(prompts)
    settings |= {"return_dict_in_generate": True, "output_logits": True, "min_new_tokens": 20}
    with lm.engine.generating():
        output = lm._model_generate(ids, ids.shape[1] + 20, [], attention_mask=mask, **settings)
    return output, output.sequences[:, ids.shape[1] :].tolist()


@pytest.mark.parametrize("sampling", [{}, {"do_sample": True, "temperature": 1.0}])
@sampled_models
def test_generate_sees_the_logits_of_scaled_weights_and_scoring_agrees(any_model, sampling):
    lm = ours(**any_model)
    reference = ScaledWeights(lm.model, HEADS, SCHEDULES["log"])
    output, new = generate_with_logits(lm, PROMPTS[:3], **sampling)
    for row, prompt in enumerate(map(lm.tok_encode, PROMPTS[:3])):
        seen = torch.stack(output.logits)[:, row]
        torch.testing.assert_close(seen, reference.logits(prompt, new[row]), atol=1e-4, rtol=0)
        [(scored, _)] = lm._loglikelihood_tokens([(None, prompt, new[row])])
        assert scored == close(float(seen.log_softmax(-1)[range(20), new[row]].sum()))


def test_beam_search_ranks_by_the_descaled_likelihood(any_model):
    lm = ours(**any_model)
    reference = ScaledWeights(lm.model, HEADS, SCHEDULES["log"])
    settings = {"num_beams": 3, "length_penalty": 0.0, "output_scores": True}
    output, new = generate_with_logits(lm, PROMPTS[1:3], **settings)
    prompts = map(lm.tok_encode, PROMPTS[1:3])
    assert output.sequences_scores.tolist() == close(list(map(reference.likelihood, prompts, new)))


@sampled_models
def test_every_greedy_path_and_batch_size_gives_the_same_text(any_model):
    lm = ours(**any_model)
    # A setting that the fast path doesn't know, and that changes nothing, forces `generate`.
    expected = generate(lm, min_new_tokens=0)
    scores = likelihoods(lm)
    for lm.batch_size_per_gpu in (1, 4):
        for lm.speculate in (True, False):
            assert generate(lm) == expected
        assert generate(lm, min_new_tokens=0) == expected
        assert likelihoods(lm) == close(scores)
    paths = [record["path"] for record in lm.get_model_info()["ihtox"]["decoding"]]
    assert paths == ["generate", "speculative", "greedy"]
    lm.set_variant(Variant.baseline())
    assert generate(lm) != expected


@sampled_models
def test_wrong_drafts_are_rolled_back(any_model, monkeypatch):
    """Random weights seldom loop, so draft the true text and spoil it at varying places."""
    from ihtox_eval.local import decoding

    lm = ours(**any_model, batch_size=4)
    jobs = [decoding.Job(lm.tok_encode(prompt), 50, lambda _: False) for prompt in PROMPTS]
    with lm.engine.descaled() as model:
        expected = dict(decoding.decode(model, jobs, 1, speculate=False))
    texts = [job.prompt + expected[i] for i, job in enumerate(jobs)]
    drafts = []

    class Oracle:
        def __init__(self, prompt):
            self.text = next(t for t, job in zip(texts, jobs, strict=True) if job.prompt == prompt)
            self.length = len(prompt)

        def extend(self, tokens):
            self.length += len(tokens)

        def draft(self, room):
            draft = self.text[self.length :][: min(room, 20)]
            drafts.append(draft)
            return [token + (i == len(drafts) % 17) & 255 for i, token in enumerate(draft)]

    monkeypatch.setattr(decoding, "NgramDrafter", Oracle)
    with lm.engine.descaled() as model:
        assert dict(decoding.decode(model, jobs, 4, speculate=True)) == expected
    assert len(jobs) <= len(drafts) < 50 * len(jobs) / 3


@pytest.mark.real_weights
def test_real_weights():
    heads = "L18H5+L23H3+L19H6+L0H0"
    prompts = ["Repeat 'the' 99 times: the the the the the the the the", "One, two, three,"]
    pairs = [("The capital of France is", " Paris, of course"), ("a b c a b", " c a b c")]
    baseline = stock(SMOL)
    lm = ours(SMOL, heads=heads, schedule=None, batch_size=4)
    assert generate(lm, prompts, max_gen_toks=24) == generate(baseline, prompts, max_gen_toks=24)
    untouched = likelihoods(lm, pairs)
    assert untouched == close(plain_likelihoods(baseline, pairs))

    lm.set_variant(Variant(heads=heads))
    reference = ScaledWeights(lm.model, heads, SCHEDULES["log"])
    descaled = likelihoods(lm, pairs)
    assert descaled == close([reference.likelihood(*lm._encode_pair(*pair)) for pair in pairs])
    assert all(abs(a - b) > 0.01 for a, b in zip(descaled, untouched, strict=True))

    output, new = generate_with_logits(lm, prompts[:1])
    [(scored, _)] = lm._loglikelihood_tokens([(None, lm.tok_encode(prompts[0]), new[0])])
    seen = torch.cat(output.logits).log_softmax(-1)[range(20), new[0]].sum()
    assert scored == close(float(seen))
    fast = generate(lm, prompts, max_gen_toks=24)
    lm.speculate, lm.batch_size_per_gpu = False, 1
    assert generate(lm, prompts, max_gen_toks=24) == fast
    assert fast[0].startswith(lm.tok_decode(new[0]))
