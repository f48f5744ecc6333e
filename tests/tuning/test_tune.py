import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from benchmark_data import write_tiny_data
from harness import ours

from ihtox_eval.remedies.settings_file import resolve_variant
from ihtox_eval.suite import presets
from ihtox_eval.suite.tuning.run import tune
from ihtox_eval.suite.units import LoadedUnit
from ihtox_eval.text.loops import analyze

OPTIONS = {"methods": ["descaling", "dry"], "trials": 2, "preset": "quick", "references": True}
FLAGS = ["--methods", "descaling,dry", "--trials", 2, "--preset", "quick", "--references"]


@pytest.fixture(autouse=True, scope="module")
def _short_runs():
    cuts = {
        "repetition": {"documents": 2},
        "loops_open": {"documents": 6, "budget": 260},
        "loops_wikitext": {"documents": 1, "budget": 8},
        "copy_fidelity": {"documents": 2, "budget": 8},
        "wikitext": {"documents": 1},
    }
    with pytest.MonkeyPatch.context() as patch:
        quick = replace(presets._PRESETS["quick"], sizes=(4,), cuts=cuts)
        patch.setitem(presets._PRESETS, "quick", quick)
        patch.setattr("ihtox_eval.harness.model._environment", dict)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def tuned(looping_checkpoint, data, tmp_path_factory):
    output = tmp_path_factory.mktemp("tuned")
    return output, tune(looping_checkpoint, output, data_dir=data, **OPTIONS)


def rows(folder, pattern):
    files = sorted(folder.glob(f"{pattern}/samples_*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def test_every_method_gets_as_many_trials_and_the_references_run(tuned):
    output, findings = tuned
    assert [t.method for t in findings.trials] == ["baseline", *["descaling"] * 2, *["dry"] * 2]
    assert [t.method for t in findings.tests[1:]] == ["descaling", "dry", "reference", "reference"]
    assert findings.tests[3].variant.heads == "random"
    assert findings.tests[4].outcome.figures["failures"].value == 0
    assert resolve_variant(output / "settings.json", {}) == findings.tested_pick.variant


def test_no_document_is_in_both_splits(tuned):
    tuning, test = (rows(tuned[0], f"{stage}/baseline/*") for stage in ("tune", "test"))
    assert (len(tuning), len(test)) == (6, 10)
    assert not {row["doc_hash"] for row in tuning} & {row["doc_hash"] for row in test}


def test_the_figures_follow_from_the_samples(tuned, looping_checkpoint):
    output, findings = tuned
    logged = rows(output, "test/baseline/loops_*")
    texts = [row["resps"][0][0] for row in logged]
    figures = findings.tests[0].outcome.figures
    assert 0 < figures["failures"].value == sum(analyze(t).kind != "none" for t in texts) / 7
    assert figures["length"].value == pytest.approx(sum(map(len, texts)) / 7)
    lm, log_probs = ours(looping_checkpoint, schedule="none"), []
    for row, text in zip(logged, texts, strict=True):
        prompt = lm.tok_encode(row["arguments"]["gen_args_0"]["arg_0"])
        new = lm.tok_encode(text) or [lm.eot_token_id]
        logits = lm.model(torch.tensor([prompt + new], device=lm.device)).logits[
            0, len(prompt) - 1 : -1
        ]
        log_probs += logits.log_softmax(-1)[range(len(new)), new].tolist()
    expected = math.exp(-sum(log_probs) / len(log_probs))
    assert figures["output_perplexity"].value == pytest.approx(expected, rel=1e-4)


def test_changes_are_from_the_baseline_with_the_right_sign(tuned):
    output, findings = tuned
    baseline, gate, *_, cut = (trial.outcome.figures for trial in findings.tests)
    assert cut["failures_change"].value == pytest.approx(-baseline["failures"].value)
    assert (
        cut["reduction"].interval[0] < cut["reduction"].value == cut["reduction"].interval[1] == 1
    )
    paper = findings.trials[2]
    totals = [
        sum(row["word_perplexity"][0] / row["word_perplexity"][1] for row in rows(output, pattern))
        for pattern in ("tune/baseline/wikitext", f"tune/{paper.name}/wikitext")
    ]
    rise = math.exp(totals[0] - totals[1]) - 1
    assert paper.outcome.perplexity_rise == pytest.approx(rise) != 0
    assert "perplexity_change" in gate.keys() - cut.keys()


def test_the_settings_list_the_heads_that_were_measured(tuned):
    output, findings = tuned
    name = findings.tests[1].name
    (results,) = output.glob(f"tune/{name}/wikitext/results_*.json")
    measured = json.loads(results.read_text())["config"]["ihtox"]["heads"]
    assert resolve_variant(output / "settings" / f"{name}.json", {}).heads == "+".join(measured)


def test_a_rivals_likelihood_cells_read_n_a(tuned):
    output, findings = tuned
    rival = findings.tests[2].name
    assert not (output / "test" / rival / "wikitext").exists()
    for page in ("tune.md", "test/leaderboard.md"):
        lines = (output / page).read_text().replace("\\", "").splitlines()
        assert "n/a" in next(line for line in lines if line.startswith("|") and rival in line)
    board = json.loads((output / "test/leaderboard.json").read_text())
    changes = {row["variant"]: row["results"][0]["change"] for row in board["rows"]}
    assert changes["baseline"] is None  # no rival is mistaken for the baseline
    assert changes[rival] is not None


def test_an_interrupted_search_resumes_to_the_same_findings(
    tuned, ihtox, looping_checkpoint, data, tmp_path, monkeypatch
):
    output, findings = tuned
    shutil.copytree(output, tmp_path / "out")
    shutil.rmtree(tmp_path / "out/tune" / findings.trials[-1].name / "copy_fidelity")
    (tmp_path / "out/settings.json").unlink()
    ran, evaluate = [], LoadedUnit.evaluate
    monkeypatch.setattr(
        LoadedUnit, "evaluate", lambda *a: ran.append(a[0].unit.name) or evaluate(*a)
    )
    place = ["-o", tmp_path / "out", "--data-dir", data]
    # tests/released sees the exit status of a pick that is not confirmed.
    monkeypatch.setattr(type(findings), "confirmed", True)
    status, printed, _ = ihtox("tune", looping_checkpoint, *place, *FLAGS, "--json")
    assert (ran, status) == (["copy_fidelity"], 0)
    assert json.loads(printed) == findings.to_dict()
    assert (tmp_path / "out/settings.json").read_text() == (output / "settings.json").read_text()


def test_the_suite_takes_a_settings_file_as_a_variant(
    tuned, ihtox, looping_checkpoint, data, tmp_path
):
    output, findings = tuned
    name = findings.tests[2].name
    options = [
        "--preset",
        "quick",
        "--tasks",
        "wikitext,repetition_4",
        "--data-dir",
        data,
        "--json",
    ]
    variant = output / "settings" / f"{name}.json"
    _, printed, _ = ihtox(
        "suite", looping_checkpoint, "-o", tmp_path, "--variants", variant, *options
    )
    assert (json.loads(printed)["ran"], json.loads(printed)["failed"]) == (
        [f"{name}/repetition_4"],
        {},
    )


def test_control_is_another_objective(looping_checkpoint, data, tmp_path):
    options = {"objective": "control", "trials": 1, "preset": "quick", "data_dir": data}
    baseline = tune(looping_checkpoint, tmp_path, **options).tests[0].outcome
    controls = [row["control"] for row in rows(tmp_path, "test/baseline/repetition_4")]
    assert len(controls) == 2
    assert baseline.loss == pytest.approx(1 - sum(controls) / 2)
    assert "Control (n = 2)" in (tmp_path / "tune.md").read_text()


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--objective", "speed", "Unknown objective"),
        ("--methods", "dry,wet", "'wet'"),
        ("--trials", 0, "1 or more"),
        ("--max-copy-loss", 2, "write 2% as 0.02"),
        ("--max-perplexity-rise", "nan", "between 0 and 1"),
        ("--model-args", "clock=loop", "belongs to a variant"),
    ],
)
def test_bad_options_exit_2_before_any_work(ihtox, tmp_path, option, value, cause):
    status, _, errors = ihtox("tune", "no-such-model", "-o", tmp_path / "out", option, value)
    assert (status, cause in errors, (tmp_path / "out").exists()) == (2, True, False)
