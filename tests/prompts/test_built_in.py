"""The prompts that come with the project: an early stop fails each, and a right answer passes."""

import functools
import itertools
import json
import re
from pathlib import Path

import pytest

from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.prompts.checks import failed_check
from ihtox_eval.text.replies import Reply

FOLDER = Path(__file__).parents[2] / "tasks" / "loops"
OPEN = ["narrative", "technical", "dialogue", "list", "json", "code", "reasoning", "non_english"]
CHECKED = ["json", "tool_call", "code", "reasoning"]
FILES = {
    "open_test": OPEN * 26,
    "open_tune": OPEN * 8,
    "checked_test": CHECKED * 32,
    "checked_tune": CHECKED * 16,
}
STUBS = ["", "Sure!", "[]", "{}", "[{}]", "```python\npass\n```", "1. One", "Answer:", '{"a": 1}']


@functools.cache
def rows(name):
    path = FOLDER / f"{name}.jsonl"
    kinds = [json.loads(line)["kind"] for line in path.read_text("utf-8").splitlines()]
    return [(kind, prompt) for kind, (_, prompt, _) in zip(kinds, read_prompts(path), strict=True)]


def checked(*kinds):
    return [p for kind, p in rows("checked_test") + rows("checked_tune") if kind in kinds]


def prompt_with(words):
    (prompt,) = [p for name in FILES for _, p in rows(name) if words in p.prompt]
    return prompt


@pytest.mark.parametrize("name", FILES)
def test_kinds_come_in_turn_and_any_engine_can_ask_them(name):
    assert [kind for kind, _ in rows(name)] == FILES[name]
    assert not any(p.messages or p.tools or p.response_format or p.stop for _, p in rows(name))


def test_no_prompt_comes_twice():
    texts = [prompt.prompt.casefold() for name in FILES for _, prompt in rows(name)]
    assert len(set(texts)) == len(texts)


@pytest.mark.parametrize("name", FILES)
def test_a_stub_fails_every_prompt(name):
    pairs = itertools.product(rows(name), STUBS)
    assert [(p.prompt, stub) for (_, p), stub in pairs if not failed_check(p, Reply(stub))] == []


def test_repeating_the_question_fails_the_checked_prompts():
    assert [p.prompt for p in checked(*CHECKED) if not failed_check(p, Reply(p.prompt))] == []


def test_a_call_with_no_arguments_fails():
    for prompt in checked("tool_call"):
        name = prompt.json_schema["properties"]["name"]["const"]
        assert failed_check(prompt, Reply(json.dumps({"name": name, "arguments": {}})))


def required(schema):
    inner = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    return [*schema.get("required", ()), *(key for part in inner for key in required(part))]


def test_checks_demand_only_names_that_the_prompt_gives():
    for prompt in checked("json", "tool_call", "code"):
        names = {*required(prompt.json_schema or {}), *(prompt.defines or ())}
        assert names <= set(re.findall(r"\w+", prompt.prompt)), prompt.prompt


CUSTOMERS = [{"Name": f"Customer {n}", "City": "Oslo", "Age": 30 + n} for n in range(8)]
DAYS = [{"day": n, "sky": "clear"} for n in range(5)]


@pytest.mark.parametrize(
    ("words", "right", "short"),
    [
        ("eight fictional customers", CUSTOMERS, CUSTOMERS[:7]),
        ("eight fictional customers", {"all": CUSTOMERS}, {"all": CUSTOMERS[:1] * 8}),
        ("five-day forecast", {"city": "Oslo", "x": {"days": DAYS}}, {"x": {"days": DAYS[:4]}}),
        (
            "Archive every message",
            {"name": "archive_messages", "arguments": {"ids": list(range(101, 113))}},
            {"name": "archive_messages", "arguments": {"ids": [101, 112]}},
        ),
    ],
)
def test_counts_in_json(words, right, short):
    assert failed_check(prompt_with(words), Reply(json.dumps(right))) is None
    assert failed_check(prompt_with(words), Reply(json.dumps(short)))
