"""The manual against the product: its links lead somewhere, and its commands parse."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import ihtox_eval
from ihtox_eval.cli import _build_app

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("reports/**/*.md")]
PAGES += ROOT.glob("tasks/**/*.md")
COMMANDS = typer.main.get_command(_build_app()).commands
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def ihtox_calls(page):
    blocks = [token.content for token in tokens(page) if token.info == "sh"]
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    found = (re.search(r"(?:^|\| |time )ihtox (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = list(filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)))
    assert links or "](" not in page.read_text("utf-8")
    for link in links:
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_every_command_has_examples_and_they_parse():
    calls = [call for page in PAGES for call in ihtox_calls(page)]
    assert {name for name, *_ in calls} == set(COMMANDS)
    for name, *arguments in calls:
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_every_option_is_in_the_manual(name):
    pages = [page for page in MANUAL if any(call[0] == name for call in ihtox_calls(page))]
    text = "".join(page.read_text("utf-8") for page in pages)
    options = [p.opts + p.secondary_opts for p in COMMANDS[name].params if p.opts[0][0] == "-"]
    assert options
    assert [names for names in options if not any(flag in text for flag in names)] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference/python.md").read_text("utf-8")
    listed = re.findall(r"^\| `(\w+)", reference, re.M)
    assert sorted(listed) == sorted(ihtox_eval.__all__)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in MANUAL if f"({page.relative_to(ROOT)})" not in readme] == []


def test_messages_name_pages_that_exist():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("ihtox_eval/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert named and [name for name in named if not (ROOT / name).exists()] == []
