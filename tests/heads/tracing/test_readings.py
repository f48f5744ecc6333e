"""What a replay reads, against plain passes of the whole model."""

import copy

import pytest
import torch
from harness import HEADS, ours
from reference import SCHEDULES, ScaledWeights, on_cpu, projections

from ihtox_eval.errors import InputError
from ihtox_eval.heads.tracing.replay import replay
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.head_scaling import descale
from ihtox_eval.remedies.descaling import parse_heads
from ihtox_eval.remedies.variant import Variant

PROMPT = list(b"The quick brown fox")  # past the sliding window
NEW = list(b" ab ab ab, a dog")
ENDS = [0, 7]


@pytest.fixture(autouse=True)
def _several_spans(monkeypatch):
    monkeypatch.setattr("ihtox_eval.heads.tracing.replay._SPAN", 7)


@pytest.fixture(scope="module")
def model(any_model):
    """Fresh norms have a gain of 1 and fresh biases are 0, which would hide mistakes with both."""
    model = ours(**any_model).model
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator).to(
                model.device
            )
    return model


def read(model, schedule="none", sampled=(), prompt=PROMPT):
    heads = [] if schedule == "none" else parse_heads(HEADS)
    with descale(Anatomy(model), Variant(schedule=schedule), heads) as descaled:
        return replay(descaled, prompt, NEW, ENDS, sampled)


def centred(logits):
    return logits[range(len(NEW)), NEW] - logits.mean(-1)


def frozen(norm, whole):
    """The linear part of `norm` at the scale of `whole`, found from the norm's own outputs."""
    is_centring = isinstance(norm, torch.nn.LayerNorm)

    def centre(x):
        return x - x.mean(-1, keepdim=True) if is_centring else x

    shift = norm(torch.zeros_like(whole))
    gain = (norm(whole) - shift) / centre(whole)
    return lambda part: gain * centre(part)


@torch.no_grad()
def decompose(model):
    """At each step: the raw centred logit, each head's part of it, and that of everything else."""
    model = on_cpu(model)
    model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
    seen, modules = {}, dict(model.named_modules())
    for module in modules.values():
        module.register_forward_hook(lambda m, args, out: seen.setdefault(m, (args, out)) and None)
    model(torch.tensor([PROMPT + NEW[:-1]]))

    def given(module):
        return seen[module][0][0][0, len(PROMPT) - 1 :]

    def made(module):
        return seen[module][1][0, len(PROMPT) - 1 :]

    layers = [modules[name.removesuffix(".mlp")] for name in modules if name.endswith(".mlp")]
    *_, final = (module for name, module in modules.items() if "Norm" in type(module).__name__)
    is_gemma = model.config.model_type.startswith("gemma")
    width = model.config.num_attention_heads
    heads, rest = [], given(layers[0])
    for layer, projection in zip(layers, projections(model), strict=True):
        weight = (
            projection.weight.T if isinstance(projection, torch.nn.Linear) else projection.weight
        )
        after = (
            frozen(layer.post_attention_layernorm, made(projection)) if is_gemma else torch.clone
        )
        slices = zip(given(projection).chunk(width, -1), weight.chunk(width), strict=True)
        heads += [after(outputs @ rows) for outputs, rows in slices]
        rest = rest + made(layer.post_feedforward_layernorm if is_gemma else layer.mlp)
        rest = rest + (0 if projection.bias is None else projection.bias)
    unembed, scale = model.get_output_embeddings(), frozen(final, given(final))
    rows = unembed.weight[NEW] - unembed.weight.mean(0)
    parts = (scale(torch.stack(heads)) * rows).sum(-1).T
    others = centred(unembed(scale(rest) + final(torch.zeros_like(rest))))
    return centred(made(unembed)), parts.unflatten(1, (-1, width)), others


def test_heads_mlps_embeddings_and_biases_sum_to_the_logit_before_soft_capping(model):
    logit, heads, others = decompose(model)
    direct = read(model).direct
    assert direct.sum((1, 2)).abs().mean() > 0.05
    torch.testing.assert_close(direct.sum((1, 2)) + others, logit, atol=1e-3, rtol=0)
    torch.testing.assert_close(direct, heads, atol=1e-3, rtol=0)


@pytest.mark.real_weights
def test_the_parts_sum_to_the_logit_on_real_weights():
    model = ours("openai-community/gpt2", schedule="none").model
    logit, heads, others = decompose(model)
    direct = read(model).direct
    torch.testing.assert_close(direct.sum((1, 2)) + others, logit, atol=0.02, rtol=0)
    torch.testing.assert_close(direct, heads, atol=0.005, rtol=0)


def test_a_descaled_head_is_scaled_once_in_its_contribution(checkpoint):
    # Scaled weights descale every position, and so does the clock after a prompt of one token.
    model, prompt = ours(checkpoint()).model, PROMPT[:1]
    scaled = ScaledWeights(model, HEADS, None)
    scaled.step(prompt, None, 0.5)
    expected = read(scaled.model, prompt=prompt).direct
    torch.testing.assert_close(read(model, "constant", prompt=prompt).direct, expected)


def test_entropy_and_stop_probability_are_those_of_the_descaled_model(model):
    logits = ScaledWeights(model, HEADS, SCHEDULES["log"]).logits(PROMPT, NEW)
    expected = torch.distributions.Categorical(logits=logits)
    readings = read(model, "log")
    torch.testing.assert_close(readings.entropy, expected.entropy(), atol=1e-4, rtol=0)
    stop = expected.probs[:, 0] + expected.probs[:, 7]
    torch.testing.assert_close(readings.stop_probability, stop, atol=0, rtol=1e-3)


@torch.no_grad()
def test_removal_equals_zeroing_the_heads_weight_columns_for_that_step(model):
    factor, sampled = SCHEDULES["log"], [1, 9]
    descaled = ScaledWeights(model, HEADS, factor)
    tokens = [PROMPT[-1], *NEW]
    cache, expected = descaled.step(PROMPT[:-1], None, 1.0)[1], []
    for t in range(1, sampled[-1] + 1):
        before = copy.deepcopy(cache)
        logits, cache = descaled.step([tokens[t - 1]], cache, factor(t))
        for module in projections(descaled.model) if t in sampled else []:
            weight = module.weight if isinstance(module, torch.nn.Linear) else module.weight.T
            for columns in weight.chunk(4, dim=1):
                kept = columns.clone()
                columns.zero_()
                output = descaled.model(
                    torch.tensor([[tokens[t - 1]]]), cache=copy.deepcopy(before)
                )
                columns.copy_(kept)
                fall = logits - output.logits[0, -1]
                expected.append(fall[tokens[t]] - fall.mean())
    found = torch.stack(read(model, "log", sampled).causal).flatten()
    assert found.abs().mean() > 0.01
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=0)


@torch.no_grad()
def test_patching_equals_equation_1_by_plain_passes(model):
    t, stranger, reference = 8, ord("#"), on_cpu(model)
    clean = PROMPT + NEW[: t - 1]
    corrupt = [stranger if token == NEW[t - 1] else token for token in clean[:-1]] + clean[-1:]
    assert corrupt.count(stranger) == 2

    def logit(text, module, hook):
        with module.register_forward_pre_hook(lambda _, args: hook(args[0].clone())):
            logits = reference(torch.tensor([text])).logits[0, -1]
        return logits[NEW[t - 1]] - logits.mean()

    expected = []
    for module in [
        m
        for name, m in reference.named_modules()
        if name.endswith(("o_proj", "attn.c_proj", ".dense"))
    ]:
        outputs = []
        logit(clean, module, outputs.append)
        before = logit(corrupt, module, lambda _: None)
        for head in range(4):

            def patch(x, head=head, outputs=outputs):
                x[0, -1].view(4, -1)[head] = outputs[0][0, -1].view(4, -1)[head]
                return x

            expected.append(logit(corrupt, module, patch) - before)
    with descale(Anatomy(model), Variant.baseline(), []) as plain:
        (found,) = replay(plain, PROMPT, NEW, ENDS, corrupted={t: stranger}).patched
    assert found.abs().mean() > 0.001
    torch.testing.assert_close(found.flatten(), torch.stack(expected), atol=1e-4, rtol=0)


def test_a_replay_leaves_no_hooks_and_no_gradients(checkpoint):
    model = ours(checkpoint()).model
    read(model, "log", [2])
    assert not any(module._forward_pre_hooks for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_an_adapter_on_the_output_layer_is_refused(checkpoint):
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(ours(checkpoint()).model, LoraConfig(target_modules=["lm_head"]))
    with pytest.raises(InputError, match="Merge the adapter"):
        read(model)
