"""No command overwrites an input, or a file that it did not write."""

import errno
import shutil
from pathlib import Path

import pytest

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, check_output
from ihtox_eval.suite.folder import open_folder
from ihtox_eval.suite.units import LoadedUnit

ROOT = Path(__file__).parents[1]
MINE = "<html>My own work</html>"
WRITTEN = {
    "reports/quantization/index.html": Output.REPORT_PAGE,
    "reports/quantization/leaderboard.md": Output.LEADERBOARD_MARKDOWN,
    "reports/quantization/leaderboard.csv": Output.LEADERBOARD_CSV,
    "reports/quantization/leaderboard.json": Output.LEADERBOARD_JSON,
    "reports/remedies/SmolLM2-135M-Instruct/tune.md": Output.TUNE_MARKDOWN,
    "reports/remedies/SmolLM2-135M-Instruct/tune.json": Output.TUNE_JSON,
    "tests/released/files/settings.json": Output.SETTINGS,
    "tests/released/files/heads.json": Output.HEADS,
    "tests/released/files/trace.json": Output.TRACE,
    "tests/released/files/words/common.txt": Output.WORD_LIST,
    "tests/released/files/words/counts.tsv": Output.COUNTS,
    "reports/ci/baseline/results.json": None,
    "reports/leaderboard/overview.py": None,
}


@pytest.mark.parametrize("name", WRITTEN)
def test_a_file_gives_way_only_to_another_of_its_kind(name, tmp_path):
    def may_replace(kind):
        try:
            return check_output(Path(shutil.copy(ROOT / name, tmp_path)), kind) is None
        except InputError:
            return False

    assert [*filter(may_replace, Output)] == [*filter(None, [WRITTEN[name]])]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("suite no-model -o {out} --tasks loops_open", "index.html"),
        ("report {run} -o {out}", "leaderboard.csv"),
        ("tune no-model -o {out} --prompts {log}", "settings.json"),
        ("heads no-model -o {out}/heads.json", "heads.json"),
        ("heads no-model -o {out}/heads.json", "heads.png"),
        ("trace no-model -o {out} --prompt Hi", "entropy.png"),
        ("vocab -o {out} --wordfreq en", "common.txt"),
        ("scan {log} --html {out}/index.html", "index.html"),
        ("gate {run} {run} --markdown {out}/README.md", "README.md"),
        ("gate {run} {run} --markdown {out}/new.md --junit {out}/results.json", "results.json"),
    ],
)
def test_a_users_file_stays_and_the_command_says_so_before_its_work(ihtox, tmp_path, command, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text(MINE)
    (log := tmp_path / "log.jsonl").write_text('{"prompt": "Hi", "response": "Hello"}\n')
    places = {"out": out, "run": ROOT / "reports/ci/baseline", "log": log}
    status, _, error = ihtox(*(word.format(**places) for word in command.split()))
    assert (status, (out / name).read_text()) == (2, MINE) and "would overwrite" in error
    assert not (out / "new.md").exists()


def test_a_command_replaces_its_own_earlier_output(ihtox, tmp_path):
    run, log = ROOT / "reports/ci/baseline", tmp_path / "log.jsonl"
    log.write_text('{"response": "Hello"}\n')
    for command in 2 * [
        ["gate", run, run, "--markdown", tmp_path / "a", "--junit", tmp_path / "b"],
        ["scan", log, "--html", tmp_path / "c"],
        ["report", run, "-o", tmp_path],
    ]:
        assert ihtox(*command)[0] == 0


def test_a_word_list_that_is_an_input_stays(ihtox, tmp_path):
    words = shutil.copy(ROOT / "tests/released/files/words/common.txt", tmp_path)
    status, _, error = ihtox("vocab", "-o", tmp_path, "--wordfreq", "en", "--dictionary", words)
    assert status == 2 and "is an input" in error


def test_a_step_that_is_done_again_keeps_its_new_results_and_the_users_files(tmp_path):
    with open_folder(tmp_path) as folder:
        for day in ("01", "02"):
            names = [f"{kind}_2026-01-{day}T10-00-00.5.json" for kind in ("results", "samples_a")]
            with folder.saving("baseline", "a") as draft:
                (draft / names[0]).write_text("{}")
                (draft / f"{names[1]}l").write_text("{}")
            for own in ("notes.txt", "samples_picked.jsonl"):
                (tmp_path / "baseline/a" / own).touch()
    left = sorted(file.name for file in (tmp_path / "baseline/a").iterdir())
    assert left == ["notes.txt", names[0], f"{names[1]}l", "samples_picked.jsonl"]


def test_a_full_disk_is_named_and_ends_the_run(ihtox, checkpoint, tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LoadedUnit, "evaluate", fill)
    options = ["--tasks", "loops_open", "--preset", "quick", "--variants", "baseline,dry"]
    status, _, error = ihtox("suite", checkpoint(), "-o", tmp_path, *options)
    assert (status, error.count("the disk is full")) == (2, 1) and "OSError" not in error
