"""Results and samples in the shape of lm-eval 0.4.13, so that any reader of its files reads ours.

The hashes are computed as lm-eval does: they pair a suite's documents with those of a plain run.
"""

import hashlib
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from ihtox_eval.engines.request import Request
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.text.replies import Reply

Fields = dict[str, Any]
Evaluation = Fields
"""What lm-eval's `evaluate` returns: the fields of a results file, and the rows under `samples`."""


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def sample_row(doc_id: int, request: Request, target: str, reply: Reply, metrics: Fields) -> Fields:
    return {
        "doc_id": doc_id,
        "doc": request.doc,
        "target": target,
        "arguments": [(request.context, request.settings)],
        "resps": [[reply.text]],
        "filtered_resps": [reply.text],
        "filter": "none",
        "metrics": list(metrics),
        "doc_hash": sha256(json.dumps(request.doc, indent=2, ensure_ascii=False)),
        "prompt_hash": hashlib.sha256(request.context.encode("utf-8")).hexdigest(),
        "target_hash": sha256(target),
        **metrics,
        **reply.details,
    }


def evaluation_of(
    rows: Mapping[str, list[Fields]],
    configs: Mapping[str, Fields],
    sizes: Mapping[str, int],
    group: Fields | None,
) -> Evaluation:
    """From each task's rows, its config and its number of documents, and any group's config."""
    found: defaultdict[str, Fields] = defaultdict(dict, results={}, group_subtasks={})
    for name, config in configs.items():
        listed = {entry["metric"]: entry for entry in config["metric_list"]}
        count = len(rows[name])
        figures = _task_figures(rows[name], listed)
        found["results"][name] = {"name": name, "alias": name, "sample_len": count} | figures
        stored = {k: v for k, v in config.items() if k != "class" and not k.startswith("ihtox_")}
        found["configs"][name] = without_secrets(stored)
        found["versions"][name], found["n-shot"][name] = config["metadata"]["version"], 0
        directions = {metric: entry["higher_is_better"] for metric, entry in listed.items()}
        failed = {"failed": None} if "failed,none" in figures else {}
        found["higher_is_better"][name] = directions | failed
        found["n-samples"][name] = {"original": sizes[name], "effective": count}
    if group:
        name, members = group["group"], list(configs)
        metrics = [entry["metric"] for entry in group["aggregate_metric_list"]]
        figures = _group_figures(metrics, [found["results"][member] for member in members])
        found["results"][name] = found["groups"][name] = {"name": name, "alias": name} | figures
        found["group_subtasks"][name] = members
        found["versions"][name], found["n-shot"][name] = str(group["metadata"]["version"]), 0
        directions = found["higher_is_better"]
        directions[name] = {k: v for member in members for k, v in directions[member].items()}
    return {**found, "samples": rows}


def _task_figures(rows: Sequence[Fields], listed: Mapping[str, Fields]) -> Fields:
    figures: Fields = {}
    for metric in dict.fromkeys(name for row in rows for name in row["metrics"]):
        values = [row[metric] for row in rows if metric in row["metrics"]]
        error: float | str = "N/A"
        if listed.get(metric, {}).get("aggregation") == "weighted_perplexity":
            log_likelihood, tokens = map(sum, zip(*values, strict=True))
            value = math.exp(-log_likelihood / tokens)
        else:
            value = statistics.fmean(values)
            if len(values) > 1:
                error = statistics.stdev(values) / math.sqrt(len(values))
        figures |= {f"{metric},none": value, f"{metric}_stderr,none": error}
    return figures


def _group_figures(metrics: Sequence[str], members: Sequence[Fields]) -> Fields:
    """Means weighted by the members' sizes, with the pooled standard error."""
    figures: Fields = {"sample_len": sum(member["sample_len"] for member in members)}
    for metric in metrics:
        key, error_key = f"{metric},none", f"{metric}_stderr,none"
        if not (scored := [member for member in members if key in member]):
            continue
        sizes, errors = [m["sample_len"] for m in scored], [m[error_key] for m in scored]
        figures[key], figures[error_key] = statistics.fmean([m[key] for m in scored], sizes), "N/A"
        if "N/A" not in errors:
            squares = sum((n - 1) * n * error**2 for n, error in zip(sizes, errors, strict=True))
            figures[error_key] = math.sqrt(squares / (sum(sizes) - len(sizes)) / sum(sizes))
        figures.setdefault("sample_count", {})[key] = sum(sizes)
    return figures


def write_evaluation(evaluation: Evaluation, folder: Path) -> None:
    """One results file, and one samples file for each task."""
    stamp = datetime.now().isoformat(timespec="microseconds").replace(":", "-")
    results = {key: value for key, value in evaluation.items() if key != "samples"}
    results["task_hashes"] = {}
    for name, rows in evaluation["samples"].items():
        hashes = (row["doc_hash"] + row["prompt_hash"] + row["target_hash"] for row in rows)
        results["task_hashes"][name] = sha256("".join(hashes))
        lines = (_dumped(_as_stored(row)) + "\n" for row in rows)
        _write(folder / f"samples_{name}_{stamp}.jsonl", "".join(lines))
    _write(folder / f"results_{stamp}.json", _dumped(results, indent=2))


def _as_stored(row: Fields) -> Fields:
    arguments = {
        f"gen_args_{i}": {f"arg_{j}": value for j, value in enumerate(values)}
        for i, values in enumerate(row["arguments"])
    }
    texts = {key: _as_texts(row[key]) for key in ("resps", "filtered_resps")}
    return row | texts | {"arguments": arguments, "target": str(row["target"])}


def _as_texts(value: object) -> object:
    return [_as_texts(item) for item in value] if isinstance(value, list | tuple) else str(value)


def _dumped(value: object, indent: int | None = None) -> str:
    def plain(other: Any) -> object:
        """Stock tasks give NumPy's numbers, and a model's record has torch's data type."""
        return other.item() if hasattr(other, "item") else str(other)

    return json.dumps(value, indent=indent, ensure_ascii=False, default=plain)


def _write(path: Path, text: str) -> None:
    # A server can send half a character. Escaped, it is still valid JSON.
    path.write_text(text, "utf-8", errors="backslashreplace")
