"""The pages in headless Chromium, used as a reader would."""

import json
from dataclasses import replace

import pytest
from browser import chromium, needs_chromium
from hard_replies import MARKUP, PROMPTS, THOUGHT, WRITTEN
from logged_runs import Task, passes, repetition, write_run

from ihtox_eval import scan
from ihtox_eval.render.report import write_report
from ihtox_eval.render.scan import write_page

pytestmark = needs_chromium

OPEN_ALL = """
await until(() => one(".prompt") || !one("#rows"));
all("details:not(.fold)").forEach((each) => { each.open = true; });
await until(() => all(".opened").length === all(".prompt").length);
"""
CONTROLS = """
const names = () => all(".name").map((name) => name.textContent.split(",")[0]);
const filter = (tag) => { one("#filters button", tag).click(); return names(); };
const set = async (id, value, event) => {
  const control = Object.assign(document.getElementById(id), { value });
  control.dispatchEvent(new Event(event));
  await until(() => !one("#status", "Searching"));
  return names();
};
const search = (words) => set("search", words, "input");
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture(scope="module")
def pages(hard_suite, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for schedule, produced, correct in (("none", 20, 9), ("log", 32, 100), ("linear", 9, None)):
        tasks = {"repetition_32": repetition(32, [produced] * 20)}
        if correct is not None:
            tasks["arc_challenge"] = replace(passes(correct, 100), prompt=MARKUP)
        write_run(folder / schedule, tasks, model=MARKUP, variant={"schedule": schedule})
    write_report([folder], folder)
    replies = [
        {"response": WRITTEN + text} for text in (f"\n{MARKUP}" * 40, "\n" * 3000, "\nno" * 900)
    ]
    replies.append({"choices": [{"message": {"content": None, "reasoning": THOUGHT * 90}}]})
    records = [{"id": MARKUP, "model": MARKUP + str(n), "prompt": WRITTEN} for n in range(4)]
    lines = (json.dumps(a | b) + "\n" for a, b in zip(records, replies, strict=True))
    (folder / "log.jsonl").write_text("".join(lines))
    write_page(folder / "scan.html", scan(folder / "log.jsonl"))
    return {
        "suite": hard_suite / "index.html",
        "benchmarks": folder / "index.html",
        "scan": folder / "scan.html",
    }


each_page = pytest.mark.parametrize("page", ["suite", "benchmarks", "scan"])


@each_page
def test_a_page_loads_nothing_and_keeps_text_as_text(browser, pages, page):
    seen = browser.open(pages[page]).run(
        OPEN_ALL + "return [document.title, all('#injected').length, document.body.textContent]"
    )
    assert seen[0] != "ran" and seen[1] == 0 and MARKUP in seen[2]
    asked = {event["request"]["url"] for event in browser.happened("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {pages[page].as_uri()}
    assert browser.happened("Runtime.exceptionThrown", "Log.entryAdded") == []


@each_page
@pytest.mark.parametrize("width", [1300, 360])
def test_a_page_fits_its_screen(browser, pages, page, width):
    code = """const root = document.documentElement;
    const heights = all(".text").map((box) => box.scrollHeight);
    return [root.scrollWidth - root.clientWidth, Math.max(...heights)]"""
    overflow, tallest = browser.open(pages[page], width).run(OPEN_ALL + code)
    assert overflow == 0 and 0 < tallest < 1000


@each_page
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_contrast_in_both_schemes(browser, pages, page, scheme):
    """By the Web Content Accessibility Guidelines' formula, against the nearest opaque colour."""
    code = r"""
    const light = (colour) => colour.match(/[\d.]+/g).map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
      .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
    const paper = (e) => {
      const colour = getComputedStyle(e).backgroundColor;
      return colour.startsWith("rgba") ? paper(e.parentElement) : light(colour);
    };
    const ratios = all("p, a, th, td, .change, .outcome, .text, .controls button, [data-note]")
      .map((e) => light(getComputedStyle(e).color) / paper(e));
    return [paper(document.body), Math.min(...ratios.map((r) => Math.max(r, 1 / r)))];
    """
    paper, least = browser.open(pages[page], scheme=scheme).run(OPEN_ALL + code)
    assert (paper < 0.1) == (scheme == "dark") and least >= 4.5


@pytest.mark.parametrize("page", ["suite", "scan"])
def test_each_line_runs_in_its_own_direction(browser, pages, page):
    code = """
    const box = one(".text", "שלום");
    const left = (character) => {
      const walk = document.createTreeWalker(box, NodeFilter.SHOW_TEXT), range = new Range();
      while (!walk.nextNode().data.includes(character));
      const at = walk.currentNode.data.indexOf(character);
      range.setStart(walk.currentNode, at);
      range.setEnd(walk.currentNode, at + character.length);
      return range.getBoundingClientRect().left;
    };
    return [box.textContent, left("!") < left("ש"), left("🫨") < left("5"), left("5") < left("k")];
    """
    assert browser.open(pages[page]).run(OPEN_ALL + code) == [WRITTEN, True, True, True]


def test_filters_and_search_narrow_the_list(browser, pages):
    code = """return [
      names(), filter("stuck"), filter("mended"), filter("spoiled"), filter("request failed"),
      await set("side", 1, "change"), filter("spoiled"), await set("side", "", "change"),
      filter("all").length, await search("BERGEN"), await search("line 3"), await search("5 km"),
      await search('<b id="injected">'), await search("check that. wait"), await search("class="),
      await search("$\\\\oops$"), await search("34"),
    ]"""
    assert browser.open(pages["suite"]).run(CONTROLS + code) == [
        *(list(PROMPTS), ["loop", "thinks"], ["loop", "thinks"], ["fragile"], ["refused"]),
        *(["refused"], [], ["fragile"]),
        *(len(PROMPTS), ["agent"], ["short"], ["نامه"]),
        *(["markup"], ["thinks"], []),
        *(["markup"], []),
    ]


def test_a_loop_is_marked_and_unfolds(browser, pages):
    code = """const box = one(".text", "Hm. "), folded = box.innerText;
    box.querySelector("summary").click();
    return [box.querySelector("mark").textContent, folded, box.innerText]"""
    first, *texts = browser.open(pages["suite"]).run(OPEN_ALL + code)
    assert (first, [text.count("check") for text in texts]) == (THOUGHT, [7, 120])


@pytest.mark.parametrize(("width", "is_beside"), [(1300, True), (360, False)])
def test_the_untouched_reply_stands_beside_the_others_where_they_fit(
    browser, pages, width, is_beside
):
    code = """const [first, ...others] = all(".side", one(".prompt", "Apologize"))
      .map((side) => side.getBoundingClientRect());
    return others.map((other) => other.left >= first.right)"""
    assert browser.open(pages["suite"], width).run(OPEN_ALL + code) == [is_beside] * 2


def test_the_last_of_many_prompts_is_found_and_only_a_few_are_drawn(browser, tmp_path):
    replies = [f"Reply number {n}." for n in range(1, 231)]
    write_run(tmp_path, {"loops_custom": Task({"usable": [1.0] * 230}, responses=replies)})
    write_report(tmp_path, tmp_path)
    code = """const sizes = [names().length];
    one("#more").click();
    sizes.push(names().length);
    const found = await search("number 230.");"""
    code += OPEN_ALL + "return [sizes, found, one('.side .text').textContent]"
    seen = browser.open(tmp_path / "index.html").run(CONTROLS + code)
    assert seen == [[25, 50], ["prompt 230"], replies[-1]]


def test_the_table_sorts_both_ways_with_empty_cells_last(browser, pages):
    code = """const order = () => all("#leaderboard tbody th b").map((name) => name.textContent);
    const click = (title) => { one("#leaderboard thead button", title).click(); return order(); };
    return [order(), click("ARC"), click("ARC"), click("Rank")]"""
    ranked = ["log", "baseline", "linear"]
    seen = browser.open(pages["benchmarks"]).run(code)
    assert seen == [ranked, ranked, ["baseline", "log", "linear"], ranked]


def test_figures_render_and_darken(browser, pages):
    code = (
        "return all('img').map((i) => [i.naturalWidth > 0, getComputedStyle(i).filter != 'none'])"
    )
    assert browser.open(pages["benchmarks"], scheme="dark").run(code) == [[True, True]] * 4


def test_no_column_shows_through_the_pinned_one_on_a_phone(browser, pages):
    code = """const table = one("#details .scroll"), over = [];
    const pinned = all("tbody .run", table);
    table.scrollIntoView();
    for (table.scrollLeft = 0; over.length < 600; table.scrollLeft += 4) {
      for (const box of pinned.map((cell) => cell.getBoundingClientRect())) {
        for (const y of [0.2, 0.5, 0.7, 0.85]) {
          const top = document.elementFromPoint(box.right - 20, box.top + y * box.height);
          over.push(top.closest("th, td").className);
        }
      }
    }
    return [table.scrollLeft > 100, [...new Set(over)]]"""
    assert browser.open(pages["benchmarks"], 360).run(code) == [True, ["run"]]
