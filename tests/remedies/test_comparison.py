"""The scripts that compare the guard with its rivals, and their committed tables."""

import importlib
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ihtox_eval.text.prompts.prompt import Prompt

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


def test_the_summarys_figures_are_those_of_the_committed_replies():
    replies = pd.read_csv(FOLDER / "replies.csv").query("stage in ('greedy', 'sampled')")
    runs = replies.set_index(["model", "stage", "doc"]).sort_index().groupby("variant")
    plain, guard, refunded, penalty, retry = (rows for _, rows in runs)
    stuck, usable = plain.stuck_rate == 1, plain.usable == 1
    healthy = plain.stuck_rate + plain.cut_off_rate + plain.repeats == 0
    phrases = [
        f"From {stuck.sum()} to {guard.stuck_rate.sum():.0f}.",
        f"only {(guard.cut_off_rate[stuck] == 0).sum()} of the {stuck.sum()} then finish",
        f"and {guard.usable[stuck].sum()} are usable",
        f"{guard.same[healthy].sum()} of {healthy.sum()}. ",
        f"Under the penalty, {penalty.same[healthy].sum()} ",
        f"{guard.parses[stuck].sum():.0f} of {guard.parses[stuck].count()}. ",
        f"{1 - guard.tokens.sum() / plain.tokens.sum():.1%} fewer",
        f"{guard.usable.sum()}, against {usable.sum()} untouched, {penalty.usable.sum()} with the "
        f"penalty and {retry.usable.sum()} with the retry",
        f"the guard has {refunded.usable.sum()} usable",
        f"spoils {(penalty.usable[usable] == 0).sum()} of the {usable.sum()}",
        f"hold {plain.held[stuck].mean():.0%} of what was asked, and after the guard "
        f"{guard.held[stuck].mean():.0%}",
    ]
    summary = (FOLDER / "README.md").read_text("utf-8")
    assert [phrase for phrase in phrases if phrase not in summary] == []
    assert not guard.stuck_rate.any()
    headlines = [
        f"{stuck.sum()} stuck replies fell to none, and all {guard.same[healthy].sum()} healthy",
        f"penalty changed {healthy.sum() - penalty.same[healthy].sum()} of them",
        f"{guard.usable[stuck].sum()} of the {stuck.sum()} became usable",
    ]
    readme = (FOLDER.parents[1] / "README.md").read_text("utf-8")
    assert [phrase for phrase in headlines if phrase not in readme] == []
