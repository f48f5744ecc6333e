"""The model's arguments, its record in the results, and its refusals."""

import json
import math

import pytest
import torch
from harness import HEADS, generate, likelihoods, ours, stock
from lm_eval import simple_evaluate
from lm_eval.api.model import CachingLM
from lm_eval.tasks import TaskManager
from tiny import save_adapter, save_checkpoint, tiny_model
from transformers import AutoModelForCausalLM, GenerationConfig

from ihtox_eval.errors import InputError
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.head_scaling import descale
from ihtox_eval.model_wrappers.descaled import DescaledLM
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.descaling import Head
from ihtox_eval.remedies.variant import Variant


def test_the_clock_starts_at_the_prompts_last_position():
    log, linear = (Clock(Variant(schedule=name), [7, 8, 9]) for name in ("log", "linear"))
    assert log.factors([1], 0, 4) == pytest.approx([1, 1, 1 / math.log(3), 1 / math.log(4)])
    assert linear.factors([1, 2], 3, 5) == pytest.approx([1 / 2, 1 / 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("c=0", "c=0: .*greater than 0"),
        ("c=-1", "c=-1"),
        ("c=nan", "c=.*finite"),
        ("scale=-1", "scale=-1"),
        ("schedule=cosine", "'log', 'linear', 'constant' or 'none'"),
        ("top_percent=0", "top_percent=0"),
        ("top_percent=101", "top_percent=101"),
        ("clock=wall", "clock='wall'"),
        ("clock=loop,trigger=0", "trigger=0"),
        ("scale=-2", "needs clock=loop"),
        ("trigger=16", "Add clock=loop"),
        ("dry_base=2", "Add dry_multiplier"),
        ("settings=missing.json", "missing.json"),
        ("heads=7.10", "heads=7.1"),
        ("heads=L3H0", "no head L3H0.*L2H3"),
        ("heads=L0H4", "no head L0H4"),
        ("heads=L0H1+H2", "is not 'auto', 'random', a list"),
        ("speculate=maybe", "true or false"),
        ("tp_plan=auto", "splits a layer's heads"),
        ("device=cuda:7", "no device cuda:7"),
        ("device=gpu", "no device gpu"),
    ],
)
def test_bad_arguments_are_refused(checkpoint, arguments, message):
    with pytest.raises(InputError, match=message):
        DescaledLM.create_from_arg_string(f"pretrained={checkpoint()},{arguments}")


@pytest.mark.parametrize(
    ("settings", "warns"),
    [({"c": 1}, True), ({"schedule": "constant", "scale": 2}, True), ({}, False)],
)
def test_a_factor_above_one_gets_a_warning(caplog, settings, warns):
    Variant.parse(settings)
    assert ("amplifies" in caplog.text) == warns


def test_a_scale_is_never_ignored_silently(caplog):
    assert Variant.parse({"scale": 0}).descaling.factor(5) == 0
    assert not caplog.text
    Variant.parse({"schedule": "log", "scale": 0})
    assert "scale has no effect" in caplog.text


def test_the_probe_for_a_batch_size_runs_without_hooks(checkpoint, monkeypatch):
    lm = ours(checkpoint(), batch_size="auto", max_batch_size=2, max_length=99)
    expected = likelihoods(lm), generate(lm)
    monkeypatch.setattr("ihtox_eval.harness.hf._UNPROBED", ())  # as on a GPU
    assert likelihoods(lm) == pytest.approx(expected[0], abs=1e-4)
    assert generate(lm) == expected[1]


def test_the_model_is_restored_after_a_failure(checkpoint):
    lm = ours(checkpoint(), device="cpu")  # a bad index would leave a GPU unusable
    ids = torch.tensor([[5, 6, 7]])
    before = lm.model(ids).logits
    with pytest.raises(IndexError), descale(Anatomy(lm.model), Variant(), [Head(0, 0), Head(9, 0)]):
        pass
    with pytest.raises(IndexError):
        lm._loglikelihood_tokens([(None, [9999], [1])])
    assert torch.equal(lm.model(ids).logits, before)


def test_the_checkpoints_decoding_settings_do_not_leak(checkpoint, tmp_path):
    leaky = tiny_model()
    leaky.generation_config = GenerationConfig(
        repetition_penalty=1.1, max_new_tokens=5, eos_token_id=0
    )
    path = save_checkpoint(tmp_path, leaky)
    neutral = generate(stock(checkpoint()))
    assert generate(stock(path)) != neutral
    lm = ours(path, schedule=None)
    assert generate(lm) == generate(lm, min_new_tokens=0) == neutral
    assert generate(lm, repetition_penalty=1.5) == generate(
        stock(checkpoint()), repetition_penalty=1.5
    )
    used = [
        (r["path"], r["settings"]["repetition_penalty"]) for r in lm.engine.describe()["decoding"]
    ]
    assert used == [("speculative", 1.0), ("generate", 1.0), ("generate", 1.5)]
    assert lm.model.generation_config.max_new_tokens == 5


def test_one_cache_never_mixes_models(checkpoint, tmp_path):
    path = checkpoint()
    adapter = save_adapter(tmp_path / "lora", tiny_model())
    other_weights = save_checkpoint(tmp_path / "other", tiny_model(seed=1))
    models = [
        ours(path),
        stock(path),
        ours(path, c=10),
        ours(path, heads="L0H0"),
        ours(path, peft=adapter),
        ours(other_weights),
    ]

    def answers(lm):
        return generate(lm, ["Hello there"]), likelihoods(lm, [("Hello", " there")])

    truths = [answers(lm) for lm in models]
    assert len({truth[1][0] for truth in truths}) == len(models)
    for order in (1, -1):
        database = str(tmp_path / f"cache{order}.db")
        for lm, truth in list(zip(models, truths, strict=True))[::order]:
            assert answers(CachingLM(lm, database)) == truth

    respelled = ours(path)
    respelled.tokenizer.add_tokens(["zzz"])
    assert len(CachingLM(respelled, database).dbdict) == 0

    again = ours(path, batch_size=4)
    cached = CachingLM(again, database)
    with again.model.model.register_forward_pre_hook(lambda *_: pytest.fail("missed the cache")):
        assert answers(cached) == truths[0]
        with pytest.raises(pytest.fail.Exception, match="missed the cache"):
            generate(cached, ["A new prompt"])
    again.set_variant(Variant(heads=HEADS, c=10))
    assert answers(cached) == truths[2]


def test_results_record_what_ran(checkpoint):
    results = simple_evaluate(
        "ihtox-descaled",
        f"pretrained={checkpoint()},heads=L1H2+l0h1,schedule=linear",
        tasks=["repetition_16"],
        task_manager=TaskManager(include_defaults=False),
        device="cuda:0",  # lm-eval's default, with or without a GPU
        gen_kwargs="do_sample=True,temperature=0.7",
        limit=1,
    )
    record = json.loads(json.dumps(results["config"]["ihtox"]))
    assert record["heads"] == ["L1H2", "L0H1"]
    assert record["variant"]["schedule"] == "linear"
    assert record["device"] == ("cuda:0" if torch.cuda.is_available() else "cpu")
    assert record["dtype"] == "float32"
    [decoding] = record["decoding"]
    assert decoding["path"] == "generate"
    assert decoding["settings"].items() >= {"temperature": 0.7, "top_k": 50}.items()


def test_a_model_that_is_already_loaded_works(checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint())
    assert generate(ours(model)) == generate(ours(checkpoint()))


def test_a_model_with_layers_on_disk_gives_the_same_answers(checkpoint, tmp_path):
    places = {"model.layers.1": "disk"}
    places |= dict.fromkeys(["model.layers.0", "model.layers.2", "lm_head"], "cpu")
    places |= dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu")
    model = AutoModelForCausalLM.from_pretrained(
        checkpoint(), device_map=places, offload_folder=tmp_path
    )
    split, whole = ours(model), ours(checkpoint())
    assert generate(split) == generate(whole)
    assert split.engine.describe()["fingerprint"] == whole.engine.describe()["fingerprint"]


def test_no_kernels_are_downloaded_unless_asked_for(checkpoint):
    assert not ours(checkpoint(), device="cpu").model.use_kernels
    assert ours(checkpoint(), device="cpu", use_kernels=True).model.use_kernels
