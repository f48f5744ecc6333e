"""reports/scrub.py, and the reports that are committed."""

import gzip
import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from logged_runs import Task, repetition, write_run

from ihtox_eval.render.report import build_leaderboard
from ihtox_eval.results.gate import gate

REPORTS = Path(__file__).parents[2] / "reports"
REMEDIES = REPORTS / "remedies"
copy_runs = runpy.run_path(REPORTS / "scrub.py")["copy_runs"]
QUIZ = Task({"acc": [0.0, 1.0, 1.0]}, prompt="Secret question", responses=["Secret reply"] * 3)


def logged(folder, quiz=QUIZ, **options):
    tasks = {"quiz": quiz, "repetition_32": repetition(32, [30, 32, 999])}
    write_run(folder, tasks, pretty_env_info="PyTorch version: 2\nSecret machine", **options)
    for name, task in tasks.items():
        (file,) = folder.glob(f"samples_{name}_{options.get('stamp', '')}*")
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        file.write_text("".join(json.dumps(r | {"metrics": [*task.values]}) + "\n" for r in rows))
    return folder


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {f: (gzip.decompress if f.suffix == ".gz" else bytes)(f.read_bytes()) for f in files}


def test_scores_alone_hold_no_text_and_still_pair_with_whole_runs(tmp_path):
    copy_runs(whole := logged(tmp_path / "whole"), copy := tmp_path / "copy", texts=False)
    assert b"Secret" in b"".join(contents(whole).values())
    assert b"Secret" not in b"".join(contents(copy).values())
    checks = gate(copy, whole).checks
    assert [(check.change.estimate, check.change.method) for check in checks] == [
        (0, "exact"),
        (0, "paired t"),
    ]
    reworded = logged(tmp_path / "reworded", replace(QUIZ, prompt="Another question"))
    assert "other prompts" in gate(copy, reworded).checks[0].reason


def test_only_an_earlier_copy_is_ever_replaced(tmp_path):
    source, copy = logged(tmp_path / "runs/a"), tmp_path / "copy"
    for texts in (True, False):
        copy_runs(source, copy, texts=texts)
    assert sorted(path.suffix for path in copy.iterdir()) == [".gz", ".gz", ".json"]
    (copy / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for target in (source, source.parent, copy, copy / "notes.txt"):
        with pytest.raises(SystemExit, match="would be lost"):
            copy_runs(source.parent, target, texts=True)
    assert contents(tmp_path) == before


def test_runs_that_would_collide_or_give_something_away_are_refused(tmp_path):
    logged(logged(tmp_path / "two"), stamp="2026-01-02T03-04-05.678901")
    with pytest.raises(SystemExit, match="a folder of its own"):
        copy_runs(tmp_path / "two", tmp_path / "copy", texts=True)
    for name, value in {"api_key": "abc", "settings": "/home/settings.json"}.items():
        run = logged(tmp_path / name, config={"model_args": {name: value}})
        with pytest.raises(SystemExit, match=f"model argument {name}"):
            copy_runs(run, tmp_path / "copy", texts=True)
    assert not (tmp_path / "copy").exists()


def test_the_quoted_costs_are_those_of_the_stored_runs(published_runs):
    rows = build_leaderboard([published_runs]).to_dict()["rows"]
    cells = {
        (row["model"].split("-")[1], row["variant"], cell["task"], cell["metric"]): cell
        for row in rows
        for cell in row["results"]
    }

    def shown(cell):
        if cell is None or cell["value"] is None:
            return "–"
        text = f"{cell['value']:.1f}" if cell["task"] == "wikitext" else f"{cell['value']:.0%}"
        return f"**{text}**" if (cell["adjusted_p_value"] or 1) < 0.05 else text

    lines = []
    for title, *column in [
        ("Runs away at N = 512", "repetition_512", "runaway"),
        ("Exact loops on open prompts", "loops_open", "loop_rate"),
        ("Exact copies", "copy_fidelity", "exact_match"),
        ("WikiText perplexity", "wikitext", "word_perplexity"),
        ("ARC-Challenge", "arc_challenge", "acc_norm"),
        ("MMLU-Pro", "mmlu_pro", "exact_match,custom-extract"),
        ("HumanEval+", "humaneval_plus_evalplus", "pass_plus"),
    ]:
        both = [
            ", ".join(shown(cells.get((size, variant, *column))) for size in ("135M", "360M"))
            for variant in ("baseline", "log", "loop_tuned", "best_rival")
        ]
        documents = cells["135M", "baseline", *column]["documents"]
        lines.append(f"| {title} | {documents} | {' | '.join(both)} |")
    summary = (REMEDIES / "README.md").read_text("utf-8")
    assert "\n".join(lines) in summary, "\n".join(lines)

    copying = [cells[size, "log", "copy_fidelity", "exact_match"] for size in ("135M", "360M")]
    least = min(-100 * cell["change"] for cell in copying) // 10 * 10
    readme = (REPORTS.parent / "README.md").read_text("utf-8")
    assert f"over {least:.0f} points of exact copying" in readme
    effects = json.loads((REMEDIES / "side_effects.json").read_text())["loop_tuned"]
    assert "changed {changed} of the 135M model's {healthy}".format(**effects) in summary


def test_the_stored_costs_are_small_and_hold_no_texts_or_paths(published_runs):
    files = contents(published_runs)
    assert sum(path.stat().st_size for path in files) < 5_000_000
    assert not [path for path, text in files.items() if re.search(rb'["\s]/\w+/\w+/(?!env)', text)]
    samples = [text for path, text in files.items() if path.name.startswith("samples_")]
    strings = re.findall(rb'"((?:[^"\\]|\\.)*)"', b"".join(samples))
    assert strings
    assert not [text for text in strings if b" " in text]
