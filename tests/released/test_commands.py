"""The commands of release 0.1.0: flags, defaults, the keys of --json and the files written."""

import json
from pathlib import Path

import pytest
import typer
from benchmark_data import write_tiny_data

from ihtox_eval.cli import _build_app

HERE = Path(__file__).parent
SWITCHES = {
    "gate": "--json --strict",
    "heads": "--json",
    "report": "--json --no-samples",
    "scan": "--json --skip-broken",
    "suite": "--json --confirm-run-unsafe-code",
    "trace": "--json --same-text --no-chat",
    "tune": "--json --references",
    "vocab": "--json --infini-gram",
}
# The least that each command needs, and its options with their defaults. None means "not given".
OPTIONS = {
    "gate": ("a b", {"--config": None, "--markdown": None, "--junit": None}),
    "heads": ("model -o a", {
        "--method": "shortlist", "--top-percent": 2, "--trials": 32, "--length": 32, "--seed": 0,
        "--model-args": "",
    }),
    "report": ("a b -o c", {}),
    "scan": ("-", {"--field": None, "--format": "auto", "--fail-above": None, "--worst": 5}),
    "suite": ("model -o a", {
        "--variants": None, "--preset": "standard", "--tasks": None, "--seed": 0,
        "--data-dir": None, "--backend": "ihtox-descaled", "--model-args": "",
    }),
    "trace": ("model -o a", {
        "--tasks": None, "--prompt": None, "--variants": "baseline", "--limit": 8, "--steps": 512,
        "--gamma": 0.65, "--causal-steps": 0, "--heads": "auto", "--top-percent": 2, "--seed": 0,
        "--data-dir": None, "--model-args": "",
    }),
    "tune": ("model", {
        "-o": "ihtox-tune", "--objective": "failures", "--methods": "descaling", "--trials": 8,
        "--max-perplexity-rise": 0.01, "--max-copy-loss": 0.02, "--preset": "small", "--seed": 0,
        "--data-dir": None, "--model-args": "",
    }),
    "vocab": ("a b -o c", {
        "--dataset": None, "--counts": None, "--wordfreq": None, "--dictionary": None,
        "--tokenizer": None, "--exclude": None, "--percent": 1, "--field": None, "--limit": None,
        "--config": None, "--split": None, "--data-dir": None, "--index": None, "--url": None,
        "--retries": None,
    }),
}  # fmt: skip
# The arguments, the exit status, and the files that the call leaves in the folder `out`.
CALLS = {
    "gate": (
        "{files}/suite/baseline {files}/suite/loop --config {files}/policy.toml "
        "--markdown out/gate.md --junit out/gate.xml",
        1,
        "gate.md gate.xml",
    ),
    "heads": ("{model} -o out/heads.json", 0, "heads.json heads.png"),
    "report": (
        "{files}/suite -o out",
        0,
        "index.html leaderboard.md leaderboard.csv leaderboard.json",
    ),
    "scan": ("log.jsonl", 0, ""),
    "suite": (
        "{model} -o out --preset quick --tasks wikitext --data-dir data",
        0,
        "suite.json index.html leaderboard.json baseline/wikitext/results_*.json "
        "log/wikitext/samples_*.jsonl",
    ),
    "trace": (
        "{model} -o out --limit 2 --steps 8 --causal-steps 2",
        0,
        "trace.json toxicity.png entropy.png",
    ),
    # No trial has fewer failures than this model, which has none: the pick is not confirmed.
    "tune": (
        "{model} -o out --preset quick --trials 1 --data-dir data",
        1,
        "settings.json settings/*.json tune.md tune.json tune/suite.json test/index.html",
    ),
    "vocab": ("corpus.txt --tokenizer tokenizer -o out", 0, "common.txt rare.txt counts.tsv"),
}
COMMANDS = typer.main.get_command(_build_app()).commands


def parse(name, *extra):
    """The value of each option under each of its flags."""
    command = COMMANDS[name]
    values = command.make_context(name, [*OPTIONS[name][0].split(), *extra]).params
    return {
        flag: str(value) if isinstance(value := values[option.name], Path) else value
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
    }


def key_paths(value, path=""):
    """Such as ".checks[].task", for every key at any depth."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    inner = (key_paths(item, f"{path}.{key}") for key, item in value.items())
    return {f"{path}.{key}" for key in value}.union(*inner)


@pytest.mark.parametrize("name", OPTIONS)
def test_options_keep_their_defaults_and_take_a_value(name):
    found = parse(name)
    for flag, default in OPTIONS[name][1].items():
        assert (None if found[flag] == () else found[flag]) == default, flag
        assert parse(name, flag, "1" if default is None else str(default))[flag] is not None


@pytest.mark.parametrize("name", SWITCHES)
def test_switches_are_off_until_they_are_given(name):
    for flag in SWITCHES[name].split():
        is_on = not flag.startswith("--no-")
        assert (parse(name)[flag], parse(name, flag)[flag]) == (not is_on, is_on), flag


@pytest.mark.parametrize("name", ["heads", "report", "suite", "trace", "tune", "vocab"])
def test_the_output_has_a_short_and_a_long_flag(name):
    assert parse(name, "--output", "there")["-o"] == "there"


@pytest.mark.parametrize(("name", "flag"), [("trace", "--prompt"), ("vocab", "--tokenizer")])
def test_an_option_can_be_repeated(name, flag):
    assert list(parse(name, flag, "a", flag, "b")[flag]) == ["a", "b"]


@pytest.mark.parametrize("value", ["json", "csv", "text", "lines"])
def test_scan_takes_each_format(value):
    assert parse("scan", "--format", value)["--format"] == value


def test_the_version_is_printed(ihtox):
    status, output, _ = ihtox("--version")
    assert (status, output.split()[0]) == (0, "ihtox-eval")


@pytest.fixture
def _inputs(tmp_path, monkeypatch):
    from tiny import byte_tokenizer

    # Listing the environment takes seconds, and lm-eval asks the hub even about a folder.
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", str)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    write_tiny_data(Path("data"))
    Path("log.jsonl").write_text(json.dumps({"response": "and so on " * 30}))
    Path("corpus.txt").write_text("See the cat the")
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([" the", " cat"])
    tokenizer.save_pretrained("tokenizer")


@pytest.mark.usefixtures("_inputs")
@pytest.mark.parametrize("name", CALLS)
def test_a_command_prints_its_keys_and_writes_its_files(name, ihtox, checkpoint):
    line, expected, files = CALLS[name]
    arguments = [part.format(files=HERE / "files", model=checkpoint()) for part in line.split()]
    status, output, errors = ihtox(name, *arguments, "--json")
    assert status == expected, errors
    printed = json.loads(output)
    released = json.loads((HERE / "json_keys.json").read_text())[name]
    assert set(released) - key_paths(printed) == set()
    assert [pattern for pattern in files.split() if not any(Path("out").glob(pattern))] == []
    if name == "suite":
        assert printed["ran"] == ["baseline/wikitext", "log/wikitext"]
        (results,) = Path("out/log/wikitext").glob("results_*.json")
        label = {"variant": "log", "preset": "quick", "comparable": False, "chat_template": False}
        assert json.loads(results.read_text())["config"]["ihtox_suite"].items() >= label.items()
    if name == "tune":
        assert printed["tests"][0]["outcome"]["figures"]["failures"]["value"] == 0
    if name == "trace":
        assert [series["source"] for series in printed["series"]] == ["repetition_512"]
