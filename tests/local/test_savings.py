"""Packed weights, the slot cache and shared starts save work, and change no result."""

import contextlib

import numpy as np
import pytest
import torch
import transformers
from harness import PROMPTS, count_passes, generate, ours, stock
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import tiny_model

from ihtox_eval.errors import InputError
from ihtox_eval.local import kv_cache, matmul, prepacked_weights
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.kv_cache import CacheLayout, KVCache, Span
from ihtox_eval.local.packed import forward, logits_of
from ihtox_eval.local.sampling import Sampler
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.repetition_penalty import penalizing
from ihtox_eval.remedies.variant import Variant

needs_onednn = pytest.mark.skipif(not prepacked_weights._product, reason="this torch has no oneDNN")


@needs_onednn
@pytest.mark.parametrize(
    ("dtype", "widens"), [("float32", False), ("bfloat16", False), ("bfloat16", True)]
)
@torch.no_grad()
def test_packed_layers_give_the_models_logits(checkpoint, monkeypatch, dtype, widens):
    if widens:
        monkeypatch.setattr(matmul, "_kernel", lambda *_: matmul._widened)
    anatomy = ours(checkpoint("qwen2"), dtype=dtype, device="cpu").engine.loaded
    for name, bias in anatomy.model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(bias)
    groups = prepacked_weights.layers_to_prepack(anatomy)
    assert [len(group) for group in groups] == [3, 1, 2, 1] * 3 + [1]
    for length in (1, 9, 140):
        expected = anatomy.own_logits(ids := [anatomy.sample_tokens(length)]).float()
        with prepacked_weights.prepacked_weights(anatomy, groups):
            assert isinstance(matmul.quick_matmul(anatomy.model, 9), contextlib.nullcontext)
            error = anatomy.own_logits(ids).float() - expected
        assert error.norm() / expected.norm() < (1e-5 if dtype == "float32" else 0.03)
    assert not any("forward" in vars(module) for module in anatomy.model.modules())


def _watch(layer):
    layer.mlp.register_forward_hook(lambda *call: 2 * call[-1])


def _wrap(layer):
    layer.input_layernorm.forward = lambda x: 2 * x


def _exchange(layer):
    layer.mlp.act_fn = torch.nn.Tanh()


@needs_onednn
@pytest.mark.parametrize(
    ("kind", "settings", "change", "lean"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.5}, None, 3),
        ("llama", {"sliding_window": 2, "head_dim": 16}, None, 3),
        ("mistral", {}, None, 3),
        ("qwen2", {}, None, 3),
        ("llama", {}, _watch, 2),
        ("llama", {}, _wrap, 2),
        ("llama", {}, _exchange, 2),
        ("llama", {"hidden_act": "gelu"}, None, 0),
        ("qwen3", {}, None, 0),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_lean_layers_give_the_models_logits(kind, settings, change, lean, dtype):
    model = tiny_model(kind, **settings)
    for weight in (weight for weight in model.parameters() if weight.ndim == 1):
        weight += torch.randn_like(weight) / 3
    anatomy = Anatomy(model.to(dtype))
    if change:
        change(anatomy.layers[1])
    tokens, cache = anatomy.sample_tokens(40), KVCache(1)
    expected = anatomy.own_logits([tokens])[0].float()
    with prepacked_weights.prepacked_weights(anatomy, prepacked_weights.layers_to_prepack(anatomy)):
        assert sum("forward" in vars(layer) for layer in anatomy.layers) == lean
        spans = Span(0, 0, 30), Span(0, 30, 31), Span(0, 31, 40)
        hidden = [
            forward(anatomy, tokens[s.start : s.stop], CacheLayout(cache, [s])) for s in spans
        ]
        error = logits_of(anatomy, torch.cat(hidden)).float() - expected
    assert error.norm() / expected.norm() < (1e-5 if dtype == torch.float32 else 0.03)


@needs_onednn
def test_decoding_packs_within_its_limit_and_follows_changed_weights(checkpoint, monkeypatch):
    lm = ours(checkpoint(), schedule="none", batch_size=3, device="cpu")
    plain = stock(checkpoint(), device="cpu")
    calls, product = [], prepacked_weights._product
    monkeypatch.setattr(
        prepacked_weights, "_product", lambda *args: calls.append(0) or product(*args)
    )
    before = generate(lm)
    assert calls and before == generate(plain)
    for model in (lm.model, plain.model):
        model.model.layers[0].mlp.up_proj.weight.data *= -1
    assert generate(lm) == generate(plain) != before
    calls.clear()
    monkeypatch.setenv("IHTOX_PACKED_GB", "0")
    assert generate(ours(checkpoint(), schedule="none", batch_size=3, device="cpu")) == before
    assert not calls
    monkeypatch.setenv("IHTOX_PACKED_GB", "lots")
    with pytest.raises(InputError, match="IHTOX_PACKED_GB must be a number"):
        ours(checkpoint())


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2, st.floats(0, 1), st.integers(1, 9000))))
def test_the_cache_keeps_what_is_held_and_frees_the_rest(steps):
    cache, texts, like = KVCache(3), [[], [], []], torch.zeros(1, 1, 1)
    for number, (source, target, share, more) in enumerate(steps[:12], 1):
        start = int(share * len(texts[source]))
        cache.copy(source, target, start)
        texts[target] = texts[source][:start]
        assert sum(cache._written) <= 2 * sum(map(len, texts)) + 3 * 1024
        texts[target] += [number] * more
        cache.hold([Span(target, start, start + more)])
        store = cache.reserve(0, like, start + more)
        store[:, target, :, start : start + more] = number
        assert [store[1, s, 0, : len(text), 0].tolist() for s, text in enumerate(texts)] == texts


def test_a_long_row_does_not_lengthen_its_neighbours_attention():
    spans = [Span(slot, n, n + 1) for slot, n in enumerate([10, 40, 9000, 30, 20])]
    assert [len(block) for block in kv_cache._blocks(spans)] == [2, 1, 2]


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 2), max_size=9)] * 2), max_size=20))
def test_a_clock_that_is_told_what_it_knows_gives_the_same_factors(steps):
    variant, new, known = Variant(clock="loop", trigger=2), [], 0
    clock = Clock(variant, [0])
    for guess, written in steps:
        arguments = new + guess, len(new), len(new + guess) + 1
        assert clock.factors(*arguments, known) == Clock(variant, [0]).factors(*arguments)
        known, new = len(new), new + written


@pytest.mark.parametrize("limits", [{"top_p": 0.9}, {"top_k": 300, "top_p": 0.8, "min_p": 0.01}])
def test_sampling_from_a_large_vocabulary_is_transformers_own(limits):
    logits = 3 * torch.randn(1000, generator=torch.Generator().manual_seed(0))
    scores = logits[None] / 1.5
    for kind in ("TopK", "TopP", "MinP"):
        if value := limits.get(f"{kind[:3].lower()}_{kind[3].lower()}"):
            scores = getattr(transformers, f"{kind}LogitsWarper")(value)(None, scores)
    chances = scores[0].double().softmax(-1).numpy()
    assert ((Sampler(0, 1.5, **limits).chances(logits) > 0) == (chances > 0)).all()
    draws = [int(Sampler(seed, 1.5, **limits)(logits, (), ()).argmax()) for seed in range(4000)]
    counts = np.bincount(draws, minlength=1000)[chances > 0]
    assert stats.chisquare(counts, 4000 * chances[chances > 0]).pvalue > 0.001


@given(*[st.lists(st.integers(0, 29), min_size=1)] * 2, st.floats(0.5, 2))
def test_the_repetition_penalty_is_transformers_own(prompt, new, ratio):
    logits = torch.randn(30, generator=torch.Generator().manual_seed(0))
    theirs = transformers.RepetitionPenaltyLogitsProcessor(ratio)
    expected = theirs(torch.tensor([prompt + new]), logits[None].clone())[0]
    assert torch.equal(penalizing(ratio)(logits, [*prompt, 31], new), expected)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"guard": True}, True),
        ({"clock": "loop", "trigger": 10**6}, True),
        ({"clock": "loop", "trigger": 2}, False),
        ({"repetition_penalty": 1.3}, False),
        ({"schedule": "log"}, False),
    ],
)
def test_variants_share_only_what_they_leave_untouched(looping_checkpoint, settings, shares):
    lm = ours(looping_checkpoint, schedule="none", batch_size=4)
    variant = Variant(**settings).model_copy(update={"heads": "L0H1+L1H0"})
    lm.set_variant(variant)
    alone = generate(lm, PROMPTS)
    lm.engine.share_starts()
    lm.set_variant(Variant.baseline())
    untouched = generate(lm, PROMPTS)
    lm.set_variant(variant)
    sizes = count_passes(lm)
    assert generate(lm, PROMPTS) == alone
    assert (not sizes) == shares == (alone == untouched)
    lm.set_variant(Variant.baseline())
    assert generate(lm, PROMPTS) == untouched
