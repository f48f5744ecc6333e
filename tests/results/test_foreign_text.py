"""Model output and names stay text in Markdown, XML and CSV. The page has its own tests."""

import csv
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from logged_runs import passes, write_run
from markdown_it import MarkdownIt

from ihtox_eval.render.report import build_leaderboard
from ihtox_eval.render.tables import markdown_item, markdown_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "=1+1 <b>x</b> ]]> | `a` **b** [c](d) @e \x1b[31m\x00\n# f"


@given(st.text("\\`*_[]()<>&|~#!$-+.1a;\n "))
def test_no_markdown_takes_effect_in_a_cell_or_a_list(text):
    source = f"| a |\n| - |\n| {markdown_text(text)} |\n\n{markdown_item(text + 'x')}\n"
    _, cell, item = (token for token in MARKDOWN.parse(source) if token.type == "inline")
    for inline, expected in ((cell, text), (item, text + "x")):
        assert {child.type for child in inline.children} <= {"text"}
        shown = "".join(child.content for child in inline.children).replace("\u2060", "")
        assert shown == " ".join(expected.split())


@pytest.mark.parametrize("trigger", ["@octocat", "#12", "https://", "www.", ":smile:"])
def test_github_finds_nothing_to_link(trigger):
    shown = markdown_text(f"see {trigger}example")
    assert trigger not in shown
    assert re.sub("[\\\\\u2060]", "", shown) == f"see {trigger}example"


@pytest.mark.parametrize("text", ["GH-1", "(gh-22)", "a5c3785", "in " + "a5c3785ed8" * 4 + "."])
def test_github_finds_no_issue_or_commit_to_link(text):
    shown = markdown_text(text)
    assert not re.search(r"(?i)gh-\d|[0-9a-f]{7}", shown)
    assert shown.replace("\u2060", "") == text


def test_the_gates_outputs_hold_markup_as_text(ihtox, tmp_path):
    name = MARKUP.replace("/", "").replace("\x00", "")
    for folder, count in (("a", 50), ("b", 0)):
        docs = [{"item": f"{i}{MARKUP}", "n": 2} for i in range(50)]
        task = replace(passes(count, 50), responses=[MARKUP] * 50, docs=docs)
        write_run(tmp_path / folder, {name: task}, lm_eval_version=MARKUP + folder)
    status, out, _ = ihtox("gate", tmp_path / "a", tmp_path / "b", "--junit", tmp_path / "x.xml")
    html = MARKDOWN.render(out)
    assert status == 1
    assert "now &quot;=1+1 &lt;b&gt;x&lt;/b&gt;" in html
    assert not any(tag in html for tag in ("<b>", "<a ", "<code>", "<h1>", "\x1b", "\x00"))
    assert "<b>x</b> ]]>" in ElementTree.parse(tmp_path / "x.xml").find(".//failure").text


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+2", "@SUM(1)", " =1", "\t=1", "a;=1"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_formula_reaches_a_spreadsheet(tmp_path, name, delimiter):
    write_run(tmp_path, {name: passes(1, 2)}, model=name, variant={"schedule": name})
    text = build_leaderboard([tmp_path]).to_csv()
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert text.replace("'", "").count(name) == 3
