import csv
import json
import math
from dataclasses import replace

import pytest
from hard_replies import packed_lists
from logged_runs import Task, passes, repetition, write_run

from ihtox_eval.render.prompt_lists import prompt_lists
from ihtox_eval.render.report import build_leaderboard
from ihtox_eval.render.report_plots import draw_figures

LOG = {"schedule": "log"}
LOOP = "Let us see. " + "We must check the sum once more. " * 30


def figures(board, task, metric):
    """The figure of each row, by (model, variant)."""
    return {
        (row["model"], row["variant"]): result
        for row in board.to_dict()["rows"]
        for result in row["results"]
        if (result["task"], result["metric"]) == (task, metric)
    }


def test_the_command_writes_four_files_that_agree(ihtox, tmp_path):
    write_run(tmp_path / "runs/a", {"task": passes(60, 100)})
    write_run(tmp_path / "runs/b", {"task": passes(30, 100)}, variant=LOG)
    status, out, _ = ihtox("report", tmp_path / "runs", "-o", tmp_path / "runs", "--json")
    files = {path.name: path.read_text() for path in (tmp_path / "runs").glob("*.*")}
    assert status == 0
    assert json.loads(out) == json.loads(files["leaderboard.json"])
    _, worse = csv.DictReader(files["leaderboard.csv"].splitlines())
    assert (worse["rank"], worse["variant"], float(worse["change"])) == ("2", "log", -0.3)
    assert "**Δ -30 points (" in files["leaderboard.md"]
    assert "Δ -30 points worse" in files["index.html"]
    # The report's own files are not mistaken for runs.
    assert ihtox("report", tmp_path / "runs", "-o", tmp_path / "runs", "--json")[1] == out


def test_each_variant_is_compared_with_its_own_models_baseline(tmp_path):
    for model, count in (("small", 20), ("large", 60)):
        write_run(tmp_path / model / "a", {"task": passes(count, 100)}, model=model)
        write_run(tmp_path / model / "b", {"task": passes(50, 100)}, model=model, variant=LOG)
    write_run(tmp_path / "alone", {"task": passes(50, 100)}, model="alone", variant=LOG)
    board = build_leaderboard([tmp_path])
    assert {key: cell["change"] for key, cell in figures(board, "task", "acc").items()} == {
        ("small", "baseline"): None,
        ("small", "log"): pytest.approx(0.3),
        ("large", "baseline"): None,
        ("large", "log"): pytest.approx(-0.1),
        ("alone", "log"): None,
    }
    assert board.notes == ["alone, log: no baseline of this model to compare with."]


def test_the_glossary_defines_each_variant_by_its_settings(tmp_path):
    def run(model, name, **variant):
        suite = {"ihtox_suite": {"variant": name, "preset": "small", "comparable": True}}
        tasks = {"arc_challenge": Task({"acc_norm": [0.0, 1.0]})}
        write_run(tmp_path / model / name, tasks, model=model, variant=variant, config=suite)

    for model, penalty in (("a", 0.3), ("b", 0.2)):
        run(model, "baseline", schedule="none")
        run(model, "wide", schedule="log", c=2.0, top_percent=10.0)
        run(model, "rival", schedule="none", frequency_penalty=penalty)
    glossary = build_leaderboard([tmp_path]).glossary
    assert {name: meaning.split(". ")[0] for name, meaning in glossary.items()} == {
        "baseline": "The untouched model.",
        "wide": "Descaling (schedule=log, top_percent=10.0)",
        "rival (a)": "Frequency penalty (frequency_penalty=0.3)",
        "rival (b)": "Frequency penalty (frequency_penalty=0.2)",
        "ARC-Challenge": "School science questions.",
        "normalized accuracy": "Questions answered rightly, by likelihood for each character.",
    }
    write_run(tmp_path / "c", {"other": passes(1, 2)}, model="c")
    assert build_leaderboard([tmp_path]).glossary["–"] == "Not measured."


def test_other_weights_under_the_same_name_are_no_baseline(tmp_path):
    for schedule, fingerprint in (("none", "aa"), ("log", "bb")):
        descaling = {
            "model": "./model",
            "fingerprint": fingerprint,
            "variant": {"schedule": schedule},
        }
        write_run(tmp_path / schedule, {"task": passes(5, 9)}, config={"ihtox": descaling})
    assert figures(build_leaderboard([tmp_path]), "task", "acc")["./model", "log"]["change"] is None


def test_a_penalised_stock_run_is_compared_with_the_plain_one(tmp_path):
    penalty = {"gen_kwargs": {"repetition_penalty": 1.2}}
    write_run(tmp_path / "a", {"task": passes(70, 100)}, config=penalty)
    write_run(tmp_path / "b", {"task": passes(50, 100)})
    found = figures(build_leaderboard([tmp_path]), "task", "acc")
    assert found["org/model", "baseline, repetition_penalty=1.2"]["change"] == pytest.approx(0.2)


@pytest.mark.parametrize("lower", [(), ("acc",)])
def test_rows_that_cannot_be_told_apart_share_a_rank(tmp_path, lower):
    for name, count in {"a": 80, "b": 78, "c": 40, "d": 39}.items():
        # Each model has its own chat template, and so its own prompts.
        task = replace(passes(count, 100), lower=lower, prompt=name)
        write_run(tmp_path / name, {"task": task}, model=name)
    rows = build_leaderboard([tmp_path]).rows
    assert "".join(row.run.model for row in rows) == ("dcba" if lower else "abcd")
    assert [row.rank for row in rows] == [1, 1, 3, 3]


def test_a_row_on_other_documents_is_marked_and_neither_ranked_nor_compared(tmp_path):
    write_run(tmp_path / "a", {"task": passes(10, 10)}, variant=LOG)
    write_run(tmp_path / "b", {"task": passes(50, 100)})
    write_run(tmp_path / "c", {"task": passes(50, 100)}, model="other")
    board = build_leaderboard([tmp_path])
    cell = figures(board, "task", "acc")["org/model", "log"]
    assert (cell["comparable"], cell["change"], board.rows[-1].rank) == (False, None, None)
    assert "100%†" in board.to_markdown()
    assert {"another set of prompts" in note for note in board.notes} == {True}


def test_nan_is_shown_as_no_number(ihtox, tmp_path):
    write_run(tmp_path / "a", {"task": Task({"acc": [math.nan, 1.0]})})
    status, out, _ = ihtox("report", tmp_path / "a", "-o", tmp_path / "out")
    assert status == 0
    assert "n/a" in out
    assert "holds no usable number" in out


def test_repetition_tasks_pool_alike_with_and_without_their_group(tmp_path):
    tasks = {"repetition_4": repetition(4, [4, 2]), "repetition_8": repetition(8, [8, 99])}
    write_run(tmp_path / "a", tasks, groups={"repetition": list(tasks)})
    for name, task in tasks.items():
        write_run(tmp_path / "b" / name, {name: task}, variant=LOG)
    board = build_leaderboard([tmp_path])
    pooled = figures(board, "repetition", "control")["org/model", "log"]
    assert (pooled["value"], pooled["change"], pooled["documents"]) == (2.5 / 4, 0, 4)
    assert figures(board, "repetition_8", "count")["org/model", "log"]["value"] == (8 + 72) / 2
    assert figures(board, "repetition", "runaway")["org/model", "log"]["value"] == 1 / 4


@pytest.mark.parametrize(("produced", "expected"), [(999, (77.4, 96)), (1, (0.81, 19.4))])
def test_equal_counts_may_still_lie_anywhere_up_to_the_limit(tmp_path, produced, expected):
    write_run(tmp_path, {"repetition_32": repetition(32, [produced] * 16)})
    (count,) = figures(build_leaderboard([tmp_path]), "repetition_32", "count").values()
    # Wilson's bound for none in 16 is 0.194: that share may lie at 0, or at the limit of 96.
    assert (count["low"], count["high"]) == pytest.approx(expected, rel=0.01)


def test_benchmark_answers_get_a_loop_rate_and_a_length(tmp_path):
    answers = [LOOP, "The answer is (A).", "", "The answer is (B)."]
    task = Task({"exact_match,a": [0, 1, 0, 1], "exact_match,b": [0] * 4}, responses=answers)
    tasks = {"mmlu_pro_law": task, "humaneval_plus_evalplus": replace(task, responses=[LOOP] * 4)}
    write_run(tmp_path, tasks, groups={"mmlu_pro": ["mmlu_pro_law"]})
    board = build_leaderboard([tmp_path])
    values = {(r["task"], r["metric"]): r["value"] for r in board.to_dict()["rows"][0]["results"]}
    assert values["mmlu_pro", "answer_loop_rate"] == 1 / 4
    assert values["mmlu_pro", "answer_length"] == sum(map(len, answers)) / 4
    assert values["humaneval_plus_evalplus", "answer_loop_rate"] == 1


def test_samples_without_their_texts_give_scores_but_no_figures_of_the_answers(tmp_path):
    write_run(tmp_path, {"mmlu_pro_law": Task({"exact_match": [0, 1]}, responses=[LOOP] * 2)})
    whole = build_leaderboard([tmp_path])
    assert figures(whole, "mmlu_pro_law", "answer_loop_rate") and prompt_lists(whole, None)
    (file,) = tmp_path.glob("samples_*")
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(r).replace('"resps"', '"gone"') + "\n" for r in rows))
    board = build_leaderboard([tmp_path])
    assert [column.metric for column in board.columns] == ["exact_match"]
    assert not prompt_lists(board, None)


def test_a_page_without_samples_quotes_nothing_and_keeps_its_figures(ihtox, tmp_path):
    task = Task({"exact_match": [0, 1]}, prompt="Secret question", responses=["Secret reply"] * 2)
    write_run(tmp_path / "run", {"quiz": task, "repetition_32": repetition(32, [32, 999])})
    pages = {}
    for flag in ("--samples", "--no-samples"):
        assert ihtox("report", tmp_path / "run", "-o", tmp_path / flag, flag)[0] == 0
        page = tmp_path / flag / "index.html"
        pages[flag] = page.read_text() + str(packed_lists(page))
    for secret in ("Secret question", "Secret reply"):
        assert secret in pages["--samples"] and secret not in pages["--no-samples"]
    assert pages["--samples"].count("<img") == pages["--no-samples"].count("<img") > 0


@pytest.mark.parametrize(("dtype", "warned"), [("float32", False), ("bfloat16", True)])
def test_another_decoding_path_is_noted_only_where_it_can_change_a_text(tmp_path, dtype, warned):
    def notes(name, path, beams=1):
        for variant, record in (
            ({"schedule": "none"}, {"path": "speculative", "settings": {"num_beams": 1}}),
            (LOG, {"path": path, "settings": {"num_beams": beams}}),
        ):
            ran = {"model": "m", "variant": variant, "dtype": dtype, "decoding": [record]}
            folder = tmp_path / name / variant["schedule"]
            write_run(folder, {"task": passes(1, 2)}, config={"ihtox": ran})
        return " ".join(build_leaderboard([tmp_path / name]).notes)

    assert ("other decoding path (speculative against greedy)" in notes("a", "greedy")) == warned
    assert notes("b", "speculative") == ""
    assert "other effective decoding" in notes("c", "generate", beams=4)


def test_a_table_of_details_leaves_out_rows_without_its_tasks(tmp_path):
    write_run(tmp_path / "a", {"repetition_32": repetition(32, [32])}, model="counter")
    write_run(tmp_path / "b", {"task": passes(1, 2)}, model="quizzed")
    main, details = build_leaderboard([tmp_path]).to_markdown().split("## Repetition outcomes")
    assert "quizzed" in main and "counter" in details and "quizzed" not in details


def test_loop_tasks_show_every_loop_metric(tmp_path):
    names = ["loop_rate", "near_repeat_rate", "seq_rep_4", "wasted_share", "length"]
    task = Task({name: [0.0, 1.0] for name in names}, tuple(names), ("length",))
    write_run(tmp_path, {"arc_challenge": Task({"acc": [1], "acc_norm": [0]}), "loops_open": task})
    columns = build_leaderboard([tmp_path]).columns
    assert [column.metric for column in columns] == [names[0], "acc_norm", *names[1:]]


def test_figures_draw_what_the_runs_hold(tmp_path):
    for folder, variant, counts in (("a", None, [4, 99, 99]), ("b", LOG, [4, 3, 99])):
        names = ("repetition_4", "repetition_4_common", "repetition_4_rare")
        tasks = dict.fromkeys(names, repetition(4, counts)) | {"wiki": passes(5, 9)}
        write_run(tmp_path / folder, tasks, variant=variant)
    drawn = draw_figures(build_leaderboard([tmp_path]))
    # The colour of runaways marks each of them, and one more in the legend.
    marks = {p.description.split()[-1]: p.svg.count("fill: #d55e00") - 1 for p in drawn.counts}
    assert marks == {"baseline": 2, "log": 1}
    assert (len(drawn.vocabularies), len(drawn.trade_offs)) == (2, 1)
    assert "Cost: fall in acc" in drawn.trade_offs[0].svg
