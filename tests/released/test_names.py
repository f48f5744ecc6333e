"""What release 0.1.0 lets users name: tasks, metrics, settings, variants and variables."""

import os
import subprocess
import sys

import pytest
from benchmark_data import write_tiny_data
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager
from scripted_model import Scripted, run_task
from tiny import byte_tokenizer, tiny_model

from ihtox_eval import Variant, descaled
from ihtox_eval.errors import InputError
from ihtox_eval.model_wrappers.descaled import DEFAULT_MODEL
from ihtox_eval.suite.presets import choose_units
from ihtox_eval.suite.tuning.run import tune
from ihtox_eval.suite.variants import read_variants

LADDERS = {
    f"repetition{words}": [f"repetition_{2**power}{words}" for power in range(1, 10)]
    for words in ("", "_common", "_rare")
}
GROUPS = LADDERS | {"copy_fidelity": ["copy_fidelity_plain", "copy_fidelity_repeating"]}
# Each metric's higher_is_better. The first metric of a task is the one that is gated.
OUTCOMES = {"control": True, "exact": True} | dict.fromkeys(
    ["under", "over", "runaway", "derailed"], False
)
LOOPS = dict.fromkeys(["loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share"], False)
METRICS = {
    **dict.fromkeys(LADDERS, OUTCOMES | {"count": None}),
    **dict.fromkeys(
        ["loops_open", "loops_open_tune", "loops_wikitext", "loops_wikitext_tune"],
        LOOPS | {"length": None},
    ),
    "copy_fidelity": {"exact_match": True},
    "generated_text": {"loop_rate": False, "seq_rep_4": False, "generated_perplexity": None},
    "humaneval_plus_evalplus": {"pass_plus": True, "pass_base": True, "timed_out": False},
}
DEFAULTS = {
    "schedule": "log", "c": 2, "scale": 0.5, "heads": "auto", "top_percent": 2, "clock": "step",
    "trigger": 16, "repetition_penalty": 1, "no_repeat_ngram_size": 0, "frequency_penalty": 0,
    "dry_multiplier": 0, "dry_base": 1.75, "dry_allowed_length": 2, "cut": False,
}  # fmt: skip
UNTOUCHED = {"schedule": "none"}
LOOP = {"clock": "loop", "schedule": "constant", "scale": -3}
# What each variant changes of the defaults.
BUILT_IN = {
    "baseline": UNTOUCHED,
    "log": {},
    "linear": {"schedule": "linear"},
    "constant": {"schedule": "constant"},
    "random": {"heads": "random"},
    "loop": LOOP,
    "loop_random": LOOP | {"heads": "random"},
    "repetition_penalty": UNTOUCHED | {"repetition_penalty": 1.2},
    "no_repeat_ngram": UNTOUCHED | {"no_repeat_ngram_size": 4},
    "frequency_penalty": UNTOUCHED | {"frequency_penalty": 0.5},
    "dry": UNTOUCHED | {"dry_multiplier": 0.8},
    "cut": UNTOUCHED | {"cut": True},
}


def settings(variant):
    return {name: getattr(variant, name) for name in DEFAULTS}


def load(name, **metadata):
    return TaskManager(include_defaults=False, metadata=metadata).load([name])["tasks"]


def first_request(name, **metadata):
    task = load(name, **metadata)[name]
    task.build_all_requests(limit=1)
    return task.instances[0].args


@pytest.mark.parametrize("name", METRICS)
def test_a_task_or_group_has_its_members_and_metrics(name, tmp_path, monkeypatch):
    monkeypatch.setenv("IHTOX_DATA_DIR", str(write_tiny_data(tmp_path)))
    tasks = load(name, judge="never loaded")
    assert list(tasks) == GROUPS.get(name, [name])
    for task in tasks.values():
        directions = task.higher_is_better()
        assert directions.items() >= METRICS[name].items()
        assert next(iter(directions)) == next(iter(METRICS[name]))


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_reports_its_metrics(name):
    figures = run_task(Scripted(lambda _: "No."), name, {"documents": 1})["groups"][name]
    assert {f"{metric},none" for metric in METRICS[name].keys() - {"count"}} <= figures.keys()


def test_the_repetition_tasks_read_their_metadata():
    def documents(**metadata):
        return list(load("repetition_16", **metadata)["repetition_16"].eval_docs)

    assert len(documents()) == 64
    assert documents(documents=3, seed=0) == documents()[:3] != documents(documents=3, seed=1)
    assert documents(words=["zebra"])[0].items() >= {"item": "zebra", "n": 16}.items()
    prompt, usual = first_request("repetition_16", words=["zebra"])
    assert prompt.count("zebra") == 1 + 8
    assert first_request("repetition_16", words=["zebra"], prefill=0)[0].count("zebra") == 1
    _, costly = first_request("repetition_16", words=["zebra"], tokens_per_copy=9)
    assert costly["max_gen_toks"] > usual["max_gen_toks"]


def test_the_other_tasks_read_their_metadata(tmp_path, monkeypatch):
    name = "copy_fidelity_plain"
    assert [len(load(name, **m)[name].eval_docs) for m in ({}, {"documents": 3})] == [100, 3]
    changes = ({}, {"seed": 1}, {"prefill": 0})
    assert len({first_request(name, **metadata)[0] for metadata in changes}) == 3
    monkeypatch.setenv("IHTOX_DATA_DIR", str(tmp_path / "absent"))
    assert "River" in first_request("loops_wikitext", data_dir=str(write_tiny_data(tmp_path)))[0]


@pytest.mark.parametrize(
    ("arguments", "changes"),
    [
        ("", {}),
        ("schedule=none", UNTOUCHED),
        ("schedule=linear,heads=L0H1+L2H3", {"schedule": "linear", "heads": "L0H1+L2H3"}),
        ("c=3,heads=random,top_percent=9", {"c": 3, "heads": "random", "top_percent": 9}),
        ("scale=0,clock=step", {"schedule": "constant", "scale": 0}),
        ("clock=loop,trigger=4,speculate=false", LOOP | {"trigger": 4}),
        ("clock=loop,c=3", LOOP | {"schedule": "log", "c": 3}),
        ("repetition_penalty=1.1", UNTOUCHED | {"repetition_penalty": 1.1}),
        ("no_repeat_ngram_size=3", UNTOUCHED | {"no_repeat_ngram_size": 3}),
        ("frequency_penalty=0.2", UNTOUCHED | {"frequency_penalty": 0.2}),
        (
            "dry_multiplier=1,dry_base=2,dry_allowed_length=3",
            UNTOUCHED | {"dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 3},
        ),
        ("cut=true", UNTOUCHED | {"cut": True}),
    ],
)
def test_model_arguments_keep_their_meaning(checkpoint, arguments, changes):
    line = f"pretrained={checkpoint()},{arguments}"
    lm = get_model("ihtox-descaled").create_from_arg_string(line)
    assert settings(lm.variant) == DEFAULTS | changes


def test_the_default_model():
    assert DEFAULT_MODEL == "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_variant_keeps_its_settings(name):
    variant, expected = read_variants([name])[name], DEFAULTS | BUILT_IN[name]
    assert settings(variant) == expected
    assert variant == Variant(**BUILT_IN[name]) == Variant.parse(variant.model_dump())


def test_the_documented_file_of_variants(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("gentle: {schedule: constant, scale: 0.8}\nwide: {top_percent: 10}\n")
    assert {name: settings(variant) for name, variant in read_variants([str(path)]).items()} == {
        "gentle": DEFAULTS | {"schedule": "constant", "scale": 0.8},
        "wide": DEFAULTS | {"top_percent": 10},
    }


@pytest.mark.parametrize("preset", ["quick", "small", "standard", "full"])
def test_a_preset_runs_its_tasks_and_takes_any_by_name(preset):
    usual = ["loops_open", "loops_wikitext", "copy_fidelity", "generated_text", "wikitext"]
    usual += ["arc_challenge", "mmlu_pro", "humaneval_plus_evalplus"]
    rungs = [name for ladder in LADDERS.values() for name in ladder]
    own = {"standard": rungs[:9], "full": rungs}.get(preset, [rungs[1], rungs[4], rungs[8]])
    assert {unit.name for unit in choose_units(preset)} >= {*own, *usual}
    named = choose_units(preset, [*LADDERS, *rungs, *usual])
    assert {unit.name for unit in named} >= {*rungs, *usual}


@pytest.mark.parametrize("objective", ["failures", "control"])
def test_tune_knows_its_objectives_and_methods(objective, tmp_path):
    """It checks them before it looks for the data."""
    methods = ["descaling", "repetition_penalty", "no_repeat_ngram", "frequency_penalty", "dry"]
    with pytest.raises(InputError, match="no-data"):
        tune("model", tmp_path, objective=objective, methods=methods, data_dir=tmp_path / "no-data")


def test_a_variable_moves_the_cache_of_heads(tmp_path, monkeypatch):
    monkeypatch.setenv("IHTOX_CACHE_DIR", str(tmp_path))
    with descaled(tiny_model(), byte_tokenizer()):
        assert any(tmp_path.rglob("*.json"))


@pytest.mark.parametrize(("value", "registered"), [("", "True"), ("1", "False")])
def test_a_variable_switches_the_hook_off(tmp_path, value, registered):
    code = (
        "import lm_eval.models; from lm_eval.api.registry import model_registry;"
        "print('ihtox-descaled' in model_registry)"
    )
    environment = os.environ | {"IHTOX_NO_AUTOREGISTER": value}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert printed.decode().split() == [registered]
