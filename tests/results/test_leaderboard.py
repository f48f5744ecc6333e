"""The leaderboard across families: what is committed, and adding a model to it."""

import gzip
import importlib
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from published import figures

from ihtox_eval.render.report import build_leaderboard

ROOT = Path(__file__).parents[2]
BOARD = ROOT / "reports/leaderboard"
MODELS = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Granite-350M": "ibm-granite/granite-4.0-350m",
    "OLMo-2-1B": "allenai/OLMo-2-0425-1B-Instruct",
}
ORDER = ("baseline", "log", "penalty", "guard")
DECODINGS = ("greedy", "sampled")


def rows(folder, decoding):
    return json.loads((folder / decoding / "leaderboard.json").read_text())["rows"]


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_committed_board_follows_from_the_committed_scores(decoding, tmp_path):
    shutil.unpack_archive(BOARD / "runs.zip", tmp_path)
    board, published = build_leaderboard([tmp_path / "runs" / decoding]), rows(BOARD, decoding)
    assert figures(board.to_dict()["rows"]) == pytest.approx(figures(published))
    assert board.columns[0].metric == "usable"
    assert len(published) == 12
    assert all(row["rank"] for row in published)
    assert {row["variant"] for row in published} <= board.glossary.keys()
    assert ("n/a" in board.glossary) == (decoding == "greedy")
    assert [column.title for column in board.columns if not column.meanings] == []


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_summary_counts_the_boards_replies(decoding):
    counts = {
        (model, variant, metric): round(64 * value)
        for (model, variant, task, metric, key), value in figures(rows(BOARD, decoding)).items()
        if (task, key) == ("loops_custom", "value")
    }
    summary = (BOARD / "README.md").read_text("utf-8")
    for name, model in MODELS.items():
        cells = [f"{counts[model, v, 'usable']} ({counts[model, v, 'stuck_rate']})" for v in ORDER]
        assert f"| {' | '.join([name, decoding.title(), *cells])} |" in summary
        before, after = (counts[model, variant, "usable"] for variant in ("baseline", "guard"))
        assert after >= before


def test_every_cost_is_measured_on_every_model():
    found = figures(rows(BOARD, "greedy"))
    for model in MODELS.values():
        for task, metric, documents, variants in [
            ("wikitext", "word_perplexity", 6, ORDER[:2]),
            ("arc_challenge", "acc_norm", 200, ORDER[:2]),
            ("mmlu_pro", "exact_match,custom-extract", 42, ORDER),
            ("humaneval_plus_evalplus", "pass_plus", 40, ORDER),
        ]:
            assert {found[model, v, task, metric, "documents"] for v in variants} == {documents}


def test_the_summary_quotes_the_boards_perplexities():
    found = figures(rows(BOARD, "greedy"))
    rises = [found[m, "log", "wikitext", "word_perplexity", "change"] for m in MODELS.values()]
    quoted = "by {:.1%} on SmolLM2, {:.1%} on Granite and {:.1%} on OLMo-2".format(*rises)
    assert quoted in " ".join((BOARD / "README.md").read_text("utf-8").split())


def test_the_archive_holds_no_texts_or_paths():
    with zipfile.ZipFile(BOARD / "runs.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    samples = b"".join(gzip.decompress(data) for name, data in files.items() if name[-3:] == ".gz")
    strings = re.findall(rb'"((?:[^"\\]|\\.)*)"', samples)
    assert strings
    assert [text for text in strings if b" " in text] == []
    results = b"".join(data for name, data in files.items() if name.endswith(".json"))
    assert re.findall(rb'["\s]/\w+/\w+/(?!env)', results) == []


@pytest.mark.thorough
def test_one_command_sets_a_users_model_beside_the_stored_ones(checkpoint, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BOARD)
    board = importlib.import_module("board")
    monkeypatch.setattr(board, "BUDGET", 4)
    model, before = checkpoint(max_position_embeddings=2048), board.ARCHIVE.read_bytes()
    assert board.main([str(model), "-o", str(tmp_path), "--parts", *DECODINGS]) == 0
    for decoding in DECODINGS:
        found = rows(tmp_path, decoding)
        # The stored runs are of an earlier task version, so a rank among them would be wrong.
        assert [row["rank"] for row in found if row["model"] == str(model)] == [None] * 4
        assert "other task version" in (tmp_path / decoding / "leaderboard.md").read_text("utf-8")
        stored = [row for row in found if row["model"] != str(model)]
        assert figures(stored) == pytest.approx(figures(rows(BOARD, decoding)))
    assert board.ARCHIVE.read_bytes() == before
