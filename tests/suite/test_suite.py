import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from benchmark_data import arc_row, write_rows, write_tiny_data
from filelock import FileLock
from harness import launch
from lm_eval.models.huggingface import HFLM
from tiny import CHAT_TEMPLATE, save_checkpoint, tiny_model

from ihtox_eval.remedies.settings_file import write_settings
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite import run as suite_run
from ihtox_eval.suite.run import run_suite
from ihtox_eval.suite.variants import read_variants

CHAT_TASKS = ["repetition_4", "loops_open", "loops_wikitext", "copy_fidelity", "generated_text"]
CHAT_TASKS += ["mmlu_pro"]
CODE_TASK = "humaneval_plus_evalplus"
PLAIN_TASKS = ["wikitext", "arc_challenge"]
VARIANTS = "baseline: {schedule: none}\nstrong: {schedule: linear, heads: L0H1+L1H2}\n"


@pytest.fixture(autouse=True, scope="module")
def _no_slow_look_ups(tmp_path_factory):
    """Listing the environment takes seconds, and lm-eval asks the hub even about a folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ihtox_eval.harness.model._environment", dict)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        cache = tmp_path_factory.mktemp("datasets")
        patch.setattr("datasets.config.HF_DATASETS_CACHE", cache)
        patch.setenv("HF_DATASETS_CACHE", str(cache))
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_tiny_data(tmp_path_factory.mktemp("data"))
    (folder / "variants.yaml").write_text(VARIANTS)
    return folder


@pytest.fixture
def suite(ihtox, checkpoint, data, tmp_path):
    """Runs the command into tmp_path/out. Later options replace earlier ones."""

    def run(*options, model=None):
        defaults = ["--preset", "quick", "--tasks", "arc_challenge", "--variants", "baseline"]
        place = ["-o", tmp_path / "out", "--data-dir", data]
        return ihtox("suite", model or checkpoint(), *defaults, *place, *options)

    return run


@pytest.fixture
def _no_report(monkeypatch):
    monkeypatch.setattr(suite_run, "write_report", lambda *_, **__: None)


def results(folder):
    (file,) = folder.glob("results_*.json")
    return json.loads(file.read_text())


def samples(folder):
    files = sorted(folder.glob("samples_*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.glob("[!.]*/*/*")}


@pytest.fixture(scope="module")
def whole(checkpoint, data, tmp_path_factory):
    """Every kind of task, for two variants."""
    output, loads, load = tmp_path_factory.mktemp("whole"), [], HFLM._create_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HFLM, "_create_model", lambda *a, **k: loads.append(load(*a, **k)))
        result = run_suite(
            checkpoint(),
            output,
            read_variants([str(data / "variants.yaml")]),
            preset="quick",
            tasks=[*CHAT_TASKS, CODE_TASK, *PLAIN_TASKS],
            data_dir=data,
            confirm_run_unsafe_code=True,
        )
    assert (len(result.ran), result.failed, len(loads)) == (18, {}, 1)
    return output


@pytest.mark.parametrize("task", [*CHAT_TASKS, CODE_TASK, *PLAIN_TASKS])
def test_variants_answer_the_same_prompts_differently_and_say_how(whole, task):
    before, after = (samples(whole / variant / task) for variant in ("baseline", "strong"))
    assert [row["arguments"] for row in before] == [row["arguments"] for row in after]
    assert [row["resps"] for row in before] != [row["resps"] for row in after]
    chat = task not in PLAIN_TASKS
    assert ("<user>" in before[0]["arguments"]["gen_args_0"]["arg_0"]) is chat
    record = results(whole / "strong" / task)
    assert (record["chat_template"] is not None) is chat
    label = {"variant": "strong", "preset": "quick", "comparable": False, "chat_template": chat}
    assert record["config"]["ihtox_suite"] == label
    assert record["config"]["ihtox"]["heads"] == ["L0H1", "L1H2"]
    assert record["max_length"] == (1024 if task == "wikitext" else 16384)


def test_subsets_are_stratified_and_keep_their_documents_ids(whole):
    arc = samples(whole / "baseline/arc_challenge")
    assert [row["doc"] for row in arc] == [arc_row(row["doc_id"]) for row in arc]
    assert [sum(e in row["doc"]["id"] for row in arc) for e in ("North", "South")] == [12, 4]
    subjects = [row["doc"]["category"] for row in samples(whole / "baseline/mmlu_pro")]
    assert len(subjects) == len(set(subjects)) == 14


def test_a_variants_text_is_judged_by_the_untouched_model(whole, checkpoint):
    from ihtox_eval.harness.judge import judge_texts

    rows = samples(whole / "strong/generated_text")
    pairs = [(row["arguments"]["gen_args_0"]["arg_0"], row["resps"][0][0]) for row in rows]
    expected = judge_texts(HFLM(checkpoint(), device="cpu"), pairs)
    assert len(rows) == 6
    assert [row["generated_perplexity"] for row in rows] == [pytest.approx(e) for e in expected]


def gains_by_document(folder, task, metric):
    """From baseline to strong, read from the samples. Above 0 is better."""
    name = metric.partition(",")[0]
    before, after = ([r[name] for r in samples(folder / v / task)] for v in ("baseline", "strong"))
    if name == "word_perplexity":  # logged as a log-likelihood and a number of words
        before, after = ([value for value, _ in side] for side in (before, after))
    sign = -1 if name == "loop_rate" else 1
    return [sign * (new - old) for old, new in zip(before, after, strict=True)]


def test_the_folder_serves_the_gate(whole, ihtox):
    assert ihtox("gate", whole / "baseline", whole / "baseline")[0] == 0
    status, output, _ = ihtox("gate", whole / "baseline", whole / "strong", "--json")
    checks = json.loads(output)["checks"]
    assert sorted(c["task"] for c in checks) == sorted([*CHAT_TASKS, CODE_TASK, *PLAIN_TASKS])
    # With these random weights no document gets worse, so no method may find a regression.
    gains = {c["task"]: gains_by_document(whole, c["task"], c["metric"]) for c in checks}
    assert min(map(min, gains.values())) >= 0
    assert status == 0
    # Six losses and no gain have an exact p of 2 / 2**6, which is below 0.05.
    assert sum(gains["arc_challenge"]) >= 6
    assert ihtox("gate", whole / "strong/arc_challenge", whole / "baseline/arc_challenge")[0] == 1


def test_a_killed_run_resumes_and_ends_like_an_unbroken_one(
    whole, checkpoint, data, tmp_path, suite
):
    tasks = ["arc_challenge", "loops_open", "wikitext"]
    options = ["--tasks", ",".join(tasks), "--variants", data / "variants.yaml", "--json"]
    command = [Path(sys.executable).with_name("ihtox"), "suite", checkpoint(), *options]
    command += ["--preset", "quick", "--data-dir", data, "-o", tmp_path / "out"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as first:
        for line in first.stderr:
            if "[3/6]" in line:
                break
        first.kill()
    finished = snapshot(tmp_path / "out")
    assert first.returncode == -9
    # What a kill in the middle of writing leaves behind.
    (tmp_path / "out/.unfinished").mkdir(exist_ok=True)
    (tmp_path / "out/.unfinished/results_0.json").write_text('{"resu')

    status, output, _ = suite(*options)
    outcome = json.loads(output)
    assert status == 0
    assert outcome["reused"][:2] == ["baseline/arc_challenge", "strong/arc_challenge"]
    assert len(outcome["ran"]) == 6 - len(outcome["reused"]) > 0
    assert finished.items() <= snapshot(tmp_path / "out").items()
    for step in outcome["reused"] + outcome["ran"]:
        resumed, unbroken = (results(f / step)["results"] for f in (tmp_path / "out", whole))
        task = step.partition("/")[2]
        assert resumed[task] == pytest.approx(unbroken[task])


@pytest.mark.usefixtures("_no_report")
@pytest.mark.thorough
def test_a_template_that_reads_the_clock_gives_a_resumed_run_the_same_prompts(
    suite, data, tmp_path
):
    model = save_checkpoint(tmp_path / "model", tiny_model())
    clock = "{{ strftime_now('%Y-%m-%dT%H:%M:%S.%f') }}"
    Path(model, "chat_template.jinja").write_text(clock + CHAT_TEMPLATE)
    for variants in ("baseline", data / "variants.yaml"):
        assert suite("--tasks", "repetition_4", "--variants", variants, model=model)[0] == 0
    before, after = (samples(tmp_path / "out" / v / "repetition_4") for v in ("baseline", "strong"))
    assert [row["arguments"] for row in before] == [row["arguments"] for row in after]
    started = json.loads((tmp_path / "out/suite.json").read_text())["started"]
    assert before[0]["arguments"]["gen_args_0"]["arg_0"].startswith(started)


@pytest.mark.usefixtures("_no_report")
def test_changed_settings_are_never_mixed_in(suite, data, tmp_path):
    model, variants = save_checkpoint(tmp_path / "model", tiny_model()), tmp_path / "v.yaml"
    data = shutil.copytree(data, tmp_path / "data")
    usual = ["--variants", variants, "--data-dir", data]
    variants.write_text("mine: {heads: L0H0}")
    assert suite(*usual, model=model)[0] == 0
    before = snapshot(tmp_path / "out"), (tmp_path / "out/suite.json").read_text()

    def refused(cause, *options):
        status, _, errors = suite(*usual, *options, model=model)
        assert (snapshot(tmp_path / "out"), (tmp_path / "out/suite.json").read_text()) == before
        return status == 2 and cause in errors

    assert refused("preset was 'quick', is now 'full'", "--preset", "full")
    assert refused("seed was 0, is now 1", "--seed", 1)
    assert refused("dtype was 'float32', is now 'bfloat16'", "--model-args", "dtype=bfloat16")
    assert refused("add_bos_token was None", "--model-args", "add_bos_token=True")
    write_rows(data / "allenai/ai2_arc/test.jsonl", map(arc_row, range(1, 33)))
    assert refused("another form of arc_challenge: content_sha")
    variants.write_text("mine: {heads: L0H0, c: 3}")
    assert refused("another variant 'mine': c was 2.0, is now 3.0")
    (tmp_path / "model/chat_template.jinja").write_text("{{ messages }}")
    assert refused("tokenizer_sha was")
    save_checkpoint(tmp_path / "model", tiny_model(seed=1))
    assert refused("weights was")


@pytest.mark.usefixtures("_no_report")
def test_an_edited_head_file_is_another_variant(suite, ihtox, checkpoint, tmp_path):
    heads, variants = tmp_path / "heads.json", tmp_path / "v.yaml"
    ihtox("heads", checkpoint(), "-o", heads)
    variants.write_text(json.dumps({"mine": {"heads": str(heads)}}))
    assert suite("--variants", variants)[0] == 0
    edited = json.loads(heads.read_text())
    for scores in edited["heads"]:
        scores["head"] = (scores["head"] + 1) % 4
    heads.write_text(json.dumps(edited))
    status, _, errors = suite("--variants", variants)
    assert (status, "resolved_heads was" in errors) == (2, True)


@pytest.mark.usefixtures("_no_report")
def test_a_settings_file_for_other_weights_gets_a_warning(suite, tmp_path, caplog):
    assert suite()[0] == 0
    weights = json.loads((tmp_path / "out/suite.json").read_text())["settings"]["weights"]
    variant = Variant(clock="loop", heads="L0H1")
    write_settings(tmp_path / "own.json", variant, "this model", weights)
    write_settings(tmp_path / "borrowed.json", variant, "its base model", "0")
    assert suite("--variants", f"{tmp_path}/own.json,{tmp_path}/borrowed.json")[0] == 0
    assert "borrowed.json was tuned on other weights (its base model)" in caplog.text
    assert "own.json" not in caplog.text


def test_new_weights_are_noticed_on_a_stock_backend_too(suite, tmp_path):
    for seed, expected in enumerate([0, 2]):
        model = save_checkpoint(tmp_path / "model", tiny_model(seed=seed))
        status, _, errors = suite("--backend", "hf", model=model)
        assert (status, "weights was" in errors) == (expected, expected == 2)


@pytest.mark.usefixtures("_no_report")
def test_an_argument_that_was_dropped_is_a_change_too(suite):
    assert suite("--model-args", "add_bos_token=True")[0] == 0
    status, _, errors = suite()
    assert (status, "add_bos_token was True, is now None" in errors) == (2, True)


@pytest.mark.usefixtures("_no_report")
def test_a_new_task_version_is_refused_until_its_results_are_deleted(suite, tmp_path):
    suite()
    record = json.loads((tmp_path / "out/suite.json").read_text())
    record["tasks"]["arc_challenge"]["versions"]["arc_challenge"] = 0.5
    (tmp_path / "out/suite.json").write_text(json.dumps(record))
    status, _, errors = suite()
    assert (status, "versions.arc_challenge was 0.5, is now" in errors) == (2, True)
    shutil.rmtree(tmp_path / "out/baseline/arc_challenge")
    assert suite()[0] == 0


def test_variants_can_be_added_and_the_batch_size_changed_in_float32(suite):
    suite()
    status, output, _ = suite(
        "--variants", "baseline,log", "--model-args", "batch_size=2", "--json"
    )
    outcome = json.loads(output)
    assert status == 0
    assert (outcome["reused"], outcome["ran"]) == (
        ["baseline/arc_challenge"],
        ["log/arc_challenge"],
    )


def test_a_failed_task_loses_no_other_and_code_needs_consent(suite, checkpoint, tmp_path):
    short = checkpoint(max_position_embeddings=512)
    status, output, errors = suite("--tasks", f"wikitext,{CODE_TASK},arc_challenge", model=short)
    assert status == 1
    assert "baseline/wikitext failed: Perplexity needs a window of 1024" in errors
    assert f"left out {CODE_TASK}" in errors
    assert "--confirm-run-unsafe-code" in errors
    assert [path.name for path in (tmp_path / "out/baseline").iterdir()] == ["arc_challenge"]
    assert "ARC" in output.upper()


def test_samples_that_were_not_written_leave_the_task_undone(suite, monkeypatch, tmp_path):
    def write(path, text):
        if path.name.startswith("samples"):
            raise OSError("the disk failed")
        path.write_text(text)

    monkeypatch.setattr("ihtox_eval.suite.results_file._write", write)
    status, _, errors = suite()
    assert (status, "the disk failed" in errors, snapshot(tmp_path / "out")) == (1, True, {})


@pytest.mark.usefixtures("_no_report")
def test_the_stock_backend_gives_the_baselines_figures(suite, whole, tmp_path):
    assert suite("--backend", "hf", "--tasks", "wikitext")[0] == 0
    stock, ours = (results(f / "baseline/wikitext")["results"] for f in (tmp_path / "out", whole))
    assert stock["wikitext"] == pytest.approx(ours["wikitext"])


@pytest.mark.usefixtures("_no_report")
def test_a_whole_task_is_labelled_comparable_and_no_template_is_forced(suite, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_model())
    (tmp_path / "model/chat_template.jinja").unlink()
    assert suite("--preset", "standard", "--tasks", "generated_text", model=model)[0] == 0
    label = results(tmp_path / "out/baseline/generated_text")["config"]["ihtox_suite"]
    assert (label["comparable"], label["chat_template"]) == (True, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--variants", "baseline,lag"], "Unknown variant 'lag'"),
        (["--variants", ""], "No variants"),
        (["--variants", "absent.yaml"], "Cannot read absent.yaml"),
        (["--preset", "slow"], "Unknown preset"),
        (["--tasks", "arc"], "no task 'arc'"),
        (["--tasks", CODE_TASK], "--confirm-run-unsafe-code"),
        (["--backend", "hf", "--variants", "log"], "cannot apply the variant 'log'"),
        (["--backend", "nonesuch"], "Cannot use the backend"),
        (["--model-args", "schedule=log"], "belongs to a variant"),
        (["--model-args", "pretrained=x"], "first argument"),
        (["--model-args", "bfloat16"], "name=value"),
        (["--data-dir", "absent"], "--data-dir"),
        ([], "Cannot load the model"),
    ],
)
def test_bad_input_exits_2_with_the_cause(suite, tmp_path, options, message):
    status, output, errors = suite(*options, model=tmp_path / "no-model")
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1]


def test_missing_data_is_told_before_the_model_loads(ihtox, tmp_path, monkeypatch):
    monkeypatch.delenv("IHTOX_DATA_DIR", raising=False)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    status, _, errors = ihtox("suite", tmp_path / "no-model", "-o", tmp_path / "out")
    assert (status, "--data-dir or IHTOX_DATA_DIR" in errors) == (2, True)
    assert "the data of loops_wikitext and wikitext" in errors
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_busy_foreign_or_of_another_format_is_refused(suite, tmp_path):
    output = tmp_path / "out"
    with FileLock(output / ".lock"):
        assert "Another suite is writing" in suite()[2]
    write_rows(output / "model/results_1.json", [{}])
    assert "no suite.json" in suite()[2]
    write_rows(output / "suite.json", [{"format": "ihtox-suite", "version": 2}])
    assert "version=2" in suite()[2]


def test_two_processes_write_the_folder_of_one(suite, checkpoint, data, tmp_path):
    (variants := tmp_path / "variants.yaml").write_text("loop: {clock: loop, trigger: 2}\n")
    tasks = ["repetition_4", "generated_text", *PLAIN_TASKS]
    options = ["--tasks", ",".join(tasks), "--variants", variants]
    assert suite(*options)[0] == 0
    command = [Path(sys.executable).with_name("ihtox"), "suite", checkpoint(), *options, "--json"]
    command += ["--preset", "quick", "--data-dir", data, "-o", tmp_path / "two"]
    process = subprocess.run(
        [*launch(), "--no_python", *command],
        env=os.environ | {"LMEVAL_LOG_LEVEL": "INFO"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["ran"] == [f"loop/{task}" for task in tasks]
    for task in tasks:
        one, two = (tmp_path / name / "loop" / task for name in ("out", "two"))
        assert results(one)["config"]["ihtox"] == results(two)["config"]["ihtox"]
        assert results(two)["results"][task] == {
            name: value if isinstance(value, str) else pytest.approx(value, 1e-4)
            for name, value in results(one)["results"][task].items()
        }
        for a, b in zip(samples(one), samples(two), strict=True):
            assert a["doc_hash"] == b["doc_hash"]
            assert task in PLAIN_TASKS or a["resps"] == b["resps"]
