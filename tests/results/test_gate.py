import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from logged_runs import Task, passes, perplexity, repetition, write_run
from scipy import stats


@pytest.fixture
def gate(ihtox, tmp_path):
    """Writes two runs and gates them: (exit status, JSON document, stderr)."""

    def run(before, after, *flags, toml=None, candidate=None, **both):
        before, after = ({"task": t} if isinstance(t, Task) else t for t in (before, after))
        write_run(tmp_path / "a", before, **both)
        write_run(tmp_path / "b", after, **both | (candidate or {}))
        if toml is not None:
            (tmp_path / "gate.toml").write_text(toml)
            flags += ("--config", tmp_path / "gate.toml")
        status, out, err = ihtox("gate", tmp_path / "a", tmp_path / "b", "--json", *flags)
        return status, json.loads(out) if out else None, err

    return run


@pytest.mark.parametrize(("size", "harmed"), [(4, 4), (12, 5), (32, 5)])
@pytest.mark.parametrize("count", [16, 200])
def test_running_away_is_judged_no_milder_than_stopping_short(gate, size, harmed, count):
    before = {"repetition_32": repetition(32, [32] * size)}
    after = {"repetition_32": repetition(32, [count] * harmed + [32] * (size - harmed))}
    status, result, _ = gate(before, after)
    assert (status, result["verdict"]) == (1, "regression")


def test_a_rerun_passes(gate):
    status, result, _ = gate(passes(120, 200), passes(120, 200), "--strict")
    assert (status, result["verdict"], result["warnings"]) == (0, "pass", [])


def test_a_regression_fails_and_names_its_documents(gate):
    status, result, _ = gate(passes(120, 200), passes(92, 200, start=30))
    (check,) = result["checks"]
    assert (status, check["verdict"], check["method"]) == (1, "regression", "exact")
    assert check["change"] == pytest.approx(-28 / 200)
    assert check["p_value"] == pytest.approx(stats.binomtest(2, 32).pvalue)
    assert [doc["doc_id"] for doc in check["worse_documents"]] == list(range(30))


def test_a_real_loss_within_the_tolerance_passes(gate):
    status, result, _ = gate(passes(1200, 2000), passes(1180, 2000))
    assert (status, result["verdict"]) == (0, "pass")
    assert result["checks"][0]["adjusted_p_value"] < 0.001


def test_a_loss_of_exactly_the_tolerance_does_not_exceed_it(gate):
    assert gate(passes(800, 1000), passes(780, 1000))[1]["verdict"] == "inconclusive"


def test_holms_correction_counts_every_gated_metric(gate):
    others = {f"other{i}": passes(60, 100) for i in range(9)}
    before, after = {"task": passes(60, 100)}, {"task": passes(53, 100)}
    assert gate(before, after)[0] == 1
    status, result, _ = gate(before | others, after | others)
    assert (status, result["verdict"]) == (3, "inconclusive")
    assert result["checks"][0]["adjusted_p_value"] == pytest.approx(10 * 2 / 2**7)


@pytest.mark.parametrize(("before", "after", "status"), [(20, 60, 1), (60, 20, 0)])
def test_lower_can_be_better(gate, before, after, status):
    tasks = [replace(passes(count, 200), lower=("acc",)) for count in (before, after)]
    assert gate(*tasks)[0] == status


def test_too_few_documents_are_inconclusive_until_there_are_as_many_as_asked(gate):
    status, result, _ = gate(passes(8, 16), passes(8, 16))
    needed = result["checks"][0]["documents_needed"]
    assert (status, result["verdict"]) == (0, "inconclusive")
    assert gate(passes(8, 16), passes(8, 16), "--strict")[0] == 3
    assert gate(passes(8, needed), passes(8, needed), "--strict")[0] == 0
    assert gate(passes(8, needed - 1), passes(8, needed - 1), "--strict")[0] == 3


def test_as_many_documents_as_asked_confirm_a_suspected_loss(gate):
    needed = gate(passes(10, 20), passes(8, 20))[1]["checks"][0]["documents_needed"]
    size = 10 * math.ceil(needed / 10)
    assert gate(passes(size // 2, size), passes(size * 4 // 10, size))[0] == 1
    assert needed < 100


@pytest.mark.parametrize(
    ("ratio", "n", "verdict"),
    [
        (1.0, 62, "pass"),
        (1.005, 62, "pass"),
        (0.8, 62, "pass"),
        (1.07, 62, "regression"),
        (1.0, 4, "inconclusive"),
        (1.0, 1, "inconclusive"),
    ],
)
def test_perplexity_is_gated_as_a_ratio(gate, ratio, n, verdict):
    random = np.random.default_rng(0)
    words, loss = random.integers(500, 9000, n), random.normal(3, 0.3, n)
    runs = [perplexity(-words * (loss + math.log(r)), words) for r in (1, ratio)]
    (check,) = gate(*runs)[1]["checks"]
    assert (check["verdict"], check["relative"]) == (verdict, True)
    assert check["change"] == pytest.approx(ratio - 1)


@pytest.mark.parametrize("n", [2, 3, 6])
def test_tenfold_perplexity_on_every_document_is_a_regression(gate, n):
    words = np.array([4751, 2250, 463, 1285, 8851, 3087])[:n]
    runs = [perplexity(-words * (3 + math.log(ratio)), words) for ratio in (1, 10)]
    status, result, _ = gate(*runs)
    assert (status, result["checks"][0]["interval"]) == (1, pytest.approx([9, 9]))


@pytest.mark.parametrize(("size", "interval"), [("135M", [0.057, 0.126]), ("360M", [0.044, 0.099])])
def test_the_published_wikitext_runs_are_regressions(ihtox, published_runs, size, interval):
    """The intervals are those of a t-test on the linearised ratio."""
    runs = published_runs / f"SmolLM2-{size}-Instruct"
    status, out, _ = ihtox("gate", runs / "baseline/wikitext", runs / "log/wikitext", "--json")
    (check,) = json.loads(out)["checks"]
    assert (status, check["method"]) == (1, "paired t")
    assert check["interval"] == pytest.approx(interval, abs=0.002)


def test_a_clear_gain_elsewhere_does_not_change_a_verdict(gate):
    before = {"task": passes(60, 100), "other": passes(10, 100)}
    found = [
        gate(before, {"task": passes(54, 100), "other": passes(other, 100)})[1]["checks"]
        for other in (10, 90)
    ]
    p_values = [c["adjusted_p_value"] for checks in found for c in checks if c["task"] == "task"]
    assert p_values == pytest.approx([2 * 2 / 2**6] * 2)


def test_perplexity_weighs_documents_by_their_length(gate):
    words = np.array([10] * 40 + [1000] * 40)
    after = np.where(words == 10, 2.0, 3.1)  # better by the mean of documents, worse as a corpus
    (check,) = gate(perplexity(-3 * words, words), perplexity(-after * words, words))[1]["checks"]
    assert check["verdict"] == "regression"
    assert check["interval"][0] < math.expm1((1000 * 0.1 - 10) / 1010) < check["interval"][1]


def test_a_group_is_gated_once_and_clustered_by_word(gate):
    def ladder(counts):
        return {f"repetition_{n}": repetition(n, [n * c for c in counts]) for n in (4, 8, 16, 32)}

    before, after = ladder([1] * 20), ladder([99] * 3 + [1] * 17)
    (check,) = gate(before, after, groups={"repetition": list(before)})[1]["checks"]
    assert (check["task"], check["metric"], check["documents"]) == ("repetition", "control", 80)
    # Twelve independent failures would be a regression; three words are not enough.
    assert (check["method"], check["verdict"]) == ("clustered t", "inconclusive")


def test_count_is_never_gated(gate):
    before, after = (Task({"count": [n] * 200, "acc": [1.0] * 200}) for n in (100, 1))
    status, result, _ = gate(before, after)
    assert (status, [check["metric"] for check in result["checks"]]) == (0, ["acc"])
    status, _, err = gate(before, after, toml="[tasks.task.count]")
    assert status == 2
    assert "descriptive" in err


@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ({"another": passes(120, 200)}, "missing from"),
        (passes(120, 199), "another set of prompts"),
        (replace(passes(120, 200), version=2.0), "other task version (1 against 2)"),
        (replace(passes(120, 200), prompt="Hi", config={"doc_to_text": "Hi"}), None),
        (replace(passes(120, 200), config={"metadata": {"prefill": 0}}), "prefill"),
        (Task({"f1": [1.0] * 200}), "the metric is missing"),
        (Task({"acc": [math.nan] * 200}), "NaN"),
        (replace(passes(120, 200), lower=("acc",)), "higher_is_better"),
    ],
)
def test_an_incomparable_candidate_never_passes(gate, tmp_path, after, cause, samples):
    status, result, err = gate(passes(120, 200), after, samples=samples)
    assert (status, result["verdict"]) == (2, "incomparable")
    assert (cause or ("other prompts" if samples else "other doc_to_text")) in err
    assert str(tmp_path / "b") in err


def test_as_many_other_documents_are_incomparable(gate):
    other = replace(passes(120, 200), docs=[{"question": f"number {i + 1}"} for i in range(200)])
    assert "199 in both" in gate(passes(120, 200), other)[2]


def test_a_group_that_lost_a_task_is_incomparable(gate):
    tasks = {"x": passes(100, 200), "y": passes(100, 200)}
    smaller = {"groups": {"g": ["x"]}}
    status, _, err = gate(tasks, {"x": tasks["x"]}, groups={"g": ["x", "y"]}, candidate=smaller)
    assert status == 2
    assert "lacks its task y" in err


def test_other_decoding_and_libraries_are_warnings(gate):
    after = replace(passes(120, 200), config={"generation_kwargs": {"repetition_penalty": 1.2}})
    newer = {"transformers_version": "5.1"}
    status, result, _ = gate(passes(120, 200), after, transformers_version="5.0", candidate=newer)
    assert (status, result["verdict"]) == (0, "pass")
    assert result["warnings"] == [
        "task: other transformers version (5.0 against 5.1)",
        "task: other decoding setting repetition_penalty (not recorded against 1.2)",
    ]


def test_without_samples_the_gate_uses_unpaired_errors_and_says_so(gate):
    status, result, _ = gate(passes(1200, 2000), passes(1000, 2000), candidate={"samples": False})
    (check,) = result["checks"]
    half = 1.96 * math.sqrt((0.6 * 0.4 + 0.5 * 0.5) / 2000)
    assert (status, check["method"]) == (1, "unpaired")
    assert check["interval"] == pytest.approx([-0.1 - half, -0.1 + half], abs=1e-3)
    assert "unpaired standard errors" in result["warnings"][0]


@pytest.mark.parametrize("task", [passes(0, 32), passes(32, 32), perplexity([-9] * 99, [3] * 99)])
def test_without_samples_a_missing_or_zero_error_is_no_pass(gate, task):
    assert gate(task, task, samples=False)[1]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("toml", "status"),
    [
        ("", 1),
        ("tolerance = 0.3", 0),
        ("[tasks.task.acc]\ntolerance = 0.3", 0),
        ("[tasks.task.acc]\ntolerance = 0.3\nfloor = 0.5", 0),
        ("[tasks.task.acc]\ntolerance = 0.3\nfloor = 0.51", 1),
        ("[tasks.task.acc]\ntolerance = 0.3\nceiling = 0.4", 1),
        ("[tasks.task.second]", 0),
        ('[tasks.task."second,none"]\n[tasks.task.acc]', 1),
        ('skip = ["task"]', 0),
    ],
)
def test_settings_choose_metrics_and_limits(gate, toml, status):
    before, after = (
        {"task": Task(passes(n, 200).values | {"second": [1.0] * 200}), "other": passes(9, 200)}
        for n in (120, 100)
    )
    assert gate(before, after, "--strict", toml=toml)[0] == status


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("tolerance = ", "gate.toml is not valid TOML"),
        ("tolerence = 0.1", "tolerence"),
        ("tolerance = -1", "tolerance"),
        ("tolerance = nan", "finite"),
        ("version = 2", "version"),
        ("[tasks.task]\nfloor = 0.5", "[tasks.TASK.METRIC]"),
        ("[tasks.tsak.acc]", "nearest names there: task"),
        ("[tasks.task.accuracy]", "Choose from: acc"),
        ('skip = ["tsak"]', "tsak"),
        ('skip = ["task"]', "Nothing to gate"),
    ],
)
def test_bad_settings_are_refused(gate, toml, cause):
    status, _, err = gate(passes(1, 2), passes(1, 2), toml=toml)
    assert status == 2
    assert cause in err


@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize(
    "toml",
    [
        "tolerance = 2\nperplexity_tolerance = 5",
        "tolerance = 1",
        "perplexity_tolerance = 1.0",
        'tolerance = "2%"',
        "tolerance = 2%",
        "[tasks.task.acc]\ntolerance = 2",
        "[tasks.task.acc]\nfloor = 30",
        '[tasks.task.acc]\nfloor = "30 percent"',
        "[tasks.task.acc]\nceiling = 90",
        "[tasks.task.loop_rate]\nceiling = 1",
        "[tasks.text.word_perplexity]\ntolerance = 5",
        'tolerance = 2\nskip = ["task"]',
    ],
)
def test_limits_meant_as_per_cent_are_refused(gate, toml, samples):
    task = Task({"acc": [0.0, 1.0], "loop_rate": [0.0, 0.0]}, lower=("loop_rate",))
    tasks = {"task": task, "text": perplexity([-9, -8], [3, 3])}
    status, result, err = gate(tasks, tasks, toml=toml, samples=samples)
    assert (status, result) == (2, None)
    assert "per cent" in err


@pytest.mark.parametrize(
    "toml", ["tolerance = 2", "[tasks.task.points]\ntolerance = 2\nfloor = 20\nceiling = 100"]
)
@pytest.mark.parametrize(("loss", "status"), [(1, 0), (3, 1)])
def test_limits_in_a_metrics_own_unit_work(gate, toml, loss, status):
    points = np.random.default_rng(0).uniform(20, 40, 200)
    runs = [Task({"points": (points - drop).tolist()}) for drop in (0, loss)]
    assert gate(*runs, "--strict", toml=toml)[0] == status


@pytest.mark.parametrize(("flags", "doubt"), [((), "skipped"), (("--strict",), "failure")])
def test_junit_and_markdown_carry_each_verdict(gate, tmp_path, flags, doubt):
    same = {"fine": passes(100, 200), "few": passes(1, 2)}
    before = same | {"worse": passes(100, 200), "gone": passes(1, 2)}
    files = ("--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md")
    assert gate(before, same | {"worse": passes(50, 200)}, *files, *flags)[0] == 2
    cases = ElementTree.parse(tmp_path / "gate.xml").iter("testcase")
    outcomes = {case.get("classname"): case[0].tag for case in cases}
    assert outcomes == {"fine": "system-out", "few": doubt, "worse": "failure", "gone": "error"}
    comment = (tmp_path / "gate.md").read_text()
    assert comment.startswith("## ihtox gate: incomparable")
    assert "worse, prompt 51: from 1 to 0" in comment


def test_the_comment_quotes_answers_from_where_they_part(gate, tmp_path):
    before = replace(passes(1, 1), responses=["x" * 500 + " is 4"])
    after = replace(passes(0, 1), responses=["x" * 500 + " is 5"])
    gate(before, after, "--markdown", tmp_path / "gate.md")
    assert f'Was "…{"x" * 16} is 4", now "…{"x" * 16} is 5"' in (tmp_path / "gate.md").read_text()


def test_gate_and_report_load_no_heavy_library(tmp_path):
    write_run(tmp_path / "run", {"task": passes(1, 2)})
    script = """
import contextlib, sys
from ihtox_eval.cli import main
def loaded(*arguments):
    with contextlib.suppress(SystemExit):
        main(arguments)
    heavy = {"torch", "lm_eval", "transformers", "scipy.stats", "matplotlib"}
    print("loaded", sorted(heavy & set(sys.modules)))
loaded("gate", "run", "run")
loaded("report", "run", "-o", "out")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    lines = [line for line in done.stdout.decode().splitlines() if line.startswith("loaded")]
    assert lines == ["loaded []", "loaded ['matplotlib']"]
    assert (tmp_path / "out/index.html").exists()


def test_a_measured_loss_that_is_not_yet_proven_is_not_green(gate, tmp_path):
    before, after = (Task({"usable": [1] * n + [0] * (10 - n)}) for n in (8, 4))
    status, result, _ = gate(before, after, "--junit", tmp_path / "junit.xml")
    assert (status, result["verdict"]) == (3, "inconclusive")
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "1"
    assert gate(before, before)[0] == 0


def test_a_task_that_a_remedy_cannot_change_is_left_out_and_no_other(ihtox, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "reports/leaderboard/runs.zip", tmp_path)
    folder = tmp_path / "runs/loaded/granite-4.0-350m"
    status, _, error = ihtox("gate", folder / "baseline", folder / "penalty")
    assert status == 2 and "Cannot compare loops_hard" in error  # the penalty has no such run
    for variant in ("baseline", "log"):
        shutil.rmtree(folder / variant / "loops_hard")
    status, output, _ = ihtox("gate", folder / "baseline", folder / "penalty")
    assert status == 0 and "not gated, since the candidate changes no log-likelihood" in output
    for variant, task in (("penalty", "mmlu_pro"), ("log", "arc_challenge")):
        shutil.rmtree(folder / variant / task)
        assert ihtox("gate", folder / "baseline", folder / variant)[0] == 2
