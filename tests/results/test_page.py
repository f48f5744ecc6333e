"""The report page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from logged_runs import Task, passes, repetition, write_run

from ihtox_eval.render.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

MARKUP = '</div></script><b id="injected">$\\oops$</b><script>document.title = "ran"</script>'
SENTENCE = "The mill was built by the river. "
# A second page uses the report in a frame, as a reader would, and writes down what it sees.
DRIVER = """<!doctype html><iframe src="index.html" style="width: 1400px; height: 800px"></iframe>
<pre id="seen"></pre>
<script>
const frame = document.querySelector("iframe");
window.onload = () => {
  const page = frame.contentDocument, all = (query) => [...page.querySelectorAll(query)];
  const order = () => all("#leaderboard tbody th b").map((name) => name.textContent);
  const click = (title) => {
    all("#leaderboard thead button").find((b) => b.textContent.includes(title)).click();
    return order();
  };
  const seen = {ranked: order(), title: page.title, injected: all("#injected").length};
  seen.sorted = [click("ARC"), click("ARC"), click("Rank")];
  seen.images = all("img").map((image) => image.naturalWidth);
  seen.addresses = all("[src], [href]").map((e) => e.getAttribute("src") ?? e.getAttribute("href"))
    .filter((address) => !/^(data:|#)/.test(address));
  const gallery = all(".gallery").find((g) => g.textContent.includes("mill"));
  gallery.querySelector("summary").click();
  const answers = () => [...gallery.querySelectorAll(".side .text")].map((text) => text.innerText);
  seen.folded = answers();
  seen.marked = gallery.querySelector("mark").textContent;
  gallery.querySelector(".fold summary").click();
  seen.unfolded = answers();
  all("details").forEach((details) => { details.open = true; });
  seen.layouts = [1400, 360].map((width) => {
    frame.style.width = width + "px";
    frame.getBoundingClientRect();
    const [left, right] = [...gallery.querySelectorAll(".side")].map((side) => side.offsetTop);
    const root = page.documentElement;
    return {overflows: root.scrollWidth > root.clientWidth, beside: left === right};
  });
  document.getElementById("seen").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for schedule, produced, correct in (("none", 20, 9), ("log", 32, 100), ("linear", 9, None)):
        loops = schedule == "log"
        answer = MARKUP + (SENTENCE * 40 if loops else "".join(map(str, range(150))))
        tasks = {
            "repetition_32": repetition(32, [produced] * 20),
            "loops_open": Task({"loop_rate": [loops]}, ("loop_rate",), responses=[answer]),
        }
        if correct is not None:
            tasks["arc_challenge"] = replace(passes(correct, 100), prompt=MARKUP)
        write_run(folder / schedule, tasks, model=MARKUP, variant={"schedule": schedule})
    write_report([folder], folder)
    (folder / "driver.html").write_text(DRIVER)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}", "--dump-dom"),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to start as root otherwise
    command = [CHROMIUM, *flags, (folder / "driver.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(html.unescape(re.search('<pre id="seen">(.+)</pre>', done.stdout)[1]))


def test_the_table_sorts_both_ways_with_empty_cells_last(seen):
    assert seen["ranked"] == ["log", "baseline", "linear"]
    assert seen["sorted"] == [seen["ranked"], ["baseline", "log", "linear"], seen["ranked"]]


def test_the_page_is_one_file_and_its_figures_render(seen):
    assert seen["addresses"] == []
    assert len(seen["images"]) == 4
    assert all(seen["images"])


def test_model_output_stays_text(seen):
    assert (seen["title"], seen["injected"]) == ("ihtox report", 0)
    assert [answer.startswith(MARKUP) for answer in seen["folded"]] == [True, True]


def test_a_loop_is_highlighted_and_unfolds(seen):
    assert seen["marked"].startswith(SENTENCE)
    assert seen["folded"][1].count("mill") == 2
    assert seen["unfolded"][1].count("mill") == 40


def test_samples_stand_side_by_side_only_where_they_fit(seen):
    wide, narrow = seen["layouts"]
    assert wide == {"overflows": False, "beside": True}
    assert narrow == {"overflows": False, "beside": False}
