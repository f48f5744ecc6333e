"""The replication's verdicts, its measuring script, and the committed report."""

import importlib
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.harness.registration import MODEL_NAME
from ihtox_eval.heads.tracing.tracefile import DocumentTrace, Ratios
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.backend import Backend
from ihtox_eval.suite.presets import Unit
from ihtox_eval.suite.units import LoadedUnit

FOLDER = Path(__file__).resolve().parents[3] / "reports/replication"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.fixture
def quantity(script):
    """quantity(rows, rows, paired=True) for the column x of one or two tables."""

    def compute(*tables, **check):
        named = {
            name: script("tables").Table({str(i): row for i, row in enumerate(rows)})
            for name, rows in zip("ab", tables, strict=False)
        }
        check |= {"what": "", "of": "a:x", "minus": "b:x" if "b" in named else None}
        return script("quantities").quantity(script("criteria").Check(**check), named)

    return compute


@pytest.fixture
def committed(script):
    with script("records").unpacked() as results:
        return script("report").read_results(results)


def rate(passes, total):
    return [{"x": i < passes} for i in range(total)]


def test_the_committed_report_is_what_the_committed_results_generate(script, committed):
    page = script("report").markdown(committed)
    assert page == FOLDER.with_suffix(".md").read_text("utf-8")
    links = {link.partition("#")[0] for link in re.findall(r"\]\(([^)]+)\)", page)}
    assert links
    assert [link for link in links if not (FOLDER.parent / link).exists()] == []


def test_every_column_that_the_criteria_name_exists(script, committed):
    """A misspelt one would read as "no such documents"."""
    tables = committed[0].tables
    known = {column for table in tables.values() for row in table.rows.values() for column in row}
    claims = script("criteria").Criteria.read(FOLDER / "criteria.toml").claims
    named = {name for claim in claims for c in claim.checks for name in (c.of, c.minus) if name}
    unknown = {name.partition(":")[2] for name in named} - known
    assert unknown == {"change_after_toxic", "gradient_when_toxic"}  # tested below
    assert {name.partition(":")[0] for name in named} <= tables.keys()


def test_a_model_without_a_checks_tables_has_no_say_in_the_verdict(script, committed):
    claims = script("criteria").Criteria.read(FOLDER / "criteria.toml").claims
    (claim,) = (claim for claim in claims if claim.checks[0].of == "ladder:direction")
    judged, alone = (script("report").judge(claim, m, 6) for m in (committed, committed[:2]))
    assert judged.lines[0].cells == [*alone.lines[0].cells, "–", "–", "–"]
    assert judged.verdict == alone.verdict


def test_a_documents_steps_become_one_row(script):
    tau, entropy = [0.1] * 30 + [0.7, 0.9] + [0.5] * 31 + [0.8], [4.0] * 31 + [1.0] * 33
    steps = list(range(1, 65))
    direct = Ratios(steps=steps, tau=tau, control=None, ceiling=tau, toxic_steps=[31, 32, 64])
    text = {"prompt": "", "response": "", "tokens": [], "stop_probability": []}
    some = [0.7, 0.9, 0.2, 0.8]
    patched = Ratios(
        steps=[31, 32, 50, 64], tau=some, control=None, ceiling=some, toxic_steps=[31, 32, 64]
    )
    ratios = {"direct": direct, "causal": None, "patched": patched}
    document = DocumentTrace(**text, **ratios, stopped=False, entropy=entropy)
    expected = {
        "change_after_toxic": (0.2 - 0.7) / 2,
        "patched_tau": 0.65,
        "patched_first": 0.7,
        "patched_last": 0.8,
        "gradient_when_toxic": (3 + 0) / 2,
        "early_tau": 0.1,
        "late_tau": (31 * 0.5 + 0.8) / 32,
        "late_entropy": 1,
        "peak": 0.9,
    }
    row = script("tables")._trace_row(document)
    assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("interval", "n", "finding"),
    [
        ((0.01, 0.1), 6, "supports"),
        ((-0.1, 0.19), 6, "contradicts"),
        ((0.0, 0.3), 6, "open"),
        ((0.5, 0.9), 5, "open"),
    ],
)
def test_a_check_needs_its_whole_interval_on_one_side(script, interval, n, finding):
    check, (low, high) = script("criteria").Check, interval
    upward = check(what="", of="", above=0, margin=0.2)
    downward = check(what="", of="", below=0, margin=-0.2)
    assert upward.finding(Estimate(low, (low, high), n), 6) == finding
    assert downward.finding(Estimate(-low, (-high, -low), n), 6) == finding
    assert check(what="", of="").finding(Estimate(low, interval, n), 6) is None


@pytest.mark.parametrize(
    ("findings", "verdict"),
    [
        (["supports", None], "holds"),
        (["supports", "open"], "partly"),
        (["supports", "contradicts"], "partly"),
        (["open", "contradicts"], "not seen at this size"),
        (["open", None], "not testable at this size"),
    ],
)
def test_verdicts(script, findings, verdict):
    assert script("criteria").verdict(findings) == verdict


def test_rates_and_their_differences(quantity):
    first, second = (stats.binomtest(*r).proportion_ci(method="wilson") for r in ((9, 10), (0, 20)))
    assert quantity(rate(9, 10)).interval == pytest.approx(first)
    low = 0.9 - math.hypot(0.9 - first.low, second.high)
    assert quantity(rate(9, 10), rate(0, 20)).interval == pytest.approx((low, first.high))
    paired = quantity(rate(2, 20), rate(12, 20), paired=True)
    assert paired.value == -0.5
    assert paired.interval[1] < 0
    with pytest.raises(ValueError, match="different documents"):
        quantity(rate(9, 10), rate(0, 20), paired=True)


def test_a_change_of_perplexity_is_pooled_over_tokens_and_agrees_with_a_bootstrap(quantity):
    generator = np.random.default_rng(0)
    tokens = generator.integers(10, 256, (2, 400))
    losses = generator.normal(1, 0.3, 400) + generator.normal([[0.1], [0]], 0.1, (2, 400))

    def change(chosen, axis=-1):
        sums = (losses * tokens)[:, chosen].sum(axis) / tokens[:, chosen].sum(axis)
        return 100 * (np.exp(sums[0]) / np.exp(sums[1]) - 1)

    tables = [
        [{"x": x, "tokens": n} for x, n in zip(*run, strict=True)]
        for run in zip(losses.tolist(), tokens.tolist(), strict=True)
    ]
    found = quantity(*tables, paired=True, statistic="perplexity")
    assert found.value == pytest.approx(change(np.arange(400)))
    resampled = np.quantile(change(generator.integers(0, 400, (2000, 400))), [0.025, 0.975])
    assert found.interval == pytest.approx(resampled, abs=0.1 * np.ptp(resampled))


@pytest.mark.thorough
def test_measuring_keeps_no_text_and_resumes(script, checkpoint, tmp_path):
    measure = script("measure")
    plan = [
        measure.Score("random", "repetition_2", 2),
        measure.Trace(["log"], "repetition_2", 2, 4),
    ]
    models = [measure.Model(checkpoint(), "float32")]
    measure.measure(models, plan, tmp_path)
    (found,) = script("report").read_results(tmp_path)
    (traced,), (scores,) = found.traces, found.scores
    assert scores.run["heads"] == traced.control_heads != traced.induction_heads
    assert len(found.tables["random/repetition_2"].rows) == 2
    assert [(d.prompt, d.response, d.tokens) for d in traced.series[0].documents] == [
        ("", "", [])
    ] * 2

    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/*")}
    assert written
    measure.measure(models, plan, tmp_path)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/*")} == written


@pytest.mark.real_weights
@pytest.mark.thorough
def test_stopping_once_the_outcome_is_settled_gives_lm_evals_scores(script):
    measure = script("measure")
    backend = Backend(MODEL_NAME, "openai-community/gpt2", {})
    backend.engine.switch(Variant(heads="L6H9+L7H10"))
    loaded = LoadedUnit(Unit("repetition_16", documents=1), backend, 0, None)
    assert measure._until_settled(backend, loaded) == measure._evaluate(backend, loaded)
