"""Evaluate a model again, untouched and descaled, and check both runs against the committed ones.

python reports/ci/rerun.py            what CI runs; exits 1 if a check fails
python reports/ci/rerun.py --update   replace the committed runs, after an intended change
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
DESCALED = "schedule=log,heads=auto"
DAMAGED = "schedule=constant,scale=0,heads=" + "+".join(
    f"L{layer}H{head}" for layer in range(17, 24) for head in range(9)
)
TASKS = "repetition_32,copy_fidelity"
DOCUMENTS = 16
# Another CPU rounds differently, which can flip a near-tie and so the rest of that reply.
MIN_SAME_REPLIES = 0.75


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


def heads_of(run: Path) -> set[str]:
    (results,) = run.rglob("results*.json")
    return set(json.loads(results.read_bytes())["config"]["ihtox"]["heads"])


def replies_of(run: Path) -> dict[str, str]:
    """By the hash of their prompts."""
    files = run.rglob("samples_*.jsonl")
    rows = (json.loads(line) for file in files for line in file.read_bytes().splitlines())
    return {row["prompt_hash"]: row["resps"][0][0] for row in rows}


def check_descaled(committed: Path, run: Path) -> None:
    """Exit 1 unless the run chose the committed heads and wrote nearly the committed replies.

    A gate would not do: it lets improvements pass, and descaling that did nothing copies better.
    """
    if (heads := heads_of(run)) != heads_of(committed):
        sys.exit(f"Descaling chose {sorted(heads)}, and not {sorted(heads_of(committed))}.")
    expected, found = replies_of(committed), replies_of(run)
    same = sum(found.get(prompt) == reply for prompt, reply in expected.items())
    summary = f"Descaled, {same} of {len(expected)} replies equal the committed ones."
    if not expected or same < MIN_SAME_REPLIES * len(expected):
        sys.exit(f"{summary} At least {MIN_SAME_REPLIES:.0%} must.")
    print(summary)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--update", action="store_true")
    choice.add_argument("--damage", action="store_true")
    options = parser.parse_args()
    baseline, descaled = HERE / "baseline", HERE / "descaled"
    if not options.damage:
        with tempfile.TemporaryDirectory() as run:
            evaluate(DESCALED, Path(run))
            if options.update:
                replace_baseline(Path(run), descaled)
            check_descaled(descaled, Path(run))
    with tempfile.TemporaryDirectory() as run:
        evaluate(DAMAGED if options.damage else UNTOUCHED, Path(run))
        if options.update:
            replace_baseline(Path(run), baseline)
        ihtox(["gate", str(baseline), run, "--strict", "--config", str(HERE / "gate.toml")])


if __name__ == "__main__":
    main()
