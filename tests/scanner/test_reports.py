"""Folders, groups, comparisons, the diagnosis and the page."""

import json
import shlex
from html.parser import HTMLParser

import pytest
import typer
from scanner.written import FINE, LOOP, answers, call, chat, jsonl, said

from ihtox_eval.cli import _build_app
from ihtox_eval.scanner.comparison import change


def test_a_folder_counts_each_log_once_and_names_what_it_passes_over(save, report, tmp_path):
    first = save(answers(1, 2), "logs/a.jsonl")
    save(f"id,response\n1,{LOOP}\n", "logs/deeper/b.csv")
    save(answers(9, 0), "logs/.cache/c.jsonl")
    others = {"notes.txt": LOOP, "prices.csv": "a,b\n1,2\n", "settings.json": {"seed": 1}}
    passed = [str(save(content, f"logs/{name}")) for name, content in others.items()]
    assert report(tmp_path / "logs", "total stuck files passed_over", first) == (4, 2, 2, passed)


def test_a_harness_that_writes_its_outputs_twice_counts_once(save, report, tmp_path):
    save(jsonl({"task_id": 0, "solution": FINE}), "evalplus/m.jsonl")
    save(jsonl({"task_id": 0, "solution": LOOP}), "evalplus/m.raw.jsonl")
    state = {"instance": {}, "request": {}, "result": {"completions": [{"text": LOOP}]}}
    save({"request_states": [state]}, "helm/scenario_state.json")
    save([{"instance_id": 0, "predicted_text": LOOP}], "helm/display_predictions.json")
    assert report(tmp_path, "total stuck") == (2, 2)


def groups(report, path, *keys):
    (found,) = report(path, "groups", *(part for key in keys for part in ("--group-by", key)))
    return [(*group["values"], group["stuck"], group["total"]) for group in found]


def test_groups(save, report):
    asked = [said("system", "Be brief"), said("user", "Why?")]
    path = save(
        answers(1, 1, model="a", timestamp="2026-03-01T23:30:00-02:00", user={"plan": "free"})
        + answers(0, 3, model_name="b", created=1772366400, messages=asked)
    )
    assert groups(report, path, "model", "day") == [
        ("a", "2026-03-02", 1, 2),
        ("b", "2026-03-01", 0, 3),
    ]
    assert groups(report, path, "user.plan") == [("free", 1, 2), (None, 0, 3)]
    assert groups(report, path, "prompt") == [("Why?", 0, 3), (None, 1, 2)]
    assert groups(report, path, "file") == [(str(path), 1, 5)]


def test_a_spreadsheets_dates_and_total(save, report):
    rows = [f"01/02/2026 9:00,{LOOP},9", f"01/02/2026 17:30,{FINE},8", "Total,,17"]
    path = save("\n".join(["Date,Response,Completion Tokens", *rows]), "log.csv")
    assert groups(report, path, "day") == [("01/02/2026", 1, 2)]


def test_long_prompts_that_start_alike_stay_apart(save, report):
    path = save(answers(1, 0, prompt=LOOP + "a") + answers(0, 1, prompt=LOOP + "b"))
    assert len(groups(report, path, "prompt")) == 2


@pytest.mark.parametrize(("old", "new"), [((48, 80), (56, 70)), ((0, 20), (1, 10))])
def test_the_interval_of_a_change_is_newcombes(old, new):
    from scipy.stats import binomtest

    (a, b), (c, d) = (binomtest(*share).proportion_ci(method="wilson") for share in (old, new))
    p, q = old[0] / old[1], new[0] / new[1]
    expected = q - p - abs(complex(q - c, b - p)), q - p + abs(complex(d - q, p - a))
    assert change(old, new).interval == pytest.approx(expected)


@pytest.mark.parametrize(
    ("now", "options", "status", "verdict"),
    [
        (answers(25, 25), [], 1, "this log has more stuck outputs"),
        (answers(25, 25), ["--tolerance", 0.3], 0, "No rise by over 30 points"),
        (answers(12, 38), [], 0, "No rise is shown"),
        (answers(0, 50), [], 0, "stuck less often"),
        (answers(0, 40) + jsonl({"error": "timeout"}) * 10, [], 1, "more failed or missing"),
    ],
    ids=["worse", "tolerated", "unsure", "better", "timing out"],
)
def test_a_comparison(save, ihtox, now, options, status, verdict):
    result = ihtox("scan", save(now), "--baseline", save(answers(10, 40), "old"), *options)
    assert result[0] == status
    assert verdict in result[1]


def test_a_comparison_as_json(save, report):
    (found,) = report(save(answers(1, 9)), "comparison", "--baseline", save(answers(2, 3), "old"))
    stuck = found["changes"]["stuck"]
    assert (stuck["baseline"], stuck["now"], found["worse"]) == ([2, 5], [1, 10], False)
    assert stuck["interval"][0] < stuck["difference"] == pytest.approx(-0.3)


@pytest.mark.parametrize(("rate", "status"), [(0.24, 1), (0.25, 0)])
def test_fail_stuck_above(save, ihtox, rate, status):
    assert ihtox("scan", save(answers(1, 3)), "--fail-stuck-above", rate)[0] == status


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--group-by", "colour"], "No record has 'colour'"),
        (["--tolerance", 0.1], "Add --baseline"),
        (["--fail-stuck-above", 5], "0.05 is 5%"),
        (["absent.jsonl"], "Cannot read absent.jsonl"),
    ],
)
def test_bad_options_exit_2(save, ihtox, options, cause):
    status, out, err = ihtox("scan", save(answers(1, 1)), *options)
    assert (status, out) == (2, "")
    assert cause in err


def test_the_diagnosis(save, ihtox):
    rows = [
        chat(None, tokens=100, reasoning_content=LOOP),
        chat(None, tokens=100, tool_calls=[call(LOOP)]),
        chat(FINE, "length", 100),
        chat(FINE, "stop", 80),
        {"error": "timeout"},
        chat(None),
    ]
    out = ihtox("scan", save(jsonl(*({"model": "org/small", **row} for row in rows))))[1]
    assert "2 of 4 outputs are stuck: 1 in reasoning, 1 in tool arguments." in out
    # 19 of 20 copies in 200 of 380 tokens.
    assert "wastes about 50% of all generated tokens" in out
    assert "The token limit ended 1 output" in out
    assert "Failed        1 request\nMissing       1 " in out
    suggested = [shlex.split(line)[1:] for line in out.splitlines() if line.startswith("  ihtox ")]
    assert [words[:2] for words in suggested] == [["suite", "org/small"], ["tune", "org/small"]]
    for name, *arguments in suggested:
        typer.main.get_command(_build_app()).commands[name].make_context(name, arguments)


def test_a_logs_text_does_not_become_a_command(save, ihtox):
    assert "  ihtox suite MODEL " in ihtox("scan", save(answers(1, 0, model="a/b; rm x")))[1]


def test_tokens_are_the_unit_only_if_every_output_has_them(save, report):
    path = save(jsonl(chat(LOOP, tokens=100), chat(FINE)))
    share = 19 * 23 / len(LOOP + FINE)
    assert report(path, "stuck_waste_unit stuck_waste") == ("characters", pytest.approx(share))


def test_a_loop_that_timed_out_is_stuck_and_failed(save, report):
    rows = [chat(text, "error") for text in (LOOP, FINE)]
    assert report(save(jsonl(*rows)), "total stuck failed missing") == (1, 1, 2, 0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes).get("class")))

    def handle_data(self, data):
        self.texts.append((self.tags[-1:], data))


def test_the_page_marks_the_loop_and_keeps_text_as_text(save, ihtox, tmp_path):
    hostile = "Go </pre><script>go()</script><img src=x> &amp; {{ 1 }} "
    log = save(jsonl({"response": "\u202e\ud800\n" + hostile * 9, "model": hostile}), "<b>.jsonl")
    page = tmp_path / "page.html"
    assert ihtox("scan", log, "--html", page, "--group-by", "model", "--baseline", log)[0] == 0
    parsed = Page(page)
    assert {"script", "img"}.isdisjoint(tag for tag, _ in parsed.tags)
    assert "<b>.jsonl" not in page.read_text() and 'data-note="U+202E U+D800"' in page.read_text()
    for tag, text in [
        (("span", "note"), "\n"),
        (("mark", "first"), hostile),
        (("td", None), hostile),
    ]:
        assert ([tag], text) in parsed.texts
    repeats = [text for tags, text in parsed.texts if tags == [("mark", None)]]
    assert hostile * 8 in "".join(repeats)  # the later ones are folded


def test_the_page_does_not_overwrite_a_log(save, ihtox):
    first, second = save(answers(1, 0), "a.jsonl"), save(answers(1, 0), "b.jsonl")
    assert ihtox("scan", "--html", first, second)[0] == 2
    assert json.loads(first.read_text()) == {"response": LOOP}


@pytest.fixture
def two_models(save):
    """The model that is seldom stuck has the longest loops."""
    rows = [{"model": "org/good", "response": LOOP * 5}] * 6 + [
        {"model": "org/good", "response": FINE}
    ] * 94
    rows += [{"model": "org/weak", "response": LOOP}] * 8 + [
        {"model": "org/weak", "response": FINE}
    ] * 2
    return save(
        jsonl(*(row | {"id": f"r{n}", "prompt": f"Question {n}?"} for n, row in enumerate(rows)))
    )


@pytest.mark.parametrize("options", [[], ["--group-by", "model"]])
def test_the_page_names_the_worst_group_and_shows_each_groups_cases(
    two_models, ihtox, tmp_path, options
):
    out = ihtox("scan", two_models, "--html", tmp_path / "page.html", *options)[1]
    page = " ".join("".join(text for _, text in Page(tmp_path / "page.html").texts).split())
    for text in (out, page):
        assert "The worst group is model org/weak, with 8 of 10 stuck (80.00%)." in text
        assert "ihtox tune org/weak" in text
    assert "and 9 more" in out
    _, weak, good = page.partition("Worst cases")[2].split("model org/")
    assert "3 left out" in weak and "line 101, id r100" in weak and "Question 100?" in weak
    assert "1 left out" in good and "Question 0?" in good and "r100" not in good
    assert page.index("org/weak108") < page.index("org/good1006")


def test_one_stuck_output_of_one_does_not_decide_the_advice(two_models, save, ihtox):
    out = ihtox("scan", two_models, save(answers(1, 0, model="org/rare"), "rare.jsonl"))[1]
    assert "worst group is model org/rare" in out and "model org/weak has 8 of 10" in out
    assert "ihtox tune org/weak" in out


def test_a_case_in_an_array_on_one_line_has_its_number(save, ihtox):
    log = save(json.dumps([{"response": text} for text in (FINE, FINE, LOOP, FINE)]), "log.json")
    assert "  line 1, record 3: exact loop" in ihtox("scan", log)[1]


def test_the_terminal_quotes_text_as_it_was_written(save, ihtox):
    unit = "می\u200cخواهم שלום\u200f 👩\u200d💻 🫨 5\u00a0km. "
    assert unit in ihtox("scan", save(jsonl({"response": unit * 40})))[1]
