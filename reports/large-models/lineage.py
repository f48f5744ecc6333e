"""The table of README.md: python reports/large-models/lineage.py lineage-bench/results"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ihtox_eval import scan
from ihtox_eval.estimates.intervals import holm
from ihtox_eval.estimates.shares import PairedShares

MODELS = (
    *("cogito-v2.1-671b", "deepseek-r1-0528", "deepseek-v3.1-terminus", "deepseek-v3.2"),
    *("deepseek-v3.2-exp", "deepseek-v3.2-speciale", "glm-4.5", "glm-4.5-air", "glm-4.6"),
    *("gpt-oss-120b", "intellect-3", "olmo-3-32b-think"),
)
SIZES = (8, 64, 128, 192)


def responses(results: Path, model: str) -> list[Path]:
    """A file is named by the hash of its prompt."""
    return [path for size in SIZES for path in results.glob(f"{model}_{size}/*_response.json")]


def measure(paths: list[Path]) -> dict[str, Any]:
    found = asdict(scan(paths, worst=len(paths)))
    tokens = sum(json.loads(path.read_bytes())["usage"]["completion_tokens"] for path in paths)
    stuck = {Path(case["file"]).name for case in found["stuck_cases"]}
    return found | {"tokens": tokens, "stuck_prompts": stuck}


def told_apart(found: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    """Pairs of models of which the first is stuck more often, allowing for all pairs."""
    pairs, p_values = [], []
    ranked = sorted(found, key=lambda model: -found[model]["stuck"])
    for at, worse in enumerate(ranked):
        for better in ranked[at + 1 :]:
            first, second = found[worse]["stuck_prompts"], found[better]["stuck_prompts"]
            shares = PairedShares(len(first - second), len(second - first), found[worse]["total"])
            pairs.append((worse, better))
            p_values.append(shares.p_value())
    return [pair for pair, p in zip(pairs, holm(p_values), strict=True) if p < 0.05]


def main(results: Path) -> None:
    files = {model: responses(results, model) for model in MODELS}
    if len({frozenset(path.name for path in paths) for paths in files.values()}) > 1:
        sys.exit("The models have not all answered the same prompts.")
    found = {model: measure(paths) for model, paths in files.items()}
    apart = told_apart(found)
    print(
        "| Model | Stuck | 95% interval | Tokens wasted | Tokens a reply | Models clearly better |"
    )
    print("| --- " * 6 + "|")
    for model, own in sorted(found.items(), key=lambda pair: -pair[1]["stuck"]):
        low, high = own["stuck_rate_interval"]
        beaten = sum(worse == model for worse, _ in apart)
        print(
            f"| `{model}` | {own['stuck']} of {own['total']} | {low:.1%} to {high:.1%} | "
            f"{own['stuck_waste']:.0%} | {own['tokens'] / own['total']:,.0f} | {beaten or ''} |"
        )
    wasted = sum(own["stuck_waste"] * own["tokens"] for own in found.values())
    print(f"\nWasted in all: {wasted / sum(own['tokens'] for own in found.values()):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
