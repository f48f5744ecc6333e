"""Seeded sampling: fair draws, and the same text on every path and at every batch size."""

import numpy as np
import pytest
import torch
from harness import PROMPTS, generate, ours, stock
from scipy import stats

from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.harness.engines import engine_for
from ihtox_eval.local.sampling import Sampler

CHANCES = np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, CHANCES * [1, 1, 0, 0, 0, 0]),
        ({"top_p": 0.7}, CHANCES * [1, 1, 1, 0, 0, 0]),
        ({"min_p": 0.2}, CHANCES * [1, 1, 1, 1, 0, 0]),
        ({"temperature": 0.5, "min_p": 0.2}, CHANCES**2 * [1, 1, 0, 0, 0, 0]),
    ],
)
def test_draws_follow_the_distribution_over_seeds_and_positions(settings, weights):
    logits = torch.tensor(CHANCES).log()
    samplers = [Sampler(seed, **settings) for seed in range(40)]
    draws = [int(sample(logits, (), [0] * n).argmax()) for sample in samplers for n in range(50)]
    counts, possible = np.bincount(draws, minlength=6), weights > 0
    assert not counts[~possible].any()
    expected = weights[possible] / weights.sum() * len(draws)
    assert stats.chisquare(counts[possible], expected).pvalue > 0.001


def test_top_p_of_zero_keeps_the_likeliest_token():
    logits = torch.tensor(CHANCES).log()
    assert {int(Sampler(seed, top_p=0.0)(logits, (), []).argmax()) for seed in range(40)} == {0}


def sampled(lm, first_seed=0, **settings):
    settings = {"until": [], "max_gen_toks": 40, "temperature": 0.1, "top_p": 0.9} | settings
    requests = [
        Request(prompt, settings | {"seed": seed})
        for seed, prompt in enumerate(PROMPTS, first_seed)
    ]
    return [reply.text for reply in engine_for(lm).generate(requests)]


@pytest.mark.parametrize("variant", [{"schedule": "none"}, {}, {"frequency_penalty": 0.02}])
def test_a_run_repeats_on_every_path_and_batch_size(looping_checkpoint, variant):
    lm = ours(looping_checkpoint, **variant)
    expected = sampled(lm)
    assert expected != generate(lm) and expected != sampled(lm, first_seed=9)
    for lm.batch_size_per_gpu, lm.speculate in [(4, True), (6, False)]:
        assert sampled(lm) == expected
        assert sampled(lm, min_new_tokens=0) == expected  # through transformers' generate
    if lm.variant.is_untouched:
        assert sampled(stock(looping_checkpoint, batch_size=3)) == expected


def test_variants_share_their_draws(looping_checkpoint):
    plain = ours(looping_checkpoint, schedule="none")
    faint = ours(looping_checkpoint, schedule="none", presence_penalty=1e-6)
    assert sampled(faint, temperature=1.0) == sampled(plain, temperature=1.0)


def test_the_results_record_the_sampler(looping_checkpoint):
    sampled(lm := ours(looping_checkpoint))
    (record,) = lm.get_model_info()["ihtox"]["decoding"]
    assert record["path"] == "speculative"
    assert record["settings"].items() >= {"do_sample": True, "top_p": 0.9, "top_k": None}.items()
    with pytest.raises(InputError, match="no num_beams"):
        sampled(lm, num_beams=2)
