"""The runs behind the guard's comparison. Run a stage again to resume it.

python reports/guard/runs.py OUT MODEL tune       each trial of trials.yaml, on the tuning prompts
python reports/guard/runs.py OUT MODEL refund     each trial of refunds.yaml, on the same prompts
python reports/guard/runs.py OUT MODEL greedy     guards.yaml and picks.yaml, on the test prompts
python reports/guard/runs.py OUT MODEL asked      the guard and picks.yaml, on loops_asked
"""

import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from ihtox_eval import read_variants, run_suite

HERE = Path(__file__).parent
# Each model's name on the hub, and how many prompts it gets from the start of each built-in file.
MODELS = {
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M-Instruct", 48),
    "Granite-350M": ("ibm-granite/granite-4.0-350m", 32),
}
TUNING_PROMPTS = 32
BUDGET = 768


def write_prompts(path: Path, split: str, each: int) -> Path:
    own = files("ihtox_eval.tasks.loops")
    texts = [own.joinpath(f"{k}_{split}.jsonl").read_text("utf-8") for k in ("open", "checked")]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{r}\n" for text in texts for r in text.splitlines()[:each]), "utf-8")
    return path


def main(out: Path, model: str, stage: str) -> None:
    name, each = MODELS[model]
    variants = ["baseline", str(HERE / "guards.yaml"), str(HERE / "picks.yaml")]
    options: dict[str, Any] = {"max_tokens": BUDGET}
    if stage in ("tune", "refund"):
        variants = ["baseline", str(HERE / ("trials.yaml" if stage == "tune" else "refunds.yaml"))]
        options["prompts"] = write_prompts(out / "tune.jsonl", "tune", TUNING_PROMPTS)
    elif stage == "asked":
        variants = ["baseline", "guard", str(HERE / "picks.yaml")]
        options = {"preset": "small", "tasks": ["loops_asked"]}
    else:
        options["prompts"] = write_prompts(out / model / "test.jsonl", "test", each)
    options["model_args"] = {"batch_size": 64, "dtype": "float32"}
    result = run_suite(name, out / model / stage, read_variants(variants), **options)
    sys.exit(bool(result.failed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
