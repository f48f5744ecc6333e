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
