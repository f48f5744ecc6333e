"""What is decided before a model runs: variants, tasks, subsets and the time left."""

from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ihtox_eval.errors import InputError
from ihtox_eval.messages import say
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.suite.presets import choose_units
from ihtox_eval.suite.progress import Progress
from ihtox_eval.suite.subsets import allocate, stratified
from ihtox_eval.suite.variants import read_variants


def from_yaml(tmp_path, text, *before, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return read_variants([*before, str(tmp_path / "mine.yaml")])


def test_the_built_in_variants():
    assert read_variants(["baseline", "log", "linear", "constant", "random"]) == {
        "baseline": Variant.baseline(),
        "log": Variant(schedule="log", c=2),
        "linear": Variant(schedule="linear"),
        "constant": Variant(schedule="constant", scale=0.5),
        "random": Variant(schedule="log", heads="random"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_adds_variants_under_the_names_as_typed(tmp_path, encoding):
    text = "off: &a {schedule: constant, scale: 1e-1}\r\n010:\r\n  <<: *a\r\n  heads: L1H1\r\n"
    assert from_yaml(tmp_path, text, "baseline", encoding=encoding) == {
        "baseline": Variant.baseline(),
        "off": Variant(schedule="constant", scale=0.1),
        "010": Variant(schedule="constant", scale=0.1, heads="L1H1"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no variants"),
        ("- a\n- b", "holds no variants"),
        ("a:", "'a' has no mapping"),
        ("schedule: log", "'schedule' has no mapping"),
        ("a: {c: 0}", "variant 'a'.*c=0"),
        ("a: {schedule: }", "schedule has no value"),
        ("a: {schedule: log, scale: 0.8}", "log schedule ignores scale"),
        ("a: {shedule: log}", "shedule"),
        ("a: {c: 1}\na: {c: 2}", "line 2.*'a' twice"),
        ("a: {c: 1, c: 2}", "'c' twice"),
        ("a: {c: [", "bad YAML"),
        ("a: {c: 2026-13-45}", "c='2026-13-45'"),
        ("a: {scale: yes}", "scale='yes'"),
        ("a: {clock: loop, trigger: 1:30}", "trigger='1:30'"),
        ("a: {c: !!int x}", "bad YAML"),
        ("a: !!python/name:os.getcwd", "bad YAML"),
        ("../up: {}", "cannot name a variant"),
        ("suite.json: {}", "cannot name a variant"),
        ("LOG: {}", "given twice"),
    ],
)
def test_a_bad_variant_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_yaml(tmp_path, text, "log")


def test_values_are_read_as_their_setting_takes_them(tmp_path):
    text = "a: {clock: loop, trigger: 010, heads: no}\nb: {cut: yes}\nc: {cut: off, c: 1e1}"
    assert from_yaml(tmp_path, text) == {
        "a": Variant(clock="loop", trigger=10, heads="no"),
        "b": Variant(cut=True),
        "c": Variant(c=10),
    }


def test_presets_differ_in_their_ladders_and_share_the_rest():
    quick, standard, full = (
        [u.name for u in choose_units(preset)] for preset in ("quick", "standard", "full")
    )
    assert quick[:3] == ["repetition_4", "repetition_32", "repetition_512"]
    assert standard[:9] == [f"repetition_{n}" for n in (2, 4, 8, 16, 32, 64, 128, 256, 512)]
    assert quick[3:] == standard[9:] == full[27:]
    assert len(quick[3:]) == 12
    assert all(unit.documents for unit in choose_units("quick"))
    assert {(u.documents, u.budget, u.shots) for u in choose_units("full")} == {(None,) * 3}


def test_tasks_are_chosen_by_ladder_or_rung_and_run_once():
    names = ["repetition_2", "repetition_rare", "repetition_4_rare"]
    assert [unit.name for unit in choose_units("quick", names)] == [
        "repetition_2",
        *(f"repetition_{n}_rare" for n in (4, 32, 512)),
    ]


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=60), st.integers(1, 70), st.text())
def test_each_stratum_gets_its_share_to_within_one(strata, count, seed):
    chosen = stratified(strata, count, seed)
    assert chosen == sorted(set(chosen)) == stratified(strata, count, seed)
    assert len(chosen) == min(count, len(strata))
    got = Counter(strata[index] for index in chosen)
    for stratum, size in Counter(strata).items():
        assert abs(got[stratum] - size * len(chosen) / len(strata)) < 1


def test_every_document_has_the_same_chance():
    picks = Counter(i for seed in range(3500) for i in stratified(range(7), 2, str(seed)))
    assert [picks[i] for i in range(7)] == pytest.approx([1000] * 7, abs=110)  # 4 sigma


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 200))
def test_no_task_of_a_group_is_left_empty_or_overdrawn(sizes, count):
    shares = allocate(sizes, count)
    assert sum(shares) == min(max(count, len(sizes)), sum(sizes))
    assert all(1 <= share <= size for share, size in zip(shares, sizes, strict=True))


def test_a_groups_documents_are_shared_by_size():
    assert allocate([100, 300, 600], 20) == [2, 6, 12]


def test_time_left_comes_from_the_same_task_and_else_from_the_rate_so_far(capsys):
    now = [0]
    progress = Progress([(v, t) for t in "ab" for v in "xy"], {"a": 1, "b": 3}, lambda: now[0])
    with progress.step("x", "a"):
        now[0] += 10
    assert progress.seconds_left() == 10 + 30 + 30
    with suppress(ValueError), progress.step("y", "a"):
        raise ValueError  # a failure's time says nothing about the rate
    with progress.step("x", "b"):
        now[0] += 100
    assert progress.seconds_left() == 100
    assert "[3/4] x: b (0:00:10 spent, about 0:01:00 left)" in capsys.readouterr().err


def test_a_variant_that_only_repairs_takes_the_stuck_share_and_sets_no_pace():
    now, steps = [0], [(v, t) for t in "ab" for v in ("baseline", "guard", "dry")]
    progress = Progress(steps, {"a": 1, "b": 2}, lambda: now[0], repairing=["guard"])
    with progress.step("baseline", "a"):
        now[0] += 100
    progress.stuck["a"] = 0.25
    assert progress.seconds_left() == 25 + 100 + (200 + 50 + 200)
    with progress.step("guard", "a"):
        now[0] += 3
    assert progress.seconds_left() == 100 + (200 + 50 + 200)


def test_the_time_left_is_called_a_bound_until_a_step_has_shown_the_pace(capsys):
    progress = Progress([("x", "a"), ("y", "a")], {"a": 30}, clock=lambda: 0, pace=1)
    for variant in "xy":
        with progress.step(variant, "a"):
            pass
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("spent, up to about 0:01:00 left)")
    assert second.endswith("spent, about 0:00:00 left)")


def test_messages_cannot_steer_the_terminal(capsys):
    say("a\x1b[2J\rb")
    assert capsys.readouterr().err == "ihtox: a\\x1b[2J\\rb\n"
