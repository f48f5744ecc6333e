"""The reports on stuck reasoning and on agents' cycles quote their stored runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REASONING, AGENTS = ROOT / "reports/reasoning", ROOT / "reports/agents"


def printed(*command):
    return subprocess.check_output([sys.executable, "-X", "utf8", *command], encoding="utf-8")


def table_rows(markdown):
    """Each row's cells, without the rows that head a table."""
    rows = [line.split("|")[1:-1] for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows if row[1].strip()[0].isdigit()]


def test_the_reasoning_report_quotes_its_stored_answers():
    test, tuning = (
        table_rows(printed(REASONING / "summary.py", REASONING / name))
        for name in ("results.jsonl", "tuning.jsonl")
    )
    quoted = table_rows((REASONING / "README.md").read_text("utf-8"))
    assert sorted(quoted[: len(test)]) == sorted(test)
    assert [row[1:] for row in quoted[len(test) :]] == [[row[1], row[3]] for row in tuning]
    guard, retry, budget = (row[1] for row in quoted[:3])
    readme = (ROOT / "README.md").read_text("utf-8")
    assert f"got {guard} of 21 answers right**, a retry {retry} " in readme
    assert f"a thinking budget {budget} " in readme


def test_the_agents_tables_follow_from_the_stored_runs():
    assert printed(AGENTS / "outcomes.py") == (AGENTS / "tables.md").read_text("utf-8")


@pytest.mark.parametrize(("column", "model"), [(1, "granite-350m"), (2, "smollm3-3b")])
def test_the_agents_report_counts_solved_tasks_and_false_claims(column, model):
    lines = (AGENTS / f"{model}.jsonl").read_text("utf-8").splitlines()
    tasks = [json.loads(line)["ways"] for line in lines]
    cycles = [ways for ways in tasks if ways["nothing"]["noticed"]]
    counted = {}
    for way in cycles[0]:
        runs = [ways[way] for ways in cycles]
        false_claims = sum(bool(run["claims_success"]) for run in runs if not run["solved"])
        counted[way] = f"{sum(run['solved'] for run in runs)} ({false_claims})"
    quoted = table_rows((AGENTS / "README.md").read_text("utf-8"))
    assert {row[0].split("`")[1]: row[column] for row in quoted} == counted
