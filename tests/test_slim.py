"""What runs in the slim install, and what the rest says there.

`.ci/check-slim` names a real one in IHTOX_SLIM_PYTHON. Otherwise its missing packages are hidden.
"""

import json
import os
import re
import subprocess
import sys

import pytest
import requests
from streaming_server import LOOP, MENDED, prefill_of, said, streaming

MISSING = ["accelerate", "datasets", "huggingface_hub", "lm_eval", "pyarrow", "scipy", "torch"]
MISSING += ["transformers"]
REAL = os.environ.get("IHTOX_SLIM_PYTHON")
HIDING = "" if REAL else f"import sys; sys.modules.update(dict.fromkeys({MISSING}))\n"
MAIN = "from ihtox_eval.cli import main; main()"


def python(code, *arguments):
    return [REAL or sys.executable, "-P", "-c", HIDING + code, *map(str, arguments)]


def run(*arguments, code=MAIN):
    done = subprocess.run(python(code, *arguments), capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout, done.stderr


def write(body):
    """It loops on the even prompts, unless it continues a reply or has a penalty."""
    if prefill_of(body):
        return said(" Here it is.")
    loops = re.search(r"number \d*[02468]\.", str(body)) and "repetition_penalty" not in body
    return said(LOOP * 2) if loops else said("Here it is.")


@pytest.fixture(scope="module")
def served():
    with streaming(write) as server:
        yield "tiny", "--base-url", server.url, "--model-args", "probe=false"


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "prompts.txt"
    path.write_text("".join(f"Tell me about number {n}.\n" for n in range(24)))
    return path


@pytest.fixture(scope="module")
def measured(served, prompts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    options = "--prompts", prompts, "--variants", "baseline,guard", "--max-tokens", 2000, "--json"
    status, output, errors = run("suite", *served, "-o", folder, *options)
    assert status == 0, errors
    return folder, json.loads(output)["leaderboard"]


def test_none_of_the_heavy_packages_is_there():
    code = f"from importlib.util import find_spec; print([n for n in {MISSING} if find_spec(n)])"
    assert run(code=code)[1] == "[]\n"


def test_the_suite_measures_a_server(measured):
    rows = {row["variant"]: row["results"] for row in measured[1]["rows"]}
    usable = {name: [r["value"] for r in rows[name] if r["metric"] == "usable"] for name in rows}
    assert usable == {"baseline": [0.5], "guard": [1]}


def test_gate_report_and_scan_read_its_folder(measured, tmp_path):
    baseline, guard = measured[0] / "baseline", measured[0] / "guard"
    assert (run("gate", baseline, guard)[0], run("gate", guard, baseline)[0]) == (0, 1)
    assert run("report", measured[0], "-o", tmp_path)[0] == 0
    assert "guard" in (tmp_path / "index.html").read_text()
    (samples,) = baseline.rglob("samples_*")
    found = json.loads(run("scan", samples, "--json")[1])
    assert (found["total"], found["stuck"]) == (24, 12)


def test_tune_finds_a_servers_penalty(served, prompts, tmp_path):
    options = "--prompts", prompts, "--methods", "repetition_penalty", "--trials", 1
    status, _, errors = run("tune", *served, "-o", tmp_path, *options, "--max-tokens", 2000)
    assert status in (0, 1), errors
    assert json.loads((tmp_path / "settings.json").read_text())["variant"]["repetition_penalty"] > 1


def test_a_preset_runs_the_tasks_that_it_can_and_names_the_others(served, tmp_path):
    options = "--preset", "quick", "--variants", "baseline", "--json"
    status, output, _ = run("suite", *served, "-o", tmp_path, *options)
    outcome = json.loads(output)
    assert (status, len(outcome["ran"]), outcome["failed"]) == (0, 9, {})
    assert "data:image/svg+xml" in (tmp_path / "index.html").read_text()
    for task in ("loops_wikitext", "mmlu_pro", "humaneval_plus_evalplus"):
        assert "pip install ." in outcome["left_out"][task]


def test_the_guard_repairs_a_reply():
    with streaming() as server:
        command = python(MAIN, "guard", "--upstream", server.url, "--port", 0)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"at (http://127.0.0.1:\S+)", process.stderr.readline())[1]
                answer = requests.post(f"{url}/completions", json={"prompt": "Say|"}).json()
            finally:
                process.terminate()
    assert answer["choices"][0]["text"] == MENDED


@pytest.mark.parametrize(
    "arguments",
    [
        ["suite", "gpt2"],
        ["tune", "gpt2"],
        ["heads", "gpt2"],
        ["trace", "gpt2"],
        ["vocab", "--dataset", "some/name", "--tokenizer", "gpt2"],
        ["suite", "SERVED", "--tasks", "mmlu_pro"],
        ["suite", "SERVED", "--backend", "local-chat-completions"],
        ["suite", "SERVED", "--tasks", "loops_open", "--model-args", "probe=false,tokenizer=gpt2"],
    ],
    ids=" ".join,
)
def test_any_other_command_says_what_to_install(arguments, served, tmp_path):
    spelled = [part for given in arguments for part in (served if given == "SERVED" else [given])]
    status, _, errors = run(*spelled, "-o", tmp_path / "out")
    assert (status > 0, "needs the whole install" in errors) == (True, True), errors


def test_so_do_python_and_a_parquet_log(tmp_path):
    code = "import ihtox_eval as i\ntry: i.guarded\nexcept i.InputError as error: print(error)"
    assert run(code=code)[1].startswith("guarded needs the whole install")
    (log := tmp_path / "log.parquet").write_bytes(b"PAR1\x15\0\0\0")
    assert "pip install pyarrow" in run("scan", log)[2]
