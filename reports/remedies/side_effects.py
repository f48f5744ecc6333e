"""What remedies do to answers that needed none: python side_effects.py DIR, after `ihtox tune`."""

import json
import re
import sys
from pathlib import Path

from ihtox_eval.results.display import markdown_table
from ihtox_eval.results.runs import load_run
from ihtox_eval.text.loops import analyze
from ihtox_eval.tuning.outcomes import loop_outputs


def holds_json(text: str) -> bool:
    """Whether a whole JSON value starts at the text's first bracket."""
    try:
        json.JSONDecoder().raw_decode(re.sub(r"^[^[{]*", "", text))
    except ValueError:
        return False
    return True


def main(folder: Path) -> None:
    names = [test["name"] for test in json.loads((folder / "tune.json").read_text())["tests"]]
    baseline, *others = (loop_outputs(load_run(folder / "test" / name)) for name in names)
    sound = [key for key, output in baseline.items() if analyze(output.text).kind == "none"]
    valid = [key for key in sound if "JSON" in baseline[key].prompt]
    valid = [key for key in valid if holds_json(baseline[key].text)]
    rows = [
        [
            f"`{name}`",
            f"{sum(outputs[key] != baseline[key] for key in sound)} of {len(sound)}",
            f"{sum(not holds_json(outputs[key].text) for key in valid)} of {len(valid)}",
        ]
        for name, outputs in zip(names[1:], others, strict=True)
    ]
    header = ["Variant", "Loop-free answers changed", "Valid JSON answers broken"]
    print("\n".join(markdown_table(header, rows)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
