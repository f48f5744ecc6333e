import copy
from types import SimpleNamespace

import pytest
import torch
from harness import HEADS, PROMPTS, generate, ours
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    CompileConfig,
    GenerationConfig,
    pipeline,
)

from ihtox_eval import descaled
from ihtox_eval.errors import InputError
from ihtox_eval.local.generate_hooks import _Rows
from ihtox_eval.remedies.settings_file import resolve_variant, write_settings
from ihtox_eval.remedies.variant import Variant

GATE = {"clock": "loop", "trigger": 2, "heads": HEADS}


@pytest.fixture
def loaded(looping_checkpoint):
    tokenizer = AutoTokenizer.from_pretrained(looping_checkpoint, padding_side="left")
    return AutoModelForCausalLM.from_pretrained(looping_checkpoint), tokenizer


def continuations(model, tokenizer, prompts=PROMPTS, **options):
    batch = tokenizer(prompts, return_tensors="pt", padding=True)
    ids = model.generate(**batch, max_new_tokens=40, **options)[:, batch.input_ids.shape[1] :]
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    "settings", [GATE, {"heads": HEADS, "scale": 0.0}, GATE | {"dry_multiplier": 0.8}]
)
def test_one_settings_file_gives_the_same_texts_in_and_outside_lm_eval(
    looping_checkpoint, loaded, tmp_path, settings
):
    write_settings(tmp_path / "settings.json", Variant.parse(settings), "tiny", "0")
    measured = generate(ours(looping_checkpoint, settings=str(tmp_path / "settings.json")))
    before = continuations(*loaded)
    with descaled(*loaded, tmp_path / "settings.json"):
        assert continuations(*loaded) == measured != before
        assert continuations(*loaded, use_cache=False) == measured
        assert continuations(*loaded, PROMPTS[1:2]) == measured[1:2]
    assert continuations(*loaded) == before


def test_it_reaches_every_kind_of_model(any_model):
    lm = ours(**any_model, scale=0.0, batch_size=6)
    expected = generate(lm)
    lm.tokenizer.padding_side = "left"
    with descaled(lm.model, lm.tokenizer, heads=HEADS, scale=0.0):
        assert continuations(lm.model, lm.tokenizer) == expected
    assert continuations(lm.model, lm.tokenizer) != expected


def test_pipelines_and_sampled_copies_follow_it(looping_checkpoint, loaded):
    expected = generate(ours(looping_checkpoint, **GATE), PROMPTS[1:3])
    model, tokenizer = loaded
    with descaled(model, tokenizer, **GATE):
        writer = pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
        (answer,) = writer(PROMPTS[1], max_new_tokens=40, do_sample=False, return_full_text=False)
        options = {"do_sample": True, "top_k": 1, "num_return_sequences": 2}
        copies = continuations(model, tokenizer, PROMPTS[1:3], **options)
    assert answer["generated_text"] == expected[0]
    assert copies == [text for text in expected for _ in range(2)]


def test_misuse_is_refused_and_leaves_the_model_as_it_was(loaded):
    model, tokenizer = loaded
    ids = torch.tensor([[5, 6, 7]])
    logits = model(ids).logits
    with descaled(model, tokenizer, **GATE):
        with pytest.raises(InputError, match="already"), descaled(model, tokenizer, **GATE):
            pass
        with pytest.raises(InputError, match="beam search"):
            model.generate(ids, GenerationConfig(num_beams=2, max_new_tokens=2))
        with pytest.raises(InputError, match="guidance"):
            model.generate(ids, guidance_scale=1.5, max_new_tokens=2)
        with pytest.raises(InputError, match="token ids"):
            model.generate(inputs_embeds=model.get_input_embeddings()(ids))
        assert torch.equal(model(ids).logits, logits)
    for settings, cause in [({"heads": "L9H9"}, "no head L9H9"), ({"cut": True}, "finished text")]:
        with pytest.raises(InputError, match=cause), descaled(model, tokenizer, **settings):
            pass
    assert "generate" not in vars(model)
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_what_differs_from_the_measurement_gets_a_warning(loaded, tmp_path, caplog):
    model, tokenizer = loaded
    model.generation_config.repetition_penalty = 1.1
    write_settings(tmp_path / "s.json", Variant.parse(GATE), "another", "0")
    with descaled(model, tokenizer, tmp_path / "s.json"):
        assert "tuned on other weights (another)" in caplog.text
        assert "Pass repetition_penalty=1" in caplog.text


def test_arguments_beside_a_settings_file_are_never_ignored(tmp_path):
    write_settings(tmp_path / "dry.json", Variant(dry_multiplier=0.8), "tiny", "0")
    both = Variant(clock="loop", dry_multiplier=0.8)
    assert resolve_variant(tmp_path / "dry.json", {"clock": "loop"}) == both
    write_settings(tmp_path / "gate.json", Variant.parse(GATE), "tiny", "0")
    with pytest.raises(InputError, match="Add heads=auto"):
        resolve_variant(tmp_path / "gate.json", {"top_percent": 5})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"clock": "loop"}', "not a settings file"),
        ('{"format": "ihtox-settings", "vers', "not a settings file"),
        ('{"format": "ihtox-settings", "version": 2}', "Upgrade"),
        ('{"format": "ihtox-settings", "version": 1, "variant": {"triger": 2}}', "triger"),
        ('{"format": "ihtox-settings", "version": 1, "variant": {"schedule": null}}', "schedule"),
    ],
)
def test_a_bad_settings_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(InputError, match=f"s.json.*{cause}"):
        resolve_variant(tmp_path / "s.json", {})


@pytest.mark.parametrize("how", ["static cache", "wrapper", "in place", "forward"])
def test_a_model_that_ran_compiled_before_is_descaled(loaded, how):
    model, tokenizer = loaded
    prompts, settings, options = PROMPTS[1:2], {"heads": HEADS, "scale": 0.0}, {}
    with descaled(model, tokenizer, **settings):
        expected = continuations(model, tokenizer, prompts)
    if how == "static cache":
        config = CompileConfig(backend="eager", mode=None)
        config._compile_all_devices = True  # as on a GPU
        options = {"cache_implementation": "static", "compile_config": config}
    elif how == "wrapper":
        model = torch.compile(model, backend="eager")
    elif how == "in place":
        model.compile(backend="eager", dynamic=True)
    else:
        model.forward = torch.compile(model.forward, backend="eager", dynamic=True)
    assert continuations(model, tokenizer, prompts, **options) != expected
    with descaled(model, tokenizer, **settings):
        assert continuations(model, tokenizer, prompts, **options) == expected
    torch.compiler.reset()


def test_a_generate_that_goes_past_the_hooks_is_an_error(loaded):
    model, tokenizer = loaded
    with descaled(model, tokenizer, heads=HEADS):
        model.forward = copy.deepcopy(model).forward  # as an exported copy would be
        with pytest.raises(InputError, match="past the hooks"):
            continuations(model, tokenizer, PROMPTS[:1])


def test_the_cache_is_found_under_any_name():
    rows = _Rows(Variant(schedule="linear"), torch.ones(1, 3), None)
    cache = SimpleNamespace(get_seq_length=lambda: 5)
    assert rows.factors(torch.ones(1, 1), {"past_key_values": cache}) == [[1 / 4]]
    assert rows.factors(torch.ones(1, 1), {"state": ((), ())}) == [[1 / 5]]
