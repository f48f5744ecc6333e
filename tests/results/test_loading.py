import gzip
import json
from dataclasses import replace

import pytest
from logged_runs import Task, passes, sha, write_run

from ihtox_eval.errors import InputError
from ihtox_eval.results.gate import gate
from ihtox_eval.results.runs import load_run, load_runs
from ihtox_eval.results.stats.measures import Measure

RELEASES = ["0.4.2", "0.4.4", "0.4.13"]


def two_filters(strict, flexible):
    counts = {"exact_match,strict": strict, "exact_match,flexible": flexible}
    return Task({key: passes(count, 50).values["acc"] for key, count in counts.items()})


def samples_file(folder):
    (path,) = folder.glob("*.jsonl")
    return path


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("release", RELEASES)
def test_two_filters_do_not_double_the_documents(tmp_path, release):
    write_run(tmp_path, {"gsm": two_filters(10, 40)}, release=release)
    entry = load_run(tmp_path).entries["gsm"]
    series = [Measure.of(entry, metric).series for metric in entry.metrics.values()]
    assert [(len(s.documents), s.scores.sum()) for s in series] == [(50, 10), (50, 40)]


@pytest.mark.parametrize("release", RELEASES)
def test_an_older_baseline_pairs_with_a_new_candidate(tmp_path, release):
    write_run(tmp_path / "a", {"gsm": two_filters(30, 40)}, release=release)
    write_run(tmp_path / "b", {"gsm": two_filters(10, 40)})
    (check,) = gate(tmp_path / "a", tmp_path / "b").checks
    assert (check.verdict, check.change.method) == ("regression", "exact")
    assert [moved.candidate.doc_id for moved in check.change.worse_documents()] == [*range(10, 30)]


def test_a_group_of_unknown_members_gives_way_to_its_tasks(tmp_path):
    tasks = {"x": passes(1, 4), "y": passes(2, 4)}
    path = write_run(tmp_path, tasks, groups={"g": ["x", "y"]}, release="0.4.2")
    edit(path, lambda document: document.pop("group_subtasks"))  # as 0.4.0 and 0.4.1 write
    assert [entry.name for entry in load_run(tmp_path).headlines] == ["x", "y"]


def test_a_group_may_weigh_its_tasks_equally(tmp_path):
    path = write_run(tmp_path, {"x": passes(9, 10), "y": passes(9, 90)}, groups={"g": ["x", "y"]})
    edit(path, lambda document: document["results"]["g"].update({"acc,none": 0.5}))
    (group,) = load_run(tmp_path).headlines
    measure = Measure.of(group, group.primary)
    assert measure.series.estimate == pytest.approx(0.5)
    assert measure.interval[0] < 0.5 < measure.interval[1]


def test_documents_pair_by_content_and_not_by_number(tmp_path):
    task = passes(100, 200)
    docs = [{"question": f"number {i}"} for i in reversed(range(200))]
    write_run(tmp_path / "a", {"task": task})
    write_run(tmp_path / "b", {"task": Task({"acc": task.values["acc"][::-1]}, docs=docs)})
    (check,) = gate(tmp_path / "a", tmp_path / "b").checks
    assert (check.verdict, check.change.worse_documents()) == ("pass", [])


def test_a_document_that_occurs_twice_counts_twice(tmp_path):
    write_run(tmp_path, {"task": replace(passes(1, 3), docs=[{"q": 1}, {"q": 1}, {"q": 2}])})
    assert len({doc.key for doc in load_run(tmp_path).entries["task"].documents}) == 3


def test_files_of_one_variant_are_one_run_and_hidden_folders_are_skipped(tmp_path):
    for variant in ("none", "log"):
        for task in ("x", "y"):
            write_run(
                tmp_path / variant / task, {task: passes(1, 2)}, variant={"schedule": variant}
            )
    write_run(tmp_path / "log/.unfinished", {"z": passes(1, 2)}, variant={"schedule": "log"})
    (tmp_path / "suite.json").write_text('{"format_version": 1}')
    found = {run.variant["schedule"]: sorted(run.entries) for run in load_runs(tmp_path)}
    assert found == {"none": ["x", "y"], "log": ["x", "y"]}


@pytest.mark.parametrize("second", [{}, {"model": "other"}, {"variant": {"schedule": "log"}}])
def test_several_runs_in_one_folder_are_named_and_not_guessed_between(tmp_path, second):
    first = write_run(tmp_path, {"task": passes(1, 4)})
    later = write_run(tmp_path, {"task": passes(3, 4)}, stamp="2025-02-02T00-00-00.1", **second)
    with pytest.raises(InputError, match=f"2 runs: .*{first.name}.*{later.name}"):
        load_run(tmp_path)
    assert gate(first, later).checks[0].change.evidence.gained == 2


def cut(path):
    path.write_text(path.read_text()[:-40])


def drop_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize(
    ("release", "pattern", "damage", "cause"),
    [
        ("0.4.13", "results*", cut, "cut off or not JSON"),
        ("0.4.13", "results*", lambda path: path.write_text(""), "cut off or not JSON"),
        ("0.4.13", "results*", lambda path: path.write_text("[]"), 'no "results"'),
        ("0.4.13", "results*", lambda path: path.write_text('{"results": [1]}'), "not as lm-eval"),
        ("0.4.13", "results*", lambda p: p.write_text('{"results": {"a": {"b": 1}}}'), "0.4 or"),
        ("0.4.13", "*.jsonl", cut, "line 20: cut-off"),
        ("0.4.13", "*.jsonl", drop_last_line, "19 documents"),
        ("0.4.13", "*.jsonl", lambda path: path.write_text(""), "0 documents"),
        ("0.4.13", "*.jsonl", lambda path: path.write_text("3\n"), "not an lm-eval sample"),
        ("0.4.13", "*.jsonl", lambda path: path.write_text(path.read_text() * 2), "logged twice"),
        ("0.4.4", "*.jsonl", lambda path: path.write_text(path.read_text() * 2), "logged twice"),
        ("0.4.2", "*.jsonl", cut, "cut-off"),
        ("0.4.2", "*.jsonl", drop_last_line, "cut-off"),
        (
            "0.4.13",
            "*.jsonl",
            lambda path: path.write_text(path.read_text().replace('"acc": 1.0', '"acc": 0.0', 1)),
            "does not add up",
        ),
    ],
)
def test_damage_is_reported_with_file_and_cause(ihtox, tmp_path, release, pattern, damage, cause):
    write_run(tmp_path, {"task": passes(10, 20)}, release=release)
    (path,) = tmp_path.glob(pattern)
    damage(path)
    for command in (["gate", tmp_path, tmp_path], ["report", tmp_path, "-o", tmp_path / "out"]):
        status, out, err = ihtox(*command)
        assert (status, out) == (2, "")
        assert str(path) in err
        assert cause in err


def test_a_subset_that_is_counted_as_the_whole_task_is_not_cut_off(tmp_path):
    path = write_run(tmp_path, {"task": passes(3, 5)}, **{"n-samples": {"task": {"effective": 99}}})
    rows = map(json.loads, samples_file(tmp_path).read_text().splitlines())
    digest = sha("".join(r["doc_hash"] + r["prompt_hash"] + r["target_hash"] for r in rows))
    edit(path, lambda document: document.update(task_hashes={"task": digest}))
    assert gate(tmp_path, tmp_path).checks[0].change.baseline.size == 5


def test_an_empty_or_missing_folder_is_named(ihtox, tmp_path):
    assert f"{tmp_path} holds no lm-eval results file" in ihtox("gate", tmp_path, tmp_path)[2]
    assert f"Cannot read {tmp_path / 'none'}" in ihtox("gate", tmp_path / "none", tmp_path)[2]


@pytest.mark.parametrize("release", ["0.4.2", "0.4.13"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, release, encoding):
    write_run(tmp_path, {"task": passes(7, 20)}, release=release)
    for path in tmp_path.iterdir():
        path.write_text("\n" + path.read_text() + "\n", encoding=encoding, newline="\r\n")
    entry = load_run(tmp_path).entries["task"]
    assert Measure.of(entry, entry.primary).series.scores.sum() == 7


def test_samples_may_be_compressed(tmp_path):
    write_run(tmp_path, {"task": passes(7, 20)})
    plain = samples_file(tmp_path)
    plain.with_name(plain.name + ".gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert len(load_run(tmp_path).entries["task"].documents) == 20


def test_an_unknown_aggregation_falls_back_to_standard_errors(tmp_path):
    median = {"metric_list": [{"metric": "acc", "aggregation": "median"}]}
    write_run(tmp_path, {"task": replace(passes(7, 20), config=median)})
    result = gate(tmp_path, tmp_path)
    assert result.checks[0].change.method == "unpaired"
    assert "cannot be recomputed" in result.warnings[0]
