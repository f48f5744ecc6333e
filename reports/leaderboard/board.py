"""Measure models, and write the leaderboard with their rows beside the stored ones.

Run it again to resume. Without a model it only writes the pages.
"""

import argparse
import shutil
import tempfile
from importlib.resources import files
from pathlib import Path
from runpy import run_path
from typing import Any
from unittest.mock import patch

from lm_eval.utils import simple_parse_args_string
from overview import overview

from ihtox_eval import read_variants, run_suite, write_report
from ihtox_eval.catalog import TASKS
from ihtox_eval.errors import InputError
from ihtox_eval.io.files import write_atomic
from ihtox_eval.suite.presets import CODE_TASK, CUSTOM_TASK

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "runs.zip"
TEMPERATURES = {"greedy": 0.0, "sampled": 0.7}
COSTS = ["wikitext", "arc_challenge", "mmlu_pro", CODE_TASK]
PARTS = [*TEMPERATURES, *COSTS]
PROMPTS_EACH, BUDGET = 32, 768
_PROMPTS = TASKS[CUSTOM_TASK]._replace(
    title="Test prompts",
    summary="Model-written requests for stories, lists, JSON, tool calls, code and reasoning.",
)
copy_runs = run_path(str(HERE.parent / "scrub.py"))["copy_runs"]


def write_prompts(path: Path) -> Path:
    own = files("ihtox_eval.tasks.loops")
    texts = [own.joinpath(f"{k}_test.jsonl").read_text("utf-8") for k in ("open", "checked")]
    write_atomic(path, "".join(f"{r}\n" for t in texts for r in t.splitlines()[:PROMPTS_EACH]))
    return path


def _folder(model: str) -> str:
    return model.strip("./").replace("/", "--")


def measure(model: str, output: Path, parts: list[str], **options: Any) -> bool:
    """Whether every task ran to its end."""
    variants = read_variants([str(HERE / "variants.yaml")])
    own = {"prompts": write_prompts(output / "prompts.jsonl"), "max_tokens": BUDGET}
    finished = True
    for decoding, temperature in TEMPERATURES.items():
        tasks = [] if temperature else [task for task in COSTS if task in parts]
        loops: dict[str, Any] = own | {"temperature": temperature} if decoding in parts else {}
        if tasks or loops:
            folder = output / "runs" / decoding / _folder(model)
            result = run_suite(
                model, folder, variants, preset="small", tasks=tasks, **loops, **options
            )
            finished &= not result.failed
    return finished


def write_boards(output: Path, publish: bool) -> None:
    """From the stored runs, each replaced by the run of the same model in `output` if any."""
    pages = HERE if publish else output
    with tempfile.TemporaryDirectory() as scratch, patch.dict(TASKS, {CUSTOM_TASK: _PROMPTS}):
        if ARCHIVE.exists():
            shutil.unpack_archive(ARCHIVE, scratch)
        measured = sorted(file.parent for file in output.glob("runs/*/*/*/*/results_*.json"))
        for run in measured:
            copy = Path(scratch, run.relative_to(output))
            if publish:
                copy_runs(run, copy, texts=False)
            else:
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(run, copy)
        if publish and measured:
            shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", scratch, "runs")
        boards = {}
        for name in TEMPERATURES:
            runs, title = (
                Path(scratch, "runs", name),
                f"Which fix ends loops? {name.title()} decoding",
            )
            boards[name] = write_report(runs, pages / name, samples=False, title=title).to_dict()
    write_atomic(pages / "overview.png", overview(boards))
    print(*(pages / name / "index.html" for name in boards), sep="\n")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="Names on the hub, or folders.")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/leaderboard"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="Default: all.")
    parser.add_argument("--model-args", type=simple_parse_args_string, help="As for the suite.")
    parser.add_argument("--confirm-run-unsafe-code", action="store_true", help="Run HumanEval+.")
    parser.add_argument("--publish", action="store_true", help="Update runs.zip and the pages.")
    options = vars(parser.parse_args(arguments))
    models, publish = options.pop("models"), options.pop("publish")
    try:
        finished = [measure(model, **options) for model in models]
        write_boards(options["output"], publish)
    except InputError as error:
        parser.error(str(error))
    return 0 if all(finished) else 1


if __name__ == "__main__":
    raise SystemExit(main())
