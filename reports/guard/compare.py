"""Make tables.md and picks.yaml from replies.csv, which has one row for each reply.

python reports/guard/compare.py        from the committed rows
python reports/guard/compare.py OUT    first replace the rows of the runs that runs.py left in OUT
"""

import hashlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import yaml
from runs import MODELS
from scipy import stats

from ihtox_eval.estimates.shares import PairedShares, paired_ratio_interval, wilson_interval
from ihtox_eval.prompts import prose
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.prompts.schemas import misfit
from ihtox_eval.text import code_blocks as blocks
from ihtox_eval.text.loops import analyze

HERE = Path(__file__).parent
RUN = ["model", "stage", "variant", "task"]
METRICS = ("usable", "stuck_rate", "degenerate_rate", "cut_off_rate", "tokens")

Table = Iterator[dict[str, Any]]


def json_in(text: str) -> list[Any]:
    try:
        return blocks.json_in(text)
    except ValueError:
        return []


def filled(value: Any, schema: dict[str, Any]) -> float:
    """The share that `value` has of a schema's required keys, and of its distinct items."""
    if isinstance(value, dict) and (keys := schema.get("required")):
        own = schema.get("properties", {})
        return fmean(key in value and filled(value[key], own.get(key, {})) for key in keys)
    if isinstance(value, list) and (least := schema.get("minItems")):
        items = {json.dumps(item): filled(item, schema.get("items", {})) for item in value}
        return min(sum(items.values()) / least, 1.0)
    return float(misfit(value, schema) is None)


def held(prompt: Prompt, text: str) -> float | None:
    """The share that a reply holds of what was asked. Not its length, which any loop supplies."""
    defined = set(blocks.defined_names(blocks.python_in(text)))
    spellings = ([group] if isinstance(group, str) else group for group in prompt.expected)
    parts: list[float] = [name in defined for name in prompt.defines or ()]
    parts += [any(prose.mentions(text, wanted) for wanted in group) for group in spellings]
    if prompt.final_answer:
        parts.append(any(prose.concludes(text, wanted) for wanted in prompt.final_answer))
    if prompt.min_items:
        parts.append(min(prose.count_items(text) / prompt.min_items, 1))
    if isinstance(schema := prompt.json_schema, dict):
        parts.append(max((filled(value, schema) for value in json_in(text)), default=0))
    return round(fmean(parts), 3) if parts else None


def read_samples(path: Path) -> list[dict[str, Any]]:
    rows = map(json.loads, path.read_text("utf-8").rstrip("\n").split("\n"))
    return sorted(rows, key=lambda row: row["doc_id"])


def records(out: Path) -> Table:
    for path in sorted(out.glob("*/*/[!.]*/*/samples_*.jsonl")):
        model, stage, variant, task, _ = path.relative_to(out).parts
        (untouched,) = (out / model / stage / "baseline" / task).glob(path.name[:-32] + "*.jsonl")
        for row, before in zip(read_samples(path), read_samples(untouched), strict=True):
            text = row["resps"][0][0]
            record: dict[str, Any] = dict(zip(RUN, (model, stage, variant, task), strict=True))
            record |= {"doc": row["doc_id"], "same": int(text == before["resps"][0][0])}
            record["repairs"] = "; ".join(row.get("repairs", ()))
            if stage == "asked":
                yield record | {"usable": int(row["usable"]), "tokens": int(row["tokens"])}
                continue
            prompt = Prompt.model_validate_json(row["doc"]["row"])
            record["prompt"] = "p" + hashlib.sha256(row["doc"]["row"].encode()).hexdigest()[:8]
            record |= {name: int(row[name]) for name in METRICS}
            record["repeats"] = int(analyze(text).kind != "none")
            record["parses"] = None if prompt.json_schema is None else int(bool(json_in(text)))
            yield record | {"held": held(prompt, text)}


def share(values: Any, interval: bool = True) -> str:
    if not len(values):
        return "none"
    low, high = wilson_interval(values.sum(), len(values))
    return f"{values.sum():.0f} of {len(values)}" + f" ({100 * low:.0f}–{high:.0%})" * interval


def change(before: Any, after: Any) -> str:
    flips = PairedShares((after > before).sum(), (after < before).sum(), len(before))
    low, high = (100 * bound for bound in flips.bounds())
    return f"{100 * flips.estimate:+.0f} ({low:+.0f} to {high:+.0f})"


def per_cent(moves: Any, whole: Any, prompts: Any) -> str:
    """One sum over another, with an interval that resamples prompts, each with all its replies."""
    sums = [values.groupby(prompts).sum().to_numpy(float) for values in (moves, whole)]

    def ratio(above: Any, below: Any, axis: int = -1) -> Any:
        return 100 * above.sum(axis) / below.sum(axis)

    options = {"paired": True, "method": "percentile", "rng": np.random.default_rng(0)}
    low, high = stats.bootstrap(sums, ratio, **options).confidence_interval
    return f"{ratio(*sums):+z.1f} ({low:+z.1f} to {high:+z.1f})"


def by_variant(rows: Any) -> dict[str, Any]:
    """Each variant's replies, in the same order of prompts."""
    ordered = rows.sort_values(["model", "stage", "doc"]).groupby("variant")
    return {name: own.reset_index(drop=True) for name, own in ordered}


def runs(replies: Any, *stages: str) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    for model, stage in itertools.product(MODELS, stages):
        chosen = replies[(replies.model == model) & (replies.stage == stage)]
        if len(chosen):
            yield {"Model": model}, by_variant(chosen)


def pooled(replies: Any) -> Table:
    """The replies to one prompt are not independent, so the counts here have no interval."""
    variants = by_variant(replies[replies.stage == "greedy"])
    before = variants["baseline"]
    stuck, each = before.stuck_rate == 1, before.usable * 0 + 1
    for name, own in variants.items():
        lead = per_cent(variants["guard"].usable - own.usable, each, own.prompt)
        yield {
            "Variant": f"`{name}`",
            "Usable": share(own.usable, False),
            "`guard` leads by, points": "" if name == "guard" else lead,
            "Stuck": int(own.stuck_rate.sum()),
            "Degenerate": int(own.degenerate_rate.sum()),
            "Cut off": int(own.cut_off_rate.sum()),
            "Healthy replies identical": share(own.same[healthy(before)], False),
            "Finished replies identical": share(own.same[finished(before)], False),
            "Usable replies identical": share(own.same[before.usable == 1], False),
            "Stuck JSON parses": share(own.parses[stuck].dropna(), False),
            "Tokens, %": token_change(before, own),
        }


def finished(replies: Any) -> Any:
    return (replies.stuck_rate == 0) & (replies.cut_off_rate == 0)


def healthy(replies: Any) -> Any:
    return finished(replies) & (replies.repeats == 0)


def token_change(before: Any, own: Any) -> str:
    return "" if own is before else per_cent(own.tokens - before.tokens, before.tokens, own.prompt)


def outcomes(replies: Any, *stages: str) -> Table:
    for place, variants in runs(replies, *stages):
        before = variants["baseline"]
        for name, own in variants.items():
            row: dict[str, Any] = place | {"Variant": f"`{name}`", "Usable": share(own.usable)}
            if "guard" in variants:
                lead = change(own.usable, variants["guard"].usable)
                row["`guard` leads by, points"] = "" if name == "guard" else lead
            row |= {"Stuck": int(own.stuck_rate.sum()), "Cut off": int(own.cut_off_rate.sum())}
            for kind in (healthy, finished):
                same = "" if own is before else share(own.same[kind(before)])
                row[f"{kind.__name__.title()} replies identical"] = same
            yield row | {"Tokens, %": token_change(before, own)}


def repaired(replies: Any) -> Table:
    for place, variants in runs(replies, "greedy"):
        stuck = variants["baseline"].stuck_rate == 1
        for name, own in variants.items() if stuck.any() else ():
            still, parts = own.stuck_rate == 1, own.held[stuck].dropna()
            counts = still.sum(), stuck.sum(), (stuck & still).sum()
            low, high = paired_ratio_interval(*counts, total=len(own))
            fewer = f"{1 - counts[0] / counts[1]:.0%} ({100 - 100 * high:.0f} to {1 - low:.0%})"
            yield place | {
                "Variant": f"`{name}`",
                "Fewer stuck, of all": "" if name == "baseline" else fewer,
                "Finished": share(finished(own)[stuck]),
                "Usable": share(own.usable[stuck]),
                "JSON parses": share(own.parses[stuck].dropna()),
                "Holds of what was asked": f"{parts.mean():.0%}, n = {len(parts)}"
                if len(parts)
                else "none",
            }


def asked(replies: Any) -> Table:
    for place, variants in runs(replies, "asked"):
        before = variants["baseline"]
        for name, own in variants.items():
            yield place | {
                "Variant": f"`{name}`",
                "Right": share(own.usable),
                "Change, points": "" if own is before else change(before.usable, own.usable),
                "Answers changed": int((own.same == 0).sum()),
                "Right answers spoiled": int((own.usable < before.usable).sum()),
            }


def picks(replies: Any) -> dict[str, Any]:
    """The penalty and the retry with the most usable replies in tuning, then the fewest tokens."""
    trials = yaml.safe_load((HERE / "trials.yaml").read_text("utf-8"))
    means = replies[replies.stage == "tune"].groupby("variant")[["usable", "tokens"]].mean()
    ranked = means.loc[list(trials)].sort_values(["usable", "tokens"], ascending=[False, True])
    best = (next(n for n in ranked.index if n.startswith(kind)) for kind in ("penalty", "retry"))
    return {name: trials[name] for name in best}


def markdown(rows: Table) -> str:
    return str(pd.DataFrame(rows).to_markdown(index=False, disable_numparse=True))


def page(replies: Any) -> str:
    tables = {
        "Both models together": pooled(replies),
        "By model": outcomes(replies, "greedy"),
        "The prompts on which the untouched model got stuck": repaired(replies),
        "Repetition that was asked for": asked(replies),
        "The refund, on the tuning prompts": outcomes(replies, "refund"),
        "Tuning": outcomes(replies, "tune"),
    }
    parts = [f"## {title}\n\n{markdown(rows)}\n" for title, rows in tables.items()]
    heading = (
        "# The guard and its rivals\n\nMade by `compare.py`. [The method](README.md#method).\n"
    )
    return "\n".join([heading, *parts])


def main(out: Path | None) -> None:
    stored = HERE / "replies.csv"
    replies = pd.read_csv(stored) if stored.exists() else pd.DataFrame(columns=RUN)
    if out:
        new = pd.DataFrame(records(out))
        again = replies.set_index(RUN).index.isin(new.set_index(RUN).index)
        pd.concat([replies[~again], new]).to_csv(stored, index=False, float_format="%g")
        replies = pd.read_csv(stored)
    (HERE / "picks.yaml").write_text(yaml.safe_dump(picks(replies)), "utf-8")
    if (replies.variant == "guard").any():
        (HERE / "tables.md").write_text(page(replies), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
