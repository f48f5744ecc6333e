"""Evaluate the model of the committed baseline again, and gate the result. Exits as the gate does.

python reports/ci/rerun.py            what CI runs
python reports/ci/rerun.py --update   replace the baseline, after an intended change
python reports/ci/rerun.py --damage   remove many heads, to see the gate fail
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from ihtox_eval.cli import main as ihtox

HERE = Path(__file__).resolve().parent
MODEL = "pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,dtype=float32"
UNTOUCHED = "schedule=none"
DAMAGED = "schedule=constant,scale=0,heads=" + "+".join(
    f"L{layer}H{head}" for layer in range(17, 24) for head in range(9)
)
TASKS = "repetition_32,copy_fidelity"
DOCUMENTS = 16


def evaluate(variant: str, output: Path) -> None:
    command = [
        *(sys.executable, "-m", "lm_eval", "--model", "ihtox-descaled", "--device", "cpu"),
        *("--model_args", f"{MODEL},{variant}", "--apply_chat_template", "--batch_size", "32"),
        *("--tasks", TASKS, "--metadata", json.dumps({"documents": DOCUMENTS})),
        *("--log_samples", "--output_path", str(output)),
    ]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(2)


def replace_baseline(run: Path, baseline: Path) -> None:
    (results,) = run.rglob("results_*.json")
    subprocess.run([sys.executable, HERE.parent / "scrub.py", results.parent, baseline], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--update", action="store_true")
    choice.add_argument("--damage", action="store_true")
    options = parser.parse_args()
    baseline = HERE / "baseline"
    with tempfile.TemporaryDirectory() as run:
        evaluate(DAMAGED if options.damage else UNTOUCHED, Path(run))
        if options.update:
            replace_baseline(Path(run), baseline)
        ihtox(["gate", str(baseline), run, "--strict", "--config", str(HERE / "gate.toml")])


if __name__ == "__main__":
    main()
