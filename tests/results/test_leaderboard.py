"""The leaderboard across families: what is committed, and adding a model to it."""

import gzip
import importlib
import json
import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from lm_eval.tasks import TaskManager
from published import figures
from stand_in_server import completion, serving

import ihtox_eval
from ihtox_eval.logs.lm_eval_samples import reply_of
from ihtox_eval.render.report import build_leaderboard

ROOT = Path(__file__).parents[2]
BOARD = ROOT / "reports/leaderboard"
MODELS = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Granite-350M": "ibm-granite/granite-4.0-350m",
    "OLMo-2-1B": "allenai/OLMo-2-0425-1B-Instruct",
}
ORDER = ("baseline", "log", "penalty")
README = (BOARD / "README.md").read_text("utf-8")


def rows(folder):
    return json.loads((folder / "leaderboard.json").read_text())["rows"]


@pytest.fixture
def summary(monkeypatch):
    monkeypatch.syspath_prepend(BOARD)
    return importlib.import_module("counts")


@pytest.mark.parametrize(("group", "pages"), [("seed-0", BOARD), ("loaded", BOARD / "costs")])
def test_the_committed_board_follows_from_the_committed_runs(group, pages, tmp_path):
    shutil.unpack_archive(BOARD / "runs.zip", tmp_path)
    board, published = build_leaderboard([tmp_path / "runs" / group]), rows(pages)
    assert figures(board.to_dict()["rows"]) == pytest.approx(figures(published))
    assert [column.title for column in board.columns if not column.meanings] == []


def test_the_summarys_tables_count_the_stored_replies(summary):
    tables = summary.tables(summary.stored_runs())
    assert tables.keys() >= {"loops_hard", "loops_harder", "method", "ordinary", "pilot"}
    assert [name for name, table in tables.items() if table not in README] == []


def test_the_projects_readme_quotes_the_board():
    found = figures(rows(BOARD))
    rates = [
        found[f"{model}-Q8_0", "baseline", "loops_hard", "degenerate_rate", "value"]
        for model in ("SmolLM3-3B", "OLMo-2-1B")
    ]
    quoted = "SmolLM3-3B loops on {:.0%} and OLMo-2-1B on {:.0%}".format(*rates)
    assert quoted in (ROOT / "README.md").read_text("utf-8")


def test_no_two_models_intervals_overlap_on_the_short_lists():
    found = figures(rows(BOARD))
    order = ("OLMo-2-1B", "SmolLM3-3B", "Granite-350M", "SmolLM2-135M")
    ends = [
        found[f"{model}-Q8_0", "baseline", "loops_hard", "degenerate_rate", end]
        for model in order
        for end in ("low", "high")
    ]
    assert ends == sorted(ends)


def test_another_seed_keeps_the_order_of_the_models(summary):
    runs = summary.stored_runs()
    loops = [
        summary.count(runs["seed-1", model, "baseline", "loops_hard"], "degenerate_rate")
        for model in ("OLMo-2-1B", "SmolLM3-3B", "Granite-350M", "SmolLM2-135M")
    ]
    assert 0 < loops[0] < loops[1] < loops[2] < loops[3]


def test_the_remarks_on_the_fixes_count_the_stored_replies(summary):
    runs, count = summary.stored_runs(), summary.count

    def replies(model, variant, task="loops_hard"):
        return sorted(runs["seed-0", model, variant, task], key=lambda row: row["doc_id"])

    def changed(model, variant):
        before, after = (replies(model, v, "loops_asked") for v in ("baseline", variant))
        return sum(a["resps"] != b["resps"] for a, b in zip(before, after, strict=True))

    for model in summary.MODELS:
        penalty, guard = (count(replies(model, v), "degenerate_rate") for v in ("penalty", "guard"))
        assert penalty < guard
        repaired = [row for row in replies(model, "guard") if row.get("repairs")]
        assert model == "SmolLM3-3B" or count(repaired, "usable") == 0

    untouched, guarded = (replies("SmolLM3-3B", variant) for variant in ("baseline", "guard"))
    repaired = [row for row in guarded if row.get("repairs")]
    spent = [row for row in repaired if row.get("why_ended") == "it ran out of tokens"]
    assert [changed(model, "guard") for model in ("SmolLM3-3B", "OLMo-2-1B")] == [0, 0]
    remarks = [
        f"{count(repaired, 'usable')} of SmolLM3's {len(repaired)}",
        f"In {len(spent)} repairs",
        f"{count(guarded, 'tokens') / count(untouched, 'tokens') - 1:.0%} more tokens",
        f"changed {changed('SmolLM3-3B', 'penalty')} and {changed('OLMo-2-1B', 'penalty')}",
    ]
    assert [remark for remark in remarks if remark not in " ".join(README.split())] == []


def test_the_remark_on_descaled_lists_counts_the_stored_replies(summary):
    runs = summary.stored_runs()
    untouched, descaled = (runs["loaded", "OLMo-2-1B", v, "loops_hard"] for v in ORDER[:2])
    before, after = (
        {r["doc_id"] for r in run if r["padded_rate"]} for run in (untouched, descaled)
    )
    assert f"{len(before - after)} lists are no longer padded and {len(after - before)} " in README
    assert not any(row["usable"] for row in descaled if row["doc_id"] in before - after)


@pytest.mark.parametrize("group", ["bits", "bits-seed-1"])
def test_only_a_gate_on_stuck_replies_sees_the_step_to_four_bits(group, ihtox, tmp_path):
    shutil.unpack_archive(BOARD / "runs.zip", tmp_path)
    runs = [tmp_path / f"runs/{group}/Granite-350M-{bits}/baseline" for bits in ("Q8_0", "Q4_K_M")]
    policy = tmp_path / "policy.toml"
    policy.write_text("[tasks.loops_hard.stuck_rate]\n")
    assert ihtox("gate", *runs, "--config", policy)[0] == 1  # regression
    assert ihtox("gate", *runs)[0] == 3  # inconclusive


def test_todays_task_gives_the_stored_replies_their_stored_scores(summary):
    runs = summary.stored_runs()
    stored = [row for key in runs if key[3].startswith("loops_hard") for row in runs[key]]
    assert len(stored) >= 4 * 64
    ihtox_eval.register()
    task = TaskManager(include_defaults=False).load("loops_hard")["tasks"]["loops_hard"].own
    for row in stored:
        now = task.score(row["doc"], replace(reply_of(row), repairs=tuple(row.get("repairs", ()))))
        assert {name: now[name] for name in row["metrics"]} == {m: row[m] for m in row["metrics"]}


def test_every_cost_is_measured_on_every_model():
    found = figures(rows(BOARD / "costs"))
    for model in MODELS.values():
        for task, metric, documents, variants in [
            ("wikitext", "word_perplexity", 6, ORDER[:2]),
            ("arc_challenge", "acc_norm", 200, ORDER[:2]),
            ("mmlu_pro", "exact_match,custom-extract", 42, ORDER),
            ("humaneval_plus_evalplus", "pass_plus", 40, ORDER),
        ]:
            assert {found[model, v, task, metric, "documents"] for v in variants} == {documents}


def test_the_summary_quotes_the_boards_perplexities():
    found = figures(rows(BOARD / "costs"))
    rises = [found[m, "log", "wikitext", "word_perplexity", "change"] for m in MODELS.values()]
    quoted = "by {:.1%} on SmolLM2, {:.1%} on Granite and {:.1%} on OLMo-2".format(*rises)
    assert quoted in " ".join(README.split())


def test_the_archive_holds_no_benchmark_texts_or_paths():
    with zipfile.ZipFile(BOARD / "runs.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    samples = b"".join(gzip.decompress(data) for name, data in files.items() if name[-3:] == ".gz")
    strings = re.findall(rb'"((?:[^"\\]|\\.)*)"', samples)
    assert strings
    assert [text for text in strings if b" " in text] == []
    results = b"".join(data for name, data in files.items() if name.endswith(".json"))
    assert re.findall(rb'["\s]/\w+/\w+/(?!env)', results) == []


def test_a_users_run_stands_beside_the_stored_ones(ihtox, tmp_path, monkeypatch):
    with serving(lambda *_: completion("I cannot."), {"/v1/models": {"data": []}}) as server:
        options = ["--base-url", server.url, "--preset", "small", "--variants", "baseline"]
        folder = tmp_path / "runs/seed-0/mine"
        assert ihtox("suite", "mine", "-o", folder, "--tasks", "loops_hard", *options)[0] == 0
    monkeypatch.syspath_prepend(BOARD)
    before = (BOARD / "runs.zip").read_bytes()
    importlib.import_module("board").write_boards(tmp_path, publish=False)
    found = rows(tmp_path)
    assert [row["rank"] for row in found if row["model"] == "mine"] == [1]
    stored = [row for row in found if row["model"] != "mine"]
    assert figures(stored) == pytest.approx(figures(rows(BOARD)))
    assert (BOARD / "runs.zip").read_bytes() == before
