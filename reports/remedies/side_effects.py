"""What remedies do to healthy answers: python side_effects.py DIR, for a suite with loop tasks.

An answer is healthy if the untouched model's has no loop and no near-repeat. It prints JSON.
"""

import json
import re
import sys
from pathlib import Path

from ihtox_eval.results.runs import load_run
from ihtox_eval.suite.tuning.outcomes import loop_outputs
from ihtox_eval.text.loops import analyze


def holds_json(text: str) -> bool:
    """Whether a whole JSON value starts at the text's first bracket."""
    try:
        json.JSONDecoder().raw_decode(re.sub(r"^[^[{]*", "", text))
    except ValueError:
        return False
    return True


def side_effects(suite: Path) -> dict[str, dict[str, int]]:
    """For each variant, how many healthy answers it changed, and how many with JSON it broke."""
    names = sorted({file.parents[1].name for file in suite.glob("*/loops_*/results*.json")})
    runs = {name: loop_outputs(load_run(suite / name)) for name in names}
    baseline = runs.pop("baseline")
    healthy = [key for key, output in baseline.items() if analyze(output.text).kind == "none"]
    valid = [k for k in healthy if "JSON" in baseline[k].prompt and holds_json(baseline[k].text)]
    return {
        name: {
            "healthy": len(healthy),
            "changed": sum(outputs[key] != baseline[key] for key in healthy),
            "valid_json": len(valid),
            "broken_json": sum(not holds_json(outputs[key].text) for key in valid),
        }
        for name, outputs in runs.items()
    }


if __name__ == "__main__":
    print(json.dumps(side_effects(Path(sys.argv[1])), indent=2))
