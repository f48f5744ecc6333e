"""What the page's list of prompts holds. tests/results/test_page.py uses it in a browser."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
from hard_replies import PROMPTS, WRITTEN, packed_lists, run_hard_suite
from hypothesis import given
from hypothesis import strategies as st
from logged_runs import Task, passes, repetition, write_run
from streaming_server import COPY

from ihtox_eval import scan
from ihtox_eval.render import prompt_lists
from ihtox_eval.render.quoting import MOST_CHARACTERS, Loop, Note, quoted
from ihtox_eval.render.report import write_report

ROOT = Path(__file__).parents[2]
LOG = {"schedule": "log"}


def read(markup):
    """The words of some HTML, with our notes in brackets."""
    markup = re.sub(r'<\w+[^>]* data-note="([^"]*)">', r"[\1]", markup)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def opened(folder, name):
    """The prompt with this id, and then each reply."""
    (found,) = packed_lists(folder / "index.html")
    text = found["texts"][list(PROMPTS).index(name)]
    return [read(f"<{part}") for part in text.split('<div class="side"')]


def tagged(found, side, tag):
    return [name for name, _, cells in found["rows"] if cells[side] and tag in cells[side][1]]


def edited(source, target, change):
    shutil.copytree(source, target)
    for file in target.rglob("samples_*"):
        rows = [change(json.loads(line)) for line in file.read_bytes().splitlines()]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_report(target, target)
    return target


def test_every_prompt_is_listed_by_its_id_and_line_with_what_happened(hard_suite):
    (found,) = packed_lists(hard_suite / "index.html")
    assert [row[0] for row in found["rows"]] == [f"{n}, line {i}" for i, n in enumerate(PROMPTS, 1)]
    assert found["sides"] == ["baseline", "guard", "repetition_penalty"]
    stuck = ["loop, line 2", "thinks, line 4"]
    assert tagged(found, 0, "stuck") == tagged(found, 1, "mended") == stuck
    assert (tagged(found, 1, "spoiled"), tagged(found, 2, "spoiled")) == ([], ["fragile, line 10"])
    assert tagged(found, 0, "request failed") == ["refused, line 6"]


def test_a_repair_is_marked_where_the_guard_went_back(hard_suite):
    _, before, after, _ = opened(hard_suite, "loop")
    assert "more characters of this loop" in before
    assert after.endswith(f"The guard went back.Well. {COPY.strip()}[went back] Here it is.")


def test_without_a_stored_place_the_mark_says_only_where_the_replies_part(hard_suite, tmp_path):
    new = ("repaired_at", "failed_check", "prompt_id", "prompt_line")
    old = edited(hard_suite, tmp_path / "old", lambda r: {k: r[k] for k in r if k not in new})
    assert opened(old, "loop")[2].endswith(f"Well. {COPY}[differs from here]Here it is.")
    assert "3 distinct items of 20" in opened(old, "short")[1]
    assert packed_lists(old / "index.html")[0]["rows"][0][0] == "prompt 1"


@pytest.mark.parametrize(
    ("name", "place", "words"),
    [
        ("short", 1, "Failed check: 3 distinct items of 20"),
        ("refused", 1, "The request failed: HTTP 400"),
        ("refused", 2, "the prompt exceeds the context"),
        ("thinks", 1, "Stuck in its reasoning."),
        ("thinks", 1, "ReasoningHm. Wait, let me check that."),
        ("thinks", 2, "The guard went back in the reasoning."),
        (
            "agent",
            0,
            'System You plan trips. User Find a hotel. Assistant Calls search{"q": "Oslo"}',
        ),
        ("agent", 0, "Tool No rooms left."),
        ("agent", 1, 'ReasoningFull.Calls search{"q": "Bergen"}'),
        ("fine", 2, "The text is the same."),
        ("blank", 1, "line breaks]"),
    ],
)
def test_an_opened_prompt_explains_itself(hard_suite, name, place, words):
    assert words in opened(hard_suite, name)[place]


@pytest.mark.parametrize(
    "odd", [None, 7, "<i>\ud800", [], [[None, "x"]], [["text", -(10**9)]], {"a": [1]}]
)
def test_odd_values_in_a_sample_cost_no_page(hard_suite, tmp_path, odd):
    names = ["repaired_at", "repairs", "why_ended", "failed_check", "prompt_id", "error", "target"]

    def change(row):
        doc = row["doc"] | {"row": json.dumps({"messages": odd, "tools": odd})}
        return row | dict.fromkeys(names, odd) | {"doc": doc}

    (found,) = packed_lists(edited(hard_suite, tmp_path / "odd", change) / "index.html")
    assert len(found["texts"]) == len(PROMPTS)
    assert "<i>" not in "".join(found["texts"])


def test_without_samples_no_file_of_the_report_holds_a_users_text(hard_suite, tmp_path):
    def found_in(folder):
        files = [folder / "index.html", *folder.glob("leaderboard.*")]
        texts = [file.read_text("utf-8") for file in files] + [str(packed_lists(files[0]))]
        words = [
            "fragile",
            "Peru",
            "Cusco",
            "Oslo",
            "exceeds the context",
            "distinct items",
            "نامه",
        ]
        return [word for word in words if word in "".join(texts)]

    assert len(found_in(hard_suite)) == 7
    assert found_in(run_hard_suite(tmp_path, "--no-samples", variants="baseline,guard")) == []


def test_a_note_on_other_settings_does_not_quote_the_users_tools(tmp_path):
    def change(row):
        row["arguments"]["gen_args_0"]["arg_1"] |= {"until": ["Secret"], "tools": ["Secret"]}
        return row

    stored = ROOT / "tests/released/files/0.2/suite"
    other = edited(stored / "guard", tmp_path / "other", change)
    notes = " ".join(write_report([stored / "baseline", other], tmp_path, samples=False).notes)
    assert "other decoding setting tools" in notes and "Secret" not in notes


def test_a_scan_of_served_samples_names_each_case_by_the_users_id_and_prompt(hard_suite):
    found = scan(next(hard_suite.glob("baseline/*/samples_*")))
    origins = {case.origin.id: case.origin.prompt for case in found.stuck_cases}
    assert origins == {"loop": "Apologize.", "thinks": "Think it over."}


def test_the_lists_counts_are_those_of_the_stored_scores(tmp_path):
    """On the replies of a real llama.cpp run, stored by release 0.2."""
    shutil.unpack_archive(ROOT / "reports/quantization/runs.zip", tmp_path)
    runs = tmp_path / "runs/Q3_K_M"
    write_report(runs, tmp_path)
    (found,) = packed_lists(tmp_path / "index.html")
    old, new = (
        [json.loads(line) for line in file.read_bytes().splitlines()]
        for file in sorted(runs.rglob("samples_*"))
    )
    for side, tag, holds in [
        (0, "stuck", lambda a, b: a["stuck_rate"]),
        (1, "fails a check", lambda a, b: b["wrong_rate"]),
        (1, "mended", lambda a, b: b["usable"] > a["usable"]),
        (1, "spoiled", lambda a, b: b["usable"] < a["usable"]),
    ]:
        expected = [
            f"prompt {a['doc_id'] + 1}" for a, b in zip(old, new, strict=True) if holds(a, b)
        ]
        assert tagged(found, side, tag) == expected != []
    for row, text in zip(old, found["texts"], strict=True):
        assert row["doc"]["prompt"].split()[0] in read(text)
        assert not row["stuck_rate"] or '<mark class="first">' in text


def test_a_bounded_list_has_the_losses_first_and_says_what_it_leaves_out(tmp_path):
    write_run(tmp_path / "a", {"repetition_32": repetition(32, [32, 32, 32, 32])})
    write_run(tmp_path / "b", {"repetition_32": repetition(32, [30, 32, 999, 32])}, variant=LOG)
    write_report(tmp_path, tmp_path, max_prompts=2)
    (found,) = packed_lists(tmp_path / "index.html")
    assert ([row[1] for row in found["rows"]], found["total"]) == (["word2 × 32", "word0 × 32"], 4)
    assert [row[2][1] for row in found["rows"]] == [
        ["stuck", ["stuck", "worse"]],
        ["control: 0.938", ["worse"]],
    ]


def test_only_a_benchmarks_list_is_bounded_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr(prompt_lists, "MOST_OF_A_BENCHMARK", 3)
    loops = Task({"loop_rate": [0.0] * 120}, ("loop_rate",), responses=list(map(str, range(120))))
    write_run(tmp_path, {"quiz": passes(4, 6), "loops_open": loops})
    write_report(tmp_path, tmp_path)
    whole, bounded = packed_lists(tmp_path / "index.html")
    assert [read(text).split()[-1] for text in whole["texts"]] == loops.responses
    assert [row[0] for row in bounded["rows"]][:2] == ["prompt 5", "prompt 6"]
    assert len(bounded["texts"]) == 3


def test_several_replies_to_a_prompt_are_numbered(tmp_path):
    task = Task({"usable": [1.0] * 4}, config={"metadata": {"samples": 2}})
    write_run(tmp_path, {"loops_custom": task})
    write_report(tmp_path, tmp_path)
    names = [row[0] for row in packed_lists(tmp_path / "index.html")[0]["rows"]]
    assert names == [f"prompt {n}, reply {k}" for n in (1, 2) for k in (1, 2)]


@given(st.data(), st.text("ab <>&\"'.ש\u00a0"), st.text("ab.\n", min_size=1), st.integers(0, 90))
def test_marks_notes_and_folds_neither_add_nor_lose_text(data, start, unit, copies):
    text = re.sub(r"\s{6,}", " ", start + unit * copies + start)
    *edges, at = (data.draw(st.integers(0, len(text))) for _ in range(4))
    markup = quoted(text, Loop(*sorted(edges)), [Note(at, "<here>")])
    before, after = (html.unescape(re.sub("<[^>]*>", "", p)) for p in markup.split("&lt;here&gt;"))
    assert before.rpartition("<span")[0] == text[:at]
    assert after.removeprefix('">') == text[at:]


def test_only_what_would_hide_or_act_becomes_a_note():
    assert re.sub("<[^>]*>", "", quoted(WRITTEN + "\r\n\tก\u200bข")) == WRITTEN + "\r\n\tก\u200bข"
    hidden = "a\x00\u202eb\ud800c" + "\U000e0041" * 9 + "d" + "\u200b" * 500 + "e" + "\n" * 3000
    assert read(quoted(hidden)) == (
        "a[U+0000 U+202E]b[U+D800]c[U+E0041 U+E0041 U+E0041 U+E0041 and 5 more]d"
        "[500 blank characters]e [3,000 line breaks]"
    )


def test_a_huge_text_says_how_much_it_leaves_out():
    shown = read(quoted("a" + "x" * (MOST_CHARACTERS + 5) + "z"))
    assert re.fullmatch(r"ax+\[7 characters left out\]x+z", shown)
