"""What a page opens with: ties, colours, ranks and the reference."""

import json
import re

import pytest
from logged_runs import Task, passes, write_run
from scipy.stats import binomtest

from ihtox_eval.errors import InputError
from ihtox_eval.render.report import build_leaderboard, write_report

SETTINGS = {"baseline": {}, "guard": {"guard": True}, "dry": {"dry_multiplier": 0.8}}
SETTINGS["penalty"] = {"repetition_penalty": 1.1}


def run(folder, name, usable, model="org/model", tokens=100, total=64, others=None):
    """The first `usable` replies are usable, and the others stuck."""
    good = [float(n < usable) for n in range(total)]
    values = {"usable": good, "stuck_rate": [1 - x for x in good], "tokens": [tokens] * total}
    task = Task(values, ("stuck_rate",), ("tokens",), prompt=model)
    config = {"ihtox_suite": {"variant": name}}
    variant = {"schedule": "none", **SETTINGS[name]}
    write_run(
        folder / model / name,
        {"loops_custom": task, **(others or {})},
        model=model,
        variant=variant,
        config=config,
    )


def usable(board):
    return {(row.run.model, row.variant): row.cells[board.columns[0]] for row in board.rows}


@pytest.mark.parametrize(("cheap", "dear"), [("guard", "penalty"), ("penalty", "guard")])
def test_a_tie_is_a_tie_and_the_cheaper_variant_is_the_one_to_paste(tmp_path, cheap, dear):
    run(tmp_path, "baseline", 40)
    run(tmp_path, cheap, 55, tokens=80)
    run(tmp_path, dear, 55, tokens=120)
    board = build_leaderboard([tmp_path])
    (answer,), (advice,) = board.summary.answers, board.verdict
    assert f"{cheap} and {dear} tie at 86% ({cheap} spends the fewest tokens)" in answer.text
    assert f"{cheap} and {dear} tie for the most" in advice.paragraphs[1]
    assert "gives the most" not in advice.paragraphs[1]
    assert ("guarded" in advice.setting) == (cheap == "guard")
    assert len(re.findall(r"\.( |$)", answer.text)) == 2


@pytest.mark.parametrize(("gained", "is_clear"), [(6, False), (7, True)])
def test_colour_rank_and_verdict_rest_on_one_p_value(tmp_path, gained, is_clear):
    for name, count in {"baseline": 40, "guard": 40 + gained, "dry": 40, "penalty": 39}.items():
        run(tmp_path, name, count)
    board = write_report(tmp_path, tmp_path)
    alone = binomtest(gained, gained).pvalue
    assert alone < 0.05 and (3 * alone < 0.05) == is_clear
    stated = f"(p = {3 * alone:.2g}, allowing for 3 variants)"
    assert stated in board.summary.answers[0].text and stated in board.verdict[0].paragraphs[2]
    assert ("large enough" in board.verdict[0].paragraphs[2]) == is_clear
    assert ('class="change better"' in (tmp_path / "index.html").read_text()) == is_clear
    assert ("**Δ" in board.to_markdown()) == is_clear
    assert {row.variant: row.rank for row in board.rows}["baseline"] == 1 + is_clear
    result = board.to_dict()["rows"][0]["results"][0]
    assert (result["p_value"], result["adjusted_p_value"]) == pytest.approx((alone, 3 * alone))


def test_a_gain_is_not_named_without_its_clear_cost(tmp_path):
    for name, count, right in (("baseline", 20, 90), ("dry", 60, 50)):
        run(tmp_path, name, count, others={"copy_fidelity": passes(right, 100)})
    (answer,) = build_leaderboard([tmp_path]).summary.answers
    assert answer.text.endswith("more than chance (p < 0.001); dry is worse on Copy fidelity.")


@pytest.fixture
def builds(tmp_path):
    for model, count in {"F16": 50, "Q8": 49, "Q4": 30}.items():
        run(tmp_path, "baseline", count, model)
        run(tmp_path, "guard", count + 2, model)
    return tmp_path


def test_builds_change_from_the_reference_and_variants_from_their_own_baseline(builds, ihtox):
    board = build_leaderboard([builds], "F16")
    changes = {key: c.change and round(64 * c.change.estimate) for key, c in usable(board).items()}
    expected = {("F16", "baseline"): None, ("Q8", "baseline"): -1, ("Q4", "baseline"): -20}
    assert changes == expected | {(model, "guard"): 2 for model in ("F16", "Q8", "Q4")}
    assert board.summary.finding.startswith(
        "Compared with F16: Q4 gives fewer usable replies; Q4 gets stuck more often. "
        "For Q8 no loss is shown, though “usable” may be up to 8 points worse."
    )
    assert [len(answer.rows) for answer in board.summary.answers] == [2, 2, 2]
    assert len(board.verdict) == 3
    for name in ("Q4", builds / "Q4"):
        status, out, _ = ihtox(
            "report", builds, "-o", builds / "out", "--reference", name, "--json"
        )
        assert (status, json.loads(out)["reference"]) == (0, "Q4")
    assert usable(build_leaderboard([builds]))["Q4", "baseline"].change is None


def test_a_build_on_other_prompts_is_not_cleared(builds):
    run(builds, "baseline", 9, "Q2", total=10)
    finding = build_leaderboard([builds], "F16").summary.finding
    assert finding.endswith("The figures of Q2 cannot be compared: the notes say why.")
    assert finding.count("Q2") == 1


def test_a_reference_must_name_one_build(builds):
    with pytest.raises(InputError, match="F16, Q4 or Q8"):
        build_leaderboard([builds], "f16")
    with pytest.raises(InputError, match="several builds"):
        build_leaderboard([builds], builds)


def test_a_page_has_its_own_title_and_gives_way_to_the_next(builds):
    def title(runs, **options):
        write_report(runs, builds, **options)
        return re.search("<title>(.*)</title>", (builds / "index.html").read_text())[1]

    assert title(builds / "Q4") == "Q4, with guard"
    assert title(builds, reference="F16") == "Builds against F16"
    assert title(builds, title="<" * 5000) == "&lt;" * 5000
    assert title(builds / "Q8/baseline") == "Q8"


def test_without_usable_replies_the_sentences_name_gains_and_costs(tmp_path):
    write_run(tmp_path / "a", {"one": passes(20, 100), "two": passes(90, 100)})
    tasks = {"one": passes(60, 100), "two": passes(70, 100)}
    write_run(tmp_path / "b", tasks, variant={"schedule": "log"})
    (answer,) = build_leaderboard([tmp_path]).summary.answers
    assert answer.text == (
        "org/model scores 20% on one (accuracy). Beside it, log is better on one, but worse on two."
    )


def test_a_page_has_one_unit_and_no_jargon(hard_suite):
    page = (hard_suite / "index.html").read_text()
    shown = re.sub(r"<(style|script).*?</\1>|<[^>]*>", " ", page, flags=re.S)
    assert re.findall(r"\b0\.\d{3}\b|document|Holm|seq rep", shown) == []
