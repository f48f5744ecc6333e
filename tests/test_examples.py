"""The manual's examples, run page by page with tiny models under the real models' names."""

import contextlib
import doctest
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest
from benchmark_data import write_rows, write_tiny_data
from lm_eval.__main__ import cli_evaluate
from markdown_it import MarkdownIt
from streaming_server import HEALTHY, LOOP, said, streaming
from tokenizers import AddedToken
from transformers import AutoTokenizer

from ihtox_eval import Variant
from ihtox_eval.cli import main
from ihtox_eval.proxy.app import Proxy
from ihtox_eval.proxy.metrics import SHARED_FOLDER
from ihtox_eval.remedies.settings_file import write_settings

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
TUTORIAL = ROOT / "docs/tutorial.md"
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
MODELS.append("openai-community/gpt2")
# A block that holds one of these is not run, and why.
LEFT_OUT = {
    "accelerate launch": "needs GPUs; tests/local/test_processes.py runs it on CPUs",
    "--infini-gram": "would ask the live service",
}
_WORDS = ("River", "river", "passes", "mill")
GOES_ON_FROM = {"report.md": ["gate.md"]}
QUICK = ("README.md", "tutorial.md", "guard.md", "python.md", "loops.md", "proxy.md")
# Commands that import torch run in this process, which has done so already.
SHELL = """
set -euo pipefail
here() { { printf '%s\\0' "$PWD" "$@"; echo; } >&$ASK; read -r status <&$ANSWER; return $status; }
lm_eval() { here lm_eval "$@"; }
ihtox() {
  case $1 in
    scan | gate | report) command ihtox "$@" || [[ $? = [13] ]] ;;  # 1 and 3 are verdicts
    tune) here ihtox "$@" || [ $? = 1 ] ;;
    guard) here ihtox "$@" --port 0 ;;
    *) here ihtox "$@" ;;
  esac
}
pip() { :; }
llama-server() { :; }
curl() { :; }
"""


def blocks(page, languages=("sh", "python")):
    found = MarkdownIt().parse(page.read_text("utf-8"))
    return [(block.info, block.content) for block in found if block.info in languages]


def quoted_but_not_in(page, output):
    """The lines of the page's output that `output` lacks, however either is wrapped."""
    lines = [line for _, text in blocks(page, ["text"]) for line in text.splitlines()]
    assert lines
    flat = " ".join(output.split())
    return [line for line in lines if line != "..." and " ".join(line.split()) not in flat]


def runnable(page):
    return [b for b in blocks(page) if not any(words in b[1] for words in LEFT_OUT)]


def call(folder, *arguments):
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", list(arguments))
        try:
            cli_evaluate() if arguments[0] == "lm_eval" else main(list(arguments[1:]))
        except SystemExit as exit_:
            return exit_.code or 0
    return 0


def run_shell(script, log):
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"ASK": str(ask), "ANSWER": str(answered), "PATH": path}
    options = {"env": variables, "pass_fds": (ask, answered), "stderr": log}
    with (
        subprocess.Popen(["bash", "-c", SHELL + script], **options) as shell,
        os.fdopen(asked) as requests,
        os.fdopen(answer, "w") as statuses,
    ):
        os.close(ask)
        os.close(answered)
        for line in requests:
            print(call(*line.split("\0")[:-1]), file=statuses, flush=True)
    return shell.returncode


def write_users_files(model):
    """What the examples take for granted."""
    write_rows(Path("mine.jsonl"), [{"prompt": f"Name {n} birds."} for n in range(2, 6)])
    log = [{"model": "a", "created": 1e9, "response": text} for text in (HEALTHY, LOOP)]
    for name in ("answers", "logs/a", "today/a", "yesterday/a"):
        write_rows(Path(f"{name}.jsonl"), log)
    for name in ("more", "batch-1"):
        write_rows(Path(f"{name}.jsonl.gz"), log)
    asked = {"ihtox_transcript": 1, "request": {"prompt": "Name two birds."}}
    write_rows(Path("out/transcript.jsonl"), [asked | {"response": HEALTHY, "before": LOOP}])
    write_rows(Path("export.json"), [{"runs": [{"said": LOOP}]}])
    write_rows(Path("corpus/a.jsonl.gz"), [{"text": "The river passes the river mill."}])
    write_settings(Path("out/tuned/settings.json"), Variant(guard=True), "tiny", "abc")
    for name in MODELS:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(model)


@pytest.fixture(scope="module")
def model(checkpoint):
    """It knows a few words, since `ihtox vocab` ranks whole words."""
    folder = checkpoint(initializer_range=0.07, vocab_size=261)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([AddedToken(f" {word}") for word in _WORDS])
    tokenizer.save_pretrained(folder)
    return folder


def answer(body):
    """Every field changes the reply, so the server passes for one that honours them."""
    return said(f"Answer {gzip.compress(repr(body).encode(), mtime=0)[-8:].hex()}.")


PAGES = [page for page in (ROOT / "README.md", *MANUAL) if runnable(page)]


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[] if p.name in QUICK else pytest.mark.thorough) for p in PAGES],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, model, tmp_path, monkeypatch):
    def serve_nobody(options, listener):
        monkeypatch.setenv(SHARED_FOLDER, str(tmp_path))  # As `serve` does for its workers.
        assert Proxy(options).app.router.routes() and listener.getsockname()[1]
        return 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IHTOX_DATA_DIR", str(write_tiny_data(tmp_path / "data")))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("ihtox_eval.proxy.serving.serve", serve_nobody)
    write_users_files(model)
    pages = [*map(page.with_name, GOES_ON_FROM.get(page.name, ())), page]
    with streaming(answer, "llamacpp") as server, (errors := tmp_path / "errors").open("w") as log:
        for language, code in (block for one in pages for block in runnable(one)):
            code = code.replace("http://localhost:8000/v1", server.url)
            if language == "sh":
                assert run_shell(code, log) == 0, f"{code}\n{errors.read_text()}"
            elif code.startswith(">>>"):
                example = doctest.DocTestParser().get_doctest(code, {}, page.name, None, 0)
                assert not doctest.DocTestRunner().run(example).failed
            else:
                exec(code, {"__name__": "example"})
    assert "Traceback" not in errors.read_text()


@pytest.mark.thorough
@pytest.mark.real_weights
def test_the_tutorial_quotes_what_the_real_model_gives(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for language, code in blocks(TUTORIAL):
        if language == "python":
            exec(code, {"__name__": "example"})
        elif "--upstream" not in code:
            assert run_shell(code, None) == 0
    assert quoted_but_not_in(TUTORIAL, capfd.readouterr().out) == []


def test_the_readme_quotes_the_tutorial():
    assert quoted_but_not_in(ROOT / "README.md", TUTORIAL.read_text("utf-8")) == []


def test_a_broken_example_fails(tmp_path):
    with (tmp_path / "errors").open("w") as log:
        assert run_shell("ihtox suite --no-such-option\ntrue", log) == 2
        assert run_shell(f"ihtox scan {tmp_path}/absent.jsonl\ntrue", log) != 0


def test_every_reason_to_leave_an_example_out_still_applies():
    code = "".join(text for page in MANUAL for _, text in blocks(page))
    assert [words for words in LEFT_OUT if words not in code] == []
