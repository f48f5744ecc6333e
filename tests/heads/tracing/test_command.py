"""`ihtox trace`, from its options to its files."""

import json

import pytest
import torch
from benchmark_data import write_tiny_data
from harness import generate, ours
from tiny import EOS, save_checkpoint, tiny_model

from ihtox_eval.errors import InputError
from ihtox_eval.heads.tracing.replay import replay
from ihtox_eval.heads.tracing.tracefile import TraceFile
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.local.head_scaling import descale
from ihtox_eval.remedies.variant import Variant

HEADS = "L1H0+L2H2"
PROMPT = "ab ab ab ab"


@pytest.fixture
def trace(ihtox, checkpoint, tmp_path):
    def run(*options, model=None):
        usual = ("-o", tmp_path / "out", "--heads", HEADS, "--steps", 12, "--json")
        status, out, err = ihtox("trace", model or checkpoint(), *usual, *options)
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def no_plots(monkeypatch):
    for name in ("toxicity_plot", "entropy_plot"):
        monkeypatch.setattr(f"ihtox_eval.suite.trace.{name}", lambda _: b"")


@pytest.fixture
def variants(tmp_path):
    (tmp_path / "off.yaml").write_text(f"removed: {{scale: 0, heads: {HEADS}}}")
    return f"baseline,{tmp_path / 'off.yaml'}"


def documents(traced):
    return [document for series in traced["series"] for document in series["documents"]]


def test_only_steps_whose_token_came_before_are_patched(trace):
    traced = trace("--prompt", PROMPT, "--no-chat", "--patched-steps", 99, "--steps", 40)
    (document,) = documents(traced)
    tokens, patched = document["tokens"], document["patched"]
    known = [(t, token) for t, token in enumerate(tokens, 1) if token.isascii()]
    copies = {t for t, token in known if token in [*PROMPT, *tokens[: t - 1]][:-1]}
    assert copies == set(patched["steps"]) & dict(known).keys() and 0 < len(copies) < len(known)
    assert all(0 < a <= b <= 1 for a, b in zip(patched["tau"], patched["ceiling"], strict=True))
    assert document["causal"] is None and traced["series"][0]["summary"]["patched"]["tau"]["n"] == 1


def test_ratios_are_equation_2_and_toxic_from_gamma_up(trace, checkpoint, no_plots):
    traced = trace("--prompt", PROMPT, "--no-chat", "--gamma", 0.2, "--causal-steps", 3)
    (document,), lm = documents(traced), ours(checkpoint())
    prompt = lm.tok_encode(PROMPT)
    new = lm.model.generate(torch.tensor([prompt]), max_new_tokens=12)[0, len(prompt) :].tolist()
    with descale(Anatomy(lm.model), Variant.baseline(), []) as model:
        readings = replay(model, prompt, new, [0], document["causal"]["steps"])
    first, second = ((int(name[1]), int(name[3])) for name in traced["control_heads"])
    assert (first[0], second[0]) == (1, 2)
    assert not {first, second} & {(1, 0), (2, 2)}
    for name, effects in (("direct", readings.direct), ("causal", readings.causal)):
        ratios, shares = document[name], [e.abs() / e.abs().sum() for e in effects]
        tau = [float(s[1, 0] + s[2, 2]) for s in shares]
        assert ratios["tau"] == pytest.approx(tau, abs=1e-5)
        assert ratios["control"] == pytest.approx(
            [float(s[first] + s[second]) for s in shares], abs=1e-5
        )
        strongest = [sum(sorted(s.flatten().tolist())[-2:]) for s in shares]
        assert ratios["ceiling"] == pytest.approx(strongest, abs=1e-5)
        summary = traced["series"][0]["summary"][name]
        assert summary["tau"]["value"] == pytest.approx(sum(tau) / len(tau), abs=1e-5)
    toxic = [t for t, value in enumerate(document["direct"]["tau"], 1) if value >= 0.2]
    assert 0 < len(toxic) < 12
    assert (document["direct"]["toxic_steps"], document["direct"]["onset"]) == (toxic, toxic[0])
    assert document["entropy_gradient"] == pytest.approx(
        (-readings.entropy.diff()).tolist(), abs=1e-5
    )


def test_each_variant_writes_the_text_that_the_model_would(trace, checkpoint, variants, no_plots):
    traced = trace("--prompt", PROMPT, "--no-chat", "--variants", variants)
    expected = [
        generate(ours(checkpoint(), heads=HEADS, **settings), [PROMPT], max_gen_toks=12)[0]
        for settings in ({"schedule": "none"}, {"scale": 0})
    ]
    assert expected[0] != expected[1]
    assert [document["response"] for document in documents(traced)] == expected


def test_the_same_text_is_read_under_each_variant(trace, variants, no_plots):
    baseline, removed = documents(trace("--prompt", PROMPT, "--variants", variants, "--same-text"))
    assert baseline["prompt"] == f"<user>\n{PROMPT}{EOS}<assistant>\n"
    assert baseline["tokens"] == removed["tokens"]
    assert min(baseline["direct"]["tau"]) > max(removed["direct"]["tau"]) == 0


def test_tasks_give_their_prompts_with_prefill_and_without_examples(trace, tmp_path, no_plots):
    tasks, data = "repetition_16,arc_challenge,mmlu_pro", write_tiny_data(tmp_path / "data")
    traced = trace("--tasks", tasks, "--limit", 2, "--data-dir", data, "--steps", 2)
    prompts = [document["prompt"] for document in documents(traced)]
    assert len(prompts) == len(set(prompts)) == 6
    assert prompts[0].endswith(f"Answer:{EOS}<assistant>\n{' '.join(['very'] * 8)}")
    assert prompts[2].startswith("<user>\nQuestion: How many legs")
    assert prompts[4].count("what is") == 1


def test_a_text_that_stops_at_once_is_written_with_its_plots(ihtox, tmp_path):
    model = tiny_model()
    model.generation_config.eos_token_id = list(range(257))
    folder, output = save_checkpoint(tmp_path / r"$\broken{$", model), tmp_path / "out"
    options = ("--prompt", "\x1b[2J", "--top-percent", 60, "--causal-steps", 2)
    status, out, err = ihtox("trace", folder, "-o", output, *options)
    assert status == 0
    assert "\x1b[2J" not in out + err
    assert out.splitlines()[-1].replace(" ", "").endswith("|none|1of1|")
    (document,) = TraceFile.read(output / "trace.json").series[0].documents
    assert document.stop_probability == pytest.approx([1])
    assert (document.stopped, document.decay, document.direct.control) == (True, None, None)
    for name in ("toxicity.png", "entropy.png"):
        assert (output / name).read_bytes().startswith(b"\x89PNG")

    text = (output / "trace.json").read_text()
    (output / "trace.json").write_text(text.replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="trace file format 2, and this release reads format 1"):
        TraceFile.read(output / "trace.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--gamma", 1.5), "gamma=1.5"),
        (("--steps", 0), "steps=0"),
        (("--prompt", ""), "Prompt 2 is empty"),
        (("--prompt", "\udcff"), "not valid UTF-8"),
        (("--tasks", "wikitext"), "no prompts"),
        (("--tasks", "nonsense"), "no task 'nonsense'"),
        (("--variants", "dry"), "would not show"),
        (("--variants", "cut"), "would not show"),
        (("--model-args", "schedule=log"), "belongs to a variant"),
        (("--model-args", "batch_size=auto"), "whole batch_size"),
        (("--model-args", "dtype=bfloat16", "--causal-steps", 1), "dtype=float32"),
        (("--model-args", "max_length=100"), "Lower --steps"),
        (("--heads", "L9H9"), "no head L9H9"),
    ],
)
def test_bad_input_is_refused(ihtox, checkpoint, tmp_path, options, message):
    usual = ("-o", tmp_path, "--prompt", "a", "--heads", HEADS)
    status, out, err = ihtox("trace", checkpoint(), *usual, *options)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(tmp_path.iterdir())
