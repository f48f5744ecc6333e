"""The scripts that compare the guard with its rivals, and their committed tables."""

import importlib
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ihtox_eval.prompts.prompt import Prompt

FOLDER = Path(__file__).parents[2] / "reports/guard"
TAGS = {"type": "array", "minItems": 4, "items": {"type": "string"}}
SCHEMA = {"type": "object", "required": ["id", "tags"], "properties": {"tags": TAGS}}


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("compare")


@pytest.mark.parametrize(
    ("checks", "text", "share"),
    [
        ({"schema": SCHEMA}, '{"id": 1, "tags": ["a", "b", "c", "d", "e"]}', 1),
        ({"schema": SCHEMA}, '{"id": 1, "tags": ["a", "a", "b", 7]}', 0.75),
        ({"schema": SCHEMA}, '{"tags": ["a"]}', 0.125),
        ({"schema": SCHEMA}, '{"id": 1, "tags": ["a", "b", "c", "d"', 0),
        ({"min_items": 4, "expected": ["pear"]}, "1. fig\n2. lime\n3. lime", 0.25),
        ({"min_words": 3}, "so so so so", None),
    ],
)
def test_valid_is_not_complete(compare, checks, text, share):
    prompt = Prompt.model_validate({"prompt": "Go.", **checks})
    assert compare.held(prompt, text) == share


def test_the_tables_and_the_picks_follow_from_the_committed_replies(compare):
    replies = pd.read_csv(FOLDER / "replies.csv")
    assert compare.page(replies) == (FOLDER / "tables.md").read_text("utf-8")
    assert compare.picks(replies) == yaml.safe_load((FOLDER / "picks.yaml").read_text("utf-8"))


def greedy_runs():
    replies = pd.read_csv(FOLDER / "replies.csv").query("stage == 'greedy'")
    return [own for _, own in replies.set_index(["model", "doc"]).sort_index().groupby("variant")]


def test_the_summarys_table_counts_the_committed_replies():
    plain, guard, _, penalty, retry = greedy_runs()
    stuck, usable = plain.stuck_rate == 1, plain.usable == 1
    finished = plain.stuck_rate + plain.cut_off_rate == 0
    rows = {
        "Usable": lambda own: own.usable.sum(),
        "Stuck": lambda own: int(own.stuck_rate.sum()),
        "Cut off": lambda own: int(own.cut_off_rate.sum()),
        f"changed, of {finished.sum()}": lambda own: (own.same[finished] == 0).sum(),
        f"spoiled, of {usable.sum()}": lambda own: (own.usable[usable] == 0).sum(),
        f"parse, of {plain.parses[stuck].count()}": lambda own: int(own.parses[stuck].sum()),
        "what was asked": lambda own: f"{own.held[stuck].mean():.0%}",
        "untouched model": lambda own: f"{own.tokens.sum() / plain.tokens.sum() - 1:+.0%}",
    }
    summary = (FOLDER / "README.md").read_text("utf-8")
    for title, cell in rows.items():
        cells = [str(cell(own)) for own in (plain, guard, penalty, retry)]
        assert f"{' | '.join([title, *cells])} |" in summary


def test_the_headlines_count_the_committed_replies():
    plain, guard, unrefunded, penalty, _ = greedy_runs()
    stuck = plain.stuck_rate == 1
    assert guard.same[~stuck].all()
    summary = (FOLDER / "README.md").read_text("utf-8")
    assert f"made {guard.usable[stuck].sum()} of those {stuck.sum()} usable" in summary
    assert f"has {unrefunded.usable.sum()} usable replies, against {guard.usable.sum()}" in summary
    assert (penalty.same[~stuck] == 0).mean() > 0.5  # "changes most healthy replies"
