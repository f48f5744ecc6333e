"""The public functions take a path as a string, as most people type it."""

import json

from benchmark_data import write_tiny_data

import ihtox_eval


def test_a_suite_its_gate_and_its_report(looping_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.jsonl").write_text('{"prompt": "Sing."}\n{"prompt": "Count."}\n')
    (tmp_path / "variants.yaml").write_text("mild: {repetition_penalty: 1.1}\n")
    (tmp_path / "gate.toml").write_text("tolerance = 0.3\n")
    variants = ihtox_eval.read_variants(["baseline", tmp_path / "variants.yaml"])
    write_tiny_data(tmp_path / "data")
    options = {"prompts": "mine.jsonl", "data_dir": "data", "max_tokens": 4}
    options |= {"tasks": ["arc_challenge"], "preset": "quick"}
    assert not ihtox_eval.run_suite(str(looping_checkpoint), "out", variants, **options).failed
    checks = ihtox_eval.gate("out/baseline", "out/baseline", "gate.toml").checks
    assert [check.tolerance for check in checks] == [0.3, 0.3]
    for runs in ("out", tmp_path / "out", ["out/baseline", "out/mild"]):
        board = ihtox_eval.write_report(runs, "report")
        assert json.loads((tmp_path / "report/leaderboard.json").read_text()) == board.to_dict()
        assert {row["variant"] for row in board.to_dict()["rows"]} == {"baseline", "mild"}


def test_heads_a_trace_and_a_search(looping_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.jsonl").write_text('{"prompt": "Sing."}\n{"prompt": "Count."}\n')
    model, variants = str(looping_checkpoint), ihtox_eval.read_variants(["baseline"])
    ihtox_eval.find_heads(model, "heads.json", trials=2)
    ihtox_eval.run_trace(model, "trace", variants, prompts=["Sing."], steps=2, heads="heads.json")
    ihtox_eval.tune(model, "tuned", methods=["dry"], trials=1, prompts="mine.jsonl", max_tokens=4)
    made = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.json")}
    assert {"heads.json", "trace/trace.json", "tuned/settings.json"} <= made
