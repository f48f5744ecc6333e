"""Copy lm-eval runs for publication: python reports/scrub.py SOURCE TARGET [--scores-only]

The copy has no description of the machine, and file names lose their times, so that an update makes
a readable diff. It replaces an earlier copy at TARGET. Model arguments stay, so a run whose
arguments hold a path or a key is refused.
"""

import argparse
import gzip
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.io.files import write_atomic
from ihtox_eval.logs.lm_eval_samples import Row, arguments, read_rows
from ihtox_eval.results.runs.source import TIME_STAMP, as_arguments, read_source

# What describes this machine or this moment, and not the run.
_LOCAL_FIELDS = {
    "config_source",
    "data_dir",
    "date",
    "end_time",
    "git_hash",
    "start_time",
    "total_evaluation_time_seconds",
    "upper_git_hash",
}
_IDENTITY = ("doc_id", "filter", "metrics", "doc_hash", "prompt_hash", "target_hash")
_COPY = re.compile(r"results\.json|samples_.+\.jsonl(\.gz)?")
_CHOICE = re.compile(r"[A-J]|\[invalid\]")


def without_machine(results: str) -> str:
    document = json.loads(
        results,
        object_hook=lambda fields: {k: v for k, v in fields.items() if k not in _LOCAL_FIELDS},
    )
    # The gate warns when torch's version changes, so that line stays.
    document["pretty_env_info"] = document["pretty_env_info"].splitlines()[0]
    return re.sub(r" at 0x[0-9a-f]+", "", json.dumps(document, indent=2)) + "\n"


def scores_only(task: str, row: Row) -> Row:
    """What the report needs of a sample. Benchmark text is not ours, and answers quote it."""
    kept: dict[str, Any] = {name: row[name] for name in (*_IDENTITY, *row["metrics"])}
    kept["arguments"] = [
        ["", request[1]] for request in arguments(row) if isinstance(request[-1], dict)
    ]
    if task.startswith("repetition"):  # documents that share an item are resampled together
        kept["doc"] = row["doc"]
    if task.startswith("mmlu_pro") and _CHOICE.fullmatch(choice := row["filtered_resps"][0]):
        kept["choice"] = choice
    return kept


def _check_arguments(results: Path) -> None:
    config = read_source(results).content.config
    for name, value in (as_arguments(config.model_args) | as_arguments(config.gen_kwargs)).items():
        if without_secrets({name: value}) != {name: value} or str(value).startswith(("/", "~")):
            raise SystemExit(f"{results} would publish its model argument {name}.")


def _copy_run(results: Path, folder: Path, texts: bool) -> None:
    time = results.stem.removeprefix("results")
    write_atomic(folder / "results.json", without_machine(results.read_text("utf-8")))
    for samples in results.parent.glob(f"samples_*{time}.jsonl"):
        name = samples.name.replace(time, "")
        if texts:
            shutil.copyfile(samples, folder / name)
        else:
            rows = (scores_only(name.removeprefix("samples_"), r) for _, r in read_rows(samples))
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            write_atomic(folder / f"{name}.gz", gzip.compress(lines.encode(), mtime=0))


def copy_runs(source: Path, target: Path, *, texts: bool) -> None:
    found = sorted(source.glob("**/results_*.json"))
    if not found or len({results.parent for results in found}) < len(found):
        raise SystemExit(f"{source} must hold results_*.json files, each in a folder of its own.")
    for file in filter(Path.is_file, [target, *target.rglob("*")]):
        if not _COPY.fullmatch(file.name) or TIME_STAMP.search(file.stem):
            raise SystemExit(f"{file} is no part of an earlier copy, and would be lost.")
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "copy")
        for results in found:
            _check_arguments(results)
            _copy_run(results, draft / results.parent.relative_to(source), texts)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(draft, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--scores-only", action="store_true", help="Drop prompts and answers.")
    options = parser.parse_args()
    copy_runs(options.source, options.target, texts=not options.scores_only)
