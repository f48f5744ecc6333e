"""The report on quantization, against its stored replies."""

import json
import re
import shutil
from pathlib import Path

import pytest
from published import figures

from ihtox_eval.render.gate import to_dict, to_markdown
from ihtox_eval.render.report import build_leaderboard
from ihtox_eval.results.gate import gate

REPORT = Path(__file__).parents[2] / "reports/quantization"
TYPES = ("F16", "Q8_0", "Q4_K_M", "Q3_K_M", "Q2_K")
README = (REPORT / "README.md").read_text("utf-8")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantization")
    shutil.unpack_archive(REPORT / "runs.zip", folder)
    return folder / "runs"


def replies(runs, name, variant):
    (file,) = (runs / name / variant).glob("*/samples_*.jsonl")
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def count(rows, metric):
    return round(sum(row[metric] for row in rows))


def against_f16(runs, candidate):
    return gate(runs / "F16/baseline", runs / candidate, REPORT / "gate.toml")


def test_the_committed_tables_follow_from_the_committed_replies(runs):
    published = json.loads((REPORT / "leaderboard.json").read_text())["rows"]
    rebuilt = build_leaderboard([runs], "F16").to_dict()["rows"]
    assert figures(rebuilt) == pytest.approx(figures(published))
    assert len(published) == 2 * len(TYPES)


@pytest.mark.parametrize("name", TYPES)
def test_each_row_of_the_summary_counts_the_replies(name, runs):
    plain, guarded = replies(runs, name, "baseline"), replies(runs, name, "guard")
    summary, noise = (line.split(" | ") for line in re.findall(rf"^\| {name} .*\d", README, re.M))
    counts = [count(rows, m) for rows in (plain, guarded) for m in ("stuck_rate", "usable")]
    assert [int(summary[place]) for place in (2, 4, 7, 8)] == counts
    alone = [
        old["resps"] != new["resps"]
        for old, new in zip(plain, guarded, strict=True)
        if not (old.get("repairs") or new.get("repairs"))
    ]
    assert [int(cell) for cell in noise[1:]] == [len(alone), sum(alone)]
    if name != "F16":
        result = against_f16(runs, f"{name}/baseline")
        changes = [
            "{:+.0f} ({:+.0f} to {:+.0f})".format(
                *(100 * x for x in (check["change"], *check["interval"]))
            ).replace("-", "−")
            for check in to_dict(result)["checks"]
        ]
        assert [summary[5], summary[3], summary[6]] == [*changes, result.verdict]


def test_the_projects_readme_counts_the_stuck_replies(runs):
    stuck = [count(replies(runs, name, "baseline"), "stuck_rate") for name in TYPES]
    phrase = f"{stuck[0]} of 128 replies at 16 bits, and {stuck[TYPES.index('Q3_K_M')]} at 3"
    assert phrase in (REPORT.parents[1] / "README.md").read_text("utf-8")


def test_the_remarks_count_the_replies(runs):
    eight, two = (replies(runs, name, "baseline") for name in ("Q8_0", "Q2_K"))
    pairs = list(zip(replies(runs, "F16", "baseline"), eight, strict=True))
    spoiled = [old["doc"]["prompt"] for old, new in pairs if old["usable"] > new["usable"]]
    repaired = [row for row in replies(runs, "Q4_K_M", "guard") if row.get("repairs")]
    phrases = [
        f"average {count(two, 'tokens') / len(two):.0f} tokens, {count(two, 'empty_rate')} are",
        f"{len(repaired)} replies got stuck at first",
        f"{sum(old['resps'] != new['resps'] for old, new in pairs)} of its {len(pairs)} replies",
        f"and {sum('You can call' in prompt for prompt in spoiled)} tool calls that",
    ]
    assert [phrase for phrase in phrases if phrase not in " ".join(README.split())] == []


def test_the_summarys_excerpts_and_repairs_are_real(runs):
    verdict, checks = re.findall(r"```text\n(.*?)\n```", README, re.S)
    assert " ".join(verdict.split()) in (REPORT / "leaderboard.md").read_text("utf-8")
    printed = to_markdown(against_f16(runs, "Q4_K_M/baseline")).splitlines()
    assert [line for line in checks.splitlines() if line not in printed] == ["..."]
    repaired = [row for name in TYPES for row in replies(runs, name, "guard") if row.get("repairs")]
    usable, cut = count(repaired, "usable"), count(repaired, "cut_off_rate")
    sentence = (
        f"the {len(repaired)} replies that it repaired, {usable} are usable and {cut} are cut"
    )
    assert sentence in " ".join(README.split())
