"""Nothing goes ungated, and no figure is set against an unlike one in silence."""

import json
import math
from dataclasses import replace

import pytest
from logged_runs import Task, passes, perplexity, repetition, write_run

from ihtox_eval.render.report import build_leaderboard, write_report
from ihtox_eval.results.gate import gate

LOG = {"schedule": "log"}
TASK = {"task": passes(120, 200)}


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def log_budget(folder, budget):
    for path in folder.glob("samples_*"):
        logged = f'"do_sample": false, "max_gen_toks": {budget}'
        path.write_text(path.read_text().replace('"do_sample": false', logged))


def results(board):
    return {row["model"]: row["results"][0] for row in board.to_dict()["rows"]}


def mixed_group(folder, acc, match):
    tasks = {"a": passes(acc, 200), "b": Task({"exact_match": [match] * 200})}
    path = write_run(folder, tasks, groups={"mix": ["a"]})
    edit(path, lambda d: d["group_subtasks"].update(mix=["inner"], inner=["a", "b"]))
    edit(path, lambda d: d["results"]["mix"].update({"exact_match,none": match}))
    return folder


@pytest.mark.parametrize(
    ("toml", "verdicts"),
    [
        ("", {"mix": "pass", "b": "regression"}),
        ("skip = ['b']", {"mix": "pass"}),
        ("[tasks.mix.exact_match]", {"mix": "regression", "a": "pass", "b": "regression"}),
    ],
)
def test_members_without_the_groups_metric_are_gated_and_reported(tmp_path, toml, verdicts):
    runs = mixed_group(tmp_path / "x", 200, 1.0), mixed_group(tmp_path / "y", 200, 0.0)
    (tmp_path / "gate.toml").write_text(toml)
    assert {c.task: c.verdict for c in gate(*runs, tmp_path / "gate.toml").checks} == verdicts
    assert [column.task for column in build_leaderboard(runs).columns] == ["mix", "b"]


@pytest.mark.parametrize(
    "other",
    [
        *(
            {"model_args": f"pretrained=org/model,{argument}"}
            for argument in ("subfolder=x", "gguf_file=x", "delta=x", "load_in_4bit=True")
        ),
        {"model_sha": "bb"},
    ],
)
def test_the_change_is_taken_from_the_same_weights(tmp_path, other):
    write_run(tmp_path / "a", {"task": passes(20, 100)}, config={"model_sha": "aa"})
    write_run(tmp_path / "b", {"task": passes(70, 100)}, config={"model_sha": "aa"} | other)
    name = "org/model+x" if "delta" in str(other) else "org/model"  # as our model names itself
    write_run(tmp_path / "c", {"task": passes(60, 100)}, model=name, config=other, variant=LOG)
    rows = build_leaderboard([tmp_path]).to_dict()["rows"]
    assert [row["results"][0]["change"] for row in rows] == [None, pytest.approx(-0.1), None]


def test_another_budget_is_marked_across_models(tmp_path):
    for name, budget in (("a", 64), ("b", 1024), ("c", 1024)):
        task = replace(passes(5, 9), config={"generation_kwargs": {"max_gen_toks": budget}})
        write_run(tmp_path / name, {"task": task}, model=name)
    board = write_report([tmp_path], tmp_path)
    assert [name for name, r in results(board).items() if not r["same_settings"]] == ["a"]
    assert "max_gen_toks (1024 against 64)" in board.notes[0]
    for file in ("leaderboard.md", "index.html"):
        assert (tmp_path / file).read_text().count("56%‡") == 1 + (file == "index.html")


def test_a_window_marks_only_perplexity_and_a_fitted_budget_nothing(tmp_path):
    tasks = {"wikitext": perplexity([-9, -7], [3, 2]), "repetition_4": repetition(4, [4, 3])}
    for name, size in (("a", 1024), ("b", 2048)):
        write_run(tmp_path / name, tasks, model=name, max_length=size)
        log_budget(tmp_path / name, 1024)
    samples = next((tmp_path / "b").glob("samples_repetition*"))
    samples.write_text(samples.read_text().replace('toks": 1024', 'toks": 99'))
    rows = build_leaderboard([tmp_path]).rows
    marked = [(r.run.model, c.task) for r in rows for c, cell in r.cells.items() if cell.mark]
    assert marked == [("b", "wikitext")]


def partly_scored(folder, scored, **options):
    task = Task({"acc": [1.0 if i in scored else math.nan for i in range(400)]})

    def nanmean(document):
        document["configs"]["task"]["metric_list"][0]["aggregation"] = "nanmean"
        for figures in document["results"].values():
            figures["acc,none"] = 1.0

    edit(write_run(folder, {"task": task}, **options), nanmean)
    return folder


@pytest.mark.parametrize("options", [{}, {"samples": False}])
@pytest.mark.parametrize("groups", [None, {"group": ["task"]}])
def test_other_scored_documents_are_incomparable(tmp_path, groups, options):
    before = partly_scored(tmp_path / "a", range(400), groups=groups, **options)
    after = partly_scored(tmp_path / "b", range(20), groups=groups, variant=LOG)
    assert gate(before, after).verdict == "incomparable"
    (cell,) = build_leaderboard([tmp_path]).to_dict()["rows"][-1]["results"]
    assert (cell["documents"], cell["comparable"], cell["change"]) == (20, False, None)


def test_only_scored_documents_count_as_evidence(tmp_path):
    runs = [partly_scored(tmp_path / name, range(20)) for name in "ab"]
    (check,) = gate(*runs).checks
    assert (check.verdict, check.change.baseline.size) == ("inconclusive", 20)
    assert gate(runs[0], partly_scored(tmp_path / "c", range(1, 21))).verdict == "incomparable"


def test_what_changes_the_scoring_is_a_warning(tmp_path):
    write_run(tmp_path / "a", TASK, config={"model_args": "pretrained=a,add_bos_token=true"})
    log_budget(tmp_path / "a", 256)
    quiet = {"pretrained": "b", "batch_size": 8, "parallelize": True, "scale": 0, "api_key": "k"}
    arguments = quiet | {"add_bos_token": True, "think_end_token": "</think>"}
    judged = replace(TASK["task"], config={"metadata": {"judge": "big"}})
    write_run(tmp_path / "b", {"task": judged}, config={"model_args": arguments})
    log_budget(tmp_path / "b", 16)
    assert gate(tmp_path / "a", tmp_path / "b").warnings == [
        "task: other model argument think_end_token (not recorded against </think>)",
        "task: other metadata judge (not recorded against big)",
        "task: other decoding setting max_gen_toks (256 against 16)",
    ]


def test_every_format_shows_the_copy_halves_and_the_code_details(tmp_path):
    halves = {"copy_fidelity_plain": passes(7, 8), "copy_fidelity_repeating": passes(1, 8)}
    counts = {"pass_plus": 0, "pass_base": 5, "timed_out": 3}
    code = Task({k: [float(i < n) for i in range(8)] for k, n in counts.items()}, ("timed_out",))
    tasks = halves | {"humaneval_plus_evalplus": code}
    write_run(tmp_path, tasks, groups={"copy_fidelity": list(halves)})
    write_report([tmp_path], tmp_path)
    for file in ("index.html", "leaderboard.md", "leaderboard.csv", "leaderboard.json"):
        text = (tmp_path / file).read_text()
        style = "{}" if file.endswith(("csv", "json")) else "{:.0%}"
        assert all(style.format(n / 8) in text for n in (7, 1, 5, 3)), file


def test_two_suite_folders_of_one_model_keep_their_own_rows_and_baselines(tmp_path):
    for suite, count in (("one", 20), ("two", 60)):
        for name, variant, gain in (("baseline", None, 0), ("log", LOG, 10)):
            config = {"ihtox_suite": {"variant": name, "preset": "quick"}}
            for task in "xy":
                tasks = {task: passes(count + gain, 100)}
                write_run(tmp_path / suite / name / task, tasks, variant=variant, config=config)
        (tmp_path / suite / "suite.json").write_text("{}")
    rows = build_leaderboard([tmp_path]).to_dict()["rows"]
    changes = {row["variant"]: [r["change"] for r in row["results"]] for row in rows}
    assert changes.keys() == {"baseline (one)", "baseline (two)", "log (one)", "log (two)"}
    assert changes["log (one)"] + changes["log (two)"] == pytest.approx([0.1] * 4)


def test_copies_of_two_presets_are_named_after_them(tmp_path):
    for preset, task in (("small", "x"), ("small", "y"), ("quick", "z")):
        config = {"ihtox_suite": {"variant": "baseline", "preset": preset}}
        write_run(tmp_path / task, {task: passes(20, 100)}, config=config)
    rows = build_leaderboard([tmp_path]).to_dict()["rows"]
    tasks = {row["variant"]: {cell["task"] for cell in row["results"]} for row in rows}
    assert tasks == {"baseline (small)": {"x", "y"}, "baseline (quick)": {"z"}}
