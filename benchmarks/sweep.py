"""Check every causal model type of the installed transformers, and print reports/models' table.

    python -m benchmarks.sweep results.json [MODEL_TYPE ...]

Types that the file already holds are skipped, unless they are named.
"""

import json
import logging
import sys
import warnings
from collections import defaultdict
from pathlib import Path

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ihtox_eval.errors import cause_of
from ihtox_eval.io.files import write_atomic

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import families


def outcome(model_type: str) -> tuple[str, str]:
    """The row of the table in which a type belongs, and the reason."""
    try:
        model = families.family_model(model_type)
        expected = families.run(families.as_lm(families.stock, model))
    except Exception as error:
        return "Not tested: no tiny model that `hf` runs", cause_of(error)
    try:
        lm = families.check(model, expected)
    except Exception as error:
        is_generation = str(error) in ("texts", "baseline texts", "logits in generate")
        if is_generation and not families.agrees_with_itself(model):
            return "Scores right; `generate` contradicts the model's forward pass", cause_of(error)
        return "FAILED", f"{type(error).__name__}: {cause_of(error)}"
    if lm.engine.why_no_heads:
        return "Baseline right; descaling refused", lm.engine.why_no_heads
    if lm.engine.why_not_packed:
        return "Right, by the model's own forward pass", lm.engine.why_not_packed
    return "Right, on the fast path", ""


def main(path: Path, named: list[str]) -> int:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    results = json.loads(path.read_text()) if path.exists() else {}
    for model_type in named or sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - results.keys()):
        results[model_type] = outcome(model_type)
        write_atomic(path, json.dumps(results, indent=1))
    rows = defaultdict(list)
    for model_type, (row, _) in sorted(results.items()):
        rows[row].append(model_type)
    print("| Result | Types | `model_type` |\n| --- | --- | --- |")
    for row, types in sorted(rows.items(), reverse=True):
        print(f"| {row} | {len(types)} | {', '.join(types)} |")
    return int("FAILED" in rows)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
