"""Detection against plain three-pass patching, transformers' own attention, and GPT-2's heads."""

import numpy as np
import pytest
import torch
from harness import ours
from reference import answer_logits, on_cpu, patching_effects, projections
from tiny import byte_tokenizer, tiny_model

from ihtox_eval.errors import InputError
from ihtox_eval.estimates.shares import count_of
from ihtox_eval.heads import detection
from ihtox_eval.heads.activation_patching import Experiment
from ihtox_eval.heads.detection import detect, ratio_of_sums
from ihtox_eval.heads.headfile import DetectionOptions
from ihtox_eval.heads.trials import make_trials
from ihtox_eval.local.anatomy import Anatomy

SETTINGS = DetectionOptions(method="exact", trials=6, length=20)


def grid(found, field):
    values = torch.zeros(found.model.layers, found.model.heads_per_layer)
    for scores in found.heads:
        values[scores.name] = getattr(scores, field)
    return values


def test_trials_are_the_papers_copy_task():
    tokenizer = byte_tokenizer()
    trials = make_trials(tokenizer, 257, DetectionOptions(trials=200))
    for clean, corrupt, place in trials.copies:
        assert len(set(clean)) == len(clean) - 1 == 31
        assert clean[-1] == clean[place - 1]
        assert [i for i in range(32) if clean[i] != corrupt[i]] == [place]
        assert corrupt[place] not in clean
        assert tokenizer.eos_token_id not in clean + corrupt
    assert len({trial.place for trial in trials.copies}) > 20
    assert trials == make_trials(tokenizer, 257, DetectionOptions(trials=200))
    assert trials != make_trials(tokenizer, 257, DetectionOptions(trials=200, seed=1))


def test_scores_equal_plain_calculations(any_model, monkeypatch):
    monkeypatch.setattr(detection, "_BATCH_TOKENS", 80)  # two uneven batches
    lm = ours(**any_model, attn_implementation="eager")
    found = detect(Anatomy(lm.model), lm.tokenizer, SETTINGS)
    trials = make_trials(lm.tokenizer, 257, SETTINGS)

    effects, gaps = patching_effects(lm.model, trials.copies)
    expected = effects.sum(-1) / gaps.sum()
    torch.testing.assert_close(grid(found, "importance"), expected, atol=1e-3, rtol=1e-3)
    assert expected.abs().max() > 0.05
    assert found.logit_gap == pytest.approx(float(gaps.mean()), abs=1e-5)
    assert not any(scores.estimated for scores in found.heads)

    weights = torch.stack(
        on_cpu(lm.model)(torch.tensor(trials.repeats), output_attentions=True).attentions
    )
    matching = torch.stack([weights[..., 50 + i, i + 1] for i in range(50)]).mean((0, 2))
    torch.testing.assert_close(grid(found, "prefix_matching"), matching.detach())


def test_estimates_are_the_slope_of_patching(any_model):
    lm = ours(**any_model)
    anatomy, trials = Anatomy(lm.model), make_trials(lm.tokenizer, 257, SETTINGS).copies
    with torch.no_grad():
        experiment = Experiment(anatomy, trials)
        estimate = experiment.estimate()[1, 2]

        def moved(step):
            def edit(outputs):
                outputs = outputs.clone()
                outputs[0, :, 2] += step * (
                    experiment._clean[1][0, :].chunk(4, -1)[2] - outputs[0, :, 2]
                )
                return outputs

            return experiment._rerun(1, edit)

        slope = (moved(0.01) - moved(-0.01)) / 0.02
    torch.testing.assert_close(estimate, slope.cpu(), atol=1e-3, rtol=0.02)
    assert estimate.abs().max() > 0.01


def test_copy_boost_is_the_slope_of_the_direct_path():
    """With the last MLP silent, a last-layer head acts on the logit by the direct path alone."""
    model, tokenizer = tiny_model(), byte_tokenizer()
    model.model.layers[-1].mlp.down_proj.weight.data.zero_()
    boosts = grid(detect(Anatomy(model), tokenizer, SETTINGS), "copy_boost")
    trials = make_trials(tokenizer, 257, SETTINGS).copies
    columns = projections(model)[-1].weight.data[:, 8:16]
    original, logits = columns.clone(), []
    for factor in (1.01, 0.99):
        columns.copy_(original * factor)
        ids = torch.tensor([trial.clean for trial in trials])
        logits.append(answer_logits(model, ids, trials).mean().item())
    assert boosts[-1, 1] == pytest.approx((logits[0] - logits[1]) / 0.02, abs=1e-3)
    assert abs(boosts[-1, 1]) > 0.01


def test_selected_heads_are_patched_even_when_the_estimates_mislead(monkeypatch):
    model, tokenizer = tiny_model(), byte_tokenizer()
    exact = detect(Anatomy(model), tokenizer, SETTINGS)
    shortlist = SETTINGS.model_copy(update={"method": "shortlist"})
    found = detect(Anatomy(model), tokenizer, shortlist)
    assert sum(scores.estimated for scores in found.heads) == 12 - 6
    monkeypatch.setattr(Experiment, "estimate", lambda self: 99 * self.gap.expand(3, 4, -1))
    misled = detect(Anatomy(model), tokenizer, shortlist)
    assert found.top() == misled.top() == exact.top()
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_the_standard_error_matches_the_spread_of_repeated_experiments():
    generator = torch.Generator().manual_seed(0)
    gaps = 5 + 4 * torch.randn(2000, 32, generator=generator)  # some are negative or tiny
    effects = 0.3 * gaps + torch.randn(2000, 32, generator=generator)
    ratios, errors = np.array(list(map(ratio_of_sums, effects, gaps))).T
    assert ratios.mean() == pytest.approx(0.3, abs=0.005)
    assert errors.mean() == pytest.approx(ratios.std(), rel=0.06)


@pytest.mark.parametrize(
    ("total", "percent", "count"), [(144, 2, 3), (100, 7, 7), (12, 0.1, 1), (1000, 1.1, 11)]
)
def test_the_share_is_rounded_up_to_whole_heads(total, percent, count):
    assert count_of(total, percent) == count


def test_a_model_that_cannot_copy_is_reported(caplog):
    model = tiny_model()
    detect(Anatomy(model), byte_tokenizer(), SETTINGS)
    assert "ranking of its heads is noise" in caplog.text
    model.lm_head.weight.data.zero_()
    with pytest.raises(InputError, match="can't be ranked"):
        detect(Anatomy(model), byte_tokenizer(), SETTINGS)


@pytest.mark.real_weights
def test_gpt2_has_the_published_induction_heads():
    lm = ours("openai-community/gpt2", schedule=None)
    found = detect(Anatomy(lm.model), lm.tokenizer, DetectionOptions(trials=8))
    ranked = sorted(found.heads, key=lambda scores: -scores.prefix_matching)
    published = {"L5H1", "L5H5", "L6H9", "L7H2", "L7H10"}
    assert {str(scores.name) for scores in ranked[:5]} == published
    assert ranked[4].prefix_matching > 0.75 > 0.6 > ranked[5].prefix_matching
    assert found.logit_gap > 2 * found.logit_gap_stderr
