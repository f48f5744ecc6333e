"""The fast path saves the work that it claims to, and keeps lm-eval's rules."""

import pytest
import torch
from harness import PROMPTS, count_passes, generate, likelihoods, ours, rolling, stock
from hypothesis import given
from hypothesis import strategies as st
from tiny import save_checkpoint, tiny_model

from ihtox_eval.local import matmul, packed
from ihtox_eval.local.decoding import NgramDrafter


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    """With tied embeddings and weak layers, a model repeats the last token."""
    model = tiny_model("llama", tie_word_embeddings=True, initializer_range=0.02)
    return save_checkpoint(tmp_path_factory.mktemp("parrot"), model)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_loop_takes_few_passes(parrot, batch_size):
    lm = ours(parrot, batch_size=batch_size)
    sizes = count_passes(lm)
    assert generate(lm, ["a", "xyz"], max_gen_toks=1000) == ["a" * 1000, "z" * 1000]
    assert len(sizes) < 30
    assert sum(sizes) == 1000 + 1002


def test_speculate_false_takes_a_pass_a_token(parrot):
    lm = ours(parrot, speculate=False)
    sizes = count_passes(lm)
    generate(lm, ["a" * 20], max_gen_toks=30)
    assert sizes == [20] + [1] * 29


def test_a_stop_string_ends_a_row_inside_a_guess(parrot):
    assert generate(ours(parrot), ["b" + "a" * 40], until=["a" * 9]) == [""]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_prompts_share_their_examples(checkpoint, batch_size):
    examples = "".join(f"{i} + {i} = {2 * i}\n" for i in range(60))
    # One prompt is the start of another, whose clock starts later.
    prompts = [examples + question for question in ("1 + 2 =", "5 + 6 =", "5 + 6 = 1", "1 + 2 =")]
    lm = ours(checkpoint("mistral"), batch_size=batch_size, schedule="constant", scale=0)
    expected = generate(lm, prompts, max_gen_toks=8, min_new_tokens=0)
    sizes = count_passes(lm)
    assert generate(lm, prompts, max_gen_toks=8) == expected
    assert len(examples) > 600  # more than one pass takes
    assert len(examples) < sum(sizes) < 1.2 * len(examples)


def test_choices_share_their_question(checkpoint):
    lm = ours(checkpoint())
    sizes = count_passes(lm)
    likelihoods(lm, [("q" * 50, choice) for choice in ("abc", "de", "f")])
    assert sizes == [50 + 2 + 1]


def test_logits_are_held_in_chunks(checkpoint, monkeypatch):
    lm, text = ours(checkpoint()), "A long text. " * 30
    expected = rolling(lm, [text])
    monkeypatch.setattr(packed, "_MAX_LOGITS", 1)
    rows = []
    lm.model.lm_head.register_forward_pre_hook(lambda _, args: rows.append(args[0].shape[-2]))
    assert rolling(lm, [text]) == pytest.approx(expected)
    assert (max(rows), sum(rows)) == (64, len(text))


def test_stops_thinking_and_truncation_are_as_in_hf(checkpoint):
    path = checkpoint()
    baseline = stock(path)
    texts = generate(baseline)
    common = max({c for c in "".join(texts) if c.isascii()}, key="".join(texts).count)
    cases = [
        ({}, {"until": [common]}),
        ({"think_end_token": common}, {}),
        ({"think_end_token": baseline.tok_encode(common)[0]}, {}),
        ({"max_length": 45}, {}),
    ]
    for arguments, settings in cases:
        expected = generate(stock(path, **arguments), **settings)
        assert expected != texts
        lm = ours(path, schedule=None, batch_size=4, **arguments)
        assert generate(lm, **settings) == expected


def test_any_of_the_checkpoints_end_tokens_stops_a_row(checkpoint):
    baseline, lm = stock(checkpoint()), ours(checkpoint(), schedule=None, batch_size=4)
    unstopped = generate(lm)
    for each in (baseline, lm):
        each.model.generation_config.eos_token_id = list(range(0, 257, 8))
    assert generate(lm) == generate(baseline) != unstopped


def test_length_dependent_rotary_embeddings_go_through_generate(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    lengths = {"original_max_position_embeddings": 32, "max_position_embeddings": 128}
    path = save_checkpoint(tmp_path, tiny_model("phi3", rope_parameters=rope, **lengths))
    baseline, lm = stock(path, logits_cache=False), ours(path, schedule=None)
    assert generate(lm, max_gen_toks=20) == generate(baseline, max_gen_toks=20)
    paths = {record["path"] for record in lm.get_model_info()["ihtox"]["decoding"]}
    assert paths == {"speculative", "generate"}
    assert likelihoods(lm) == pytest.approx(likelihoods(baseline), abs=1e-4)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2"])
@pytest.mark.parametrize(("kernel", "dtype"), [("_widened", "bfloat16"), ("_onednn", "float32")])
def test_rerouted_products_round_like_torchs_own(
    checkpoint, monkeypatch, model_type, kernel, dtype
):
    if kernel == "_onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    model = ours(checkpoint(model_type), dtype=dtype, device="cpu").model
    monkeypatch.setattr(matmul, "_kernel", lambda *_: getattr(matmul, kernel))
    monkeypatch.setattr(matmul, "_CHUNK", 500)
    layer = next(m for name, m in model.named_modules() if name.endswith(("c_attn", "q_proj")))
    torch.nn.init.normal_(layer.bias)
    inputs = torch.randn(1, 9, 32, dtype=model.dtype, requires_grad=True)
    with matmul.quick_matmul(model, 9):
        rerouted = layer(inputs)
    native = layer(inputs)
    torch.testing.assert_close(rerouted, native)
    slopes = [torch.autograd.grad(output.sum(), inputs)[0] for output in (rerouted, native)]
    torch.testing.assert_close(*slopes)
    assert rerouted.grad_fn.name() != native.grad_fn.name() or (
        rerouted.grad_fn.next_functions[0][0].name() != native.grad_fn.next_functions[0][0].name()
    )


@pytest.mark.parametrize(("native", "kernel"), [(True, None), (False, matmul._widened)])
def test_bfloat16_that_onednn_would_emulate_is_widened(monkeypatch, native, kernel):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert matmul._kernel.__wrapped__(torch.device("cpu"), torch.bfloat16) is kernel


@pytest.mark.parametrize(
    ("cpu", "few_rows", "by_onednn"),
    [
        ("AVX2", True, True),
        ("AVX2", False, False),
        ("AVX512", False, True),
        ("SVE256", True, False),
    ],
)
def test_float32_products_go_to_onednn_where_it_measured_quicker(
    monkeypatch, cpu, few_rows, by_onednn
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
    kernel = matmul._kernel.__wrapped__(torch.device("cpu"), torch.float32, few_rows)
    assert kernel is (matmul._onednn if by_onednn else None)


def test_mixed_precision_and_automatic_batches_run(checkpoint):
    lm = ours(checkpoint(), mixed_precision_dtype="bfloat16", batch_size="auto")
    assert len(generate(lm, max_gen_toks=4)) == len(PROMPTS)
    assert likelihoods(lm) == pytest.approx(likelihoods(ours(checkpoint())), rel=0.05)
    assert likelihoods(lm) != likelihoods(ours(checkpoint()))


@given(st.lists(st.integers(0, 200_000), min_size=1, max_size=30, unique=True), st.integers(0, 600))
def test_the_draft_continues_any_loop(cycle, room):
    text = cycle * (2 + 10 // len(cycle))
    draft = NgramDrafter(text).draft(room)
    assert draft == (cycle * 600)[: len(draft)]
    assert min(room, 7) <= len(draft) <= room


def test_text_that_only_reuses_a_phrase_gets_no_guess():
    assert NgramDrafter([1, 2, 3, 4, 9, 8, 7, 1, 2, 3, 4]).draft(100) == []
    assert NgramDrafter([1]).draft(100) == []
