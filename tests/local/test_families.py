"""Models that we know nothing about: a sample of `python -m benchmarks.sweep`, and odd loads."""

import pytest
import torch
from families import PAIRS, PROMPTS, as_lm, check, family_model, run
from harness import generate, likelihoods, ours, stock
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from tiny import byte_tokenizer, tiny_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig

from ihtox_eval.errors import InputError
from ihtox_eval.heads.detection import detect
from ihtox_eval.heads.headfile import DetectionOptions, HeadFile
from ihtox_eval.heads.trials import make_trials
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.packed_check import why_not_packed
from ihtox_eval.remedies.variant import Variant

PACKED = "olmo2 olmo3 granite cohere gemma3 gemma4_text qwen3_moe mixtral glm4 smollm3"
OWN = {
    "qwen3_next": "other state",
    "qwen3_5_text": "other state",
    "gpt_oss": "takes `s_aux`",
    "deepseek_v3": "differ in size",
    "bloom": "",
}


@pytest.mark.parametrize("model_type", PACKED.split())
def test_on_the_fast_path_a_family_equals_hf_and_the_oracle(model_type):
    record = check(family_model(model_type)).get_model_info()["ihtox"]
    assert (record["forward"], record["why_not_packed"]) == ("packed", None)
    assert record["heads"] == ["L0H1", "L3H2"]


@pytest.mark.parametrize(("model_type", "reason"), OWN.items())
def test_by_its_own_forward_pass_a_family_equals_hf_and_the_oracle(model_type, reason):
    record = check(family_model(model_type)).get_model_info()["ihtox"]
    assert record["forward"] == "own" and reason in record["why_not_packed"]
    assert record["heads"][-1] == "L3H2"


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [({"attn_temperature_tuning": True}, "counts"), ({"attn_temperature_tuning": False}, "mask")],
)
def test_what_only_a_long_text_would_show_leaves_the_fast_path(overrides, reason):
    model = family_model(
        "llama4_text", attention_chunk_size=8192, no_rope_layers=[0, 1] * 2, **overrides
    )
    assert reason in why_not_packed(Anatomy(model.bfloat16()))


def test_other_logits_leave_the_fast_path_and_rounding_does_not():
    model = tiny_model().bfloat16()
    assert why_not_packed(Anatomy(model)) is None
    model.model.norm.register_forward_hook(lambda _, __, output: output.cumsum(1))
    assert "does not give its logits" in why_not_packed(Anatomy(model))


def encoder_decoder():
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "vocab_size": 257}
    torch.manual_seed(0)
    config = AutoConfig.for_model("t5", decoder_start_token_id=0, eos_token_id=0, **sizes)
    return AutoModelForSeq2SeqLM.from_config(config).eval()


def prompt_tuned():
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return get_peft_model(tiny_model(), config)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: family_model("mamba"), "no causal softmax attention"),
        (lambda: family_model("bitnet"), "normalized together"),
        (encoder_decoder, "an encoder reads"),
        (prompt_tuned, "virtual tokens"),
    ],
)
def test_without_heads_only_descaling_is_refused(build, cause):
    model = build()
    baseline = as_lm(stock, model, backend="default")
    lm = as_lm(ours, model, backend="default", schedule="none")
    assert run(lm) == run(baseline)
    with pytest.raises(InputError, match=cause):
        lm.set_variant(Variant())
    lm.set_variant(Variant(repetition_penalty=0.2))
    penalized = generate(lm, PROMPTS, max_gen_toks=5)
    assert penalized == generate(baseline, PROMPTS, max_gen_toks=5, repetition_penalty=0.2)


@pytest.mark.parametrize(
    ("config", "is_packed"),
    [
        (LoraConfig(target_modules=["o_proj", "q_proj"], init_lora_weights=False), True),
        (
            IA3Config(target_modules=["o_proj"], feedforward_modules=[], init_ia3_weights=False),
            False,
        ),
    ],
)
def test_an_adapter_is_descaled(config, is_packed):
    lm = check(get_peft_model(family_model("olmo2"), config).eval())
    assert (lm.engine.why_not_packed is None, lm.engine.why_no_heads) == (is_packed, None)


def test_a_model_in_four_bits_is_descaled(checkpoint):
    path = checkpoint(hidden_size=64, intermediate_size=64)  # rows of whole blocks
    model = AutoModelForCausalLM.from_pretrained(
        path, quantization_config=BitsAndBytesConfig(load_in_4bit=True), device_map="cpu"
    )
    lm = check(model)
    assert model.model.layers[0].self_attn.o_proj.weight.dtype == torch.uint8
    assert lm.engine.why_no_heads is None
    assert likelihoods(lm, PAIRS) != likelihoods(ours(path, heads="L0H1+L2H2"), PAIRS)


@pytest.mark.parametrize(("model_type", "counts"), [("lfm2", [0, 4, 0, 4]), ("gemma4_text", None)])
def test_detection_equals_plain_patching_and_keeps_layer_numbers(model_type, counts, tmp_path):
    model, settings = family_model(model_type), DetectionOptions(method="exact", trials=3, length=8)
    detect(Anatomy(model), byte_tokenizer(), settings).write(tmp_path / "heads.json")
    found = HeadFile.read(tmp_path / "heads.json")
    assert found.model.head_counts == counts
    trials = make_trials(byte_tokenizer(), 257, settings).copies

    def logit(which):
        last = model(torch.tensor([trial[which] for trial in trials])).logits[:, -1].detach()
        return (last[range(3), [trial.answer for trial in trials]] - last.mean(-1)).sum()

    attention, saved = model.model.layers[3].self_attn, []
    projection = attention.out_proj if counts else attention.o_proj
    with projection.register_forward_pre_hook(lambda _, args: saved.append(args[0].chunk(4, -1))):
        clean, corrupt = logit(0), logit(1)
    with projection.register_forward_pre_hook(
        lambda *_: torch.cat([saved[0][0], *saved[1][1:]], -1)
    ):
        expected = float((logit(1) - corrupt) / (clean - corrupt))
    (scores,) = (scores for scores in found.heads if scores.name == (3, 0))
    assert scores.importance == pytest.approx(expected, abs=1e-3)
    assert abs(expected) > 0.003
