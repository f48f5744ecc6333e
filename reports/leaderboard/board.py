"""Write the leaderboard from the stored runs, and from those that run.sh has put in the output."""

import argparse
import shutil
import tempfile
from pathlib import Path
from runpy import run_path

from overview import overview

from ihtox_eval import write_report
from ihtox_eval.io.files import write_atomic

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "runs.zip"
MOST_QUOTED = 24  # prompts in each list of the committed page; the archive has them all
copy_runs = run_path(str(HERE.parent / "scrub.py"))["copy_runs"]


def gather(output: Path, runs: Path, publish: bool) -> None:
    """Each stored run, unless `output` has one of the same model, variant and task."""
    shutil.unpack_archive(ARCHIVE, runs.parent)
    for results in sorted(output.glob("runs/*/*/*/*/results_*.json")):
        run = results.parent
        copy = runs.parent / run.relative_to(output)
        shutil.rmtree(copy, ignore_errors=True)
        if publish and run.parents[2].name == "loaded":  # lm-eval describes the machine
            copy_runs(run, copy, texts=run.name.startswith("loops_"))
        else:
            shutil.copytree(run, copy)
            # With this file, a served model's folder can be unpacked and resumed.
            shutil.copy(run.parents[1] / "suite.json", copy.parents[1])


def write_boards(output: Path, publish: bool) -> None:
    pages = HERE if publish else output
    with tempfile.TemporaryDirectory() as scratch:
        gather(output, runs := Path(scratch, "runs"), publish)
        if publish:
            shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", scratch, runs.name)
        board = write_report(
            runs / "seed-0",
            pages,
            title="Which models loop, and which fix helps?",
            max_prompts=MOST_QUOTED if publish else None,
        )
        title = "The paper's method, and what the fixes cost"
        write_report(runs / "loaded", pages / "costs", samples=False, title=title)
    write_atomic(pages / "overview.png", overview(board.to_dict()))
    print(pages / "index.html", pages / "costs/index.html", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/leaderboard"))
    parser.add_argument("--publish", action="store_true", help="Update runs.zip and these pages.")
    write_boards(**vars(parser.parse_args()))
