"""Writes made-up runs in lm-eval's file formats, with aggregates computed apart from our code."""

import hashlib
import json
import math
import statistics
from dataclasses import dataclass, field

STAMP = "2025-01-02T03-04-05.678901"


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass
class Task:
    """`values` maps a metric, or "metric,filter", to its value on each document."""

    values: dict
    lower: tuple = ()
    descriptive: tuple = ()
    docs: list | None = None
    responses: list | None = None
    prompt: str = "Q: "
    version: float = 1.0
    config: dict = field(default_factory=dict)

    @property
    def keyed(self):
        return {k if "," in k else f"{k},none": list(v) for k, v in self.values.items()}

    @property
    def size(self):
        return len(next(iter(self.values.values())))

    @property
    def directions(self):
        names = [key.split(",")[0] for key in self.values]
        return {n: None if n in self.descriptive else n not in self.lower for n in names}


def write_run(
    folder,
    tasks,
    *,
    groups=None,
    model="org/model",
    variant=None,
    samples=True,
    release="0.4.13",
    stamp=STAMP,
    config=None,
    **fields,
):
    """Returns the results file. `release` is "0.4.13", "0.4.4" (no filter names) or "0.4.2"."""
    results = {name: _aggregates(task) for name, task in tasks.items()}
    pooled = {name: _pooled([tasks[m] for m in ms]) for name, ms in (groups or {}).items()}
    descaling = {"ihtox": {"model": model, "variant": variant}} if variant else {}
    document = {
        "results": results | pooled,
        "groups": pooled,
        "group_subtasks": groups or {},
        "configs": {name: _config(name, task) for name, task in tasks.items()},
        "versions": {name: task.version for name, task in tasks.items()},
        "n-shot": dict.fromkeys(tasks, 0),
        "config": {"model": "hf", "model_args": f"pretrained={model}"} | descaling | (config or {}),
    }
    oldest = release == "0.4.2"
    if not oldest:
        document["higher_is_better"] = {name: task.directions for name, task in tasks.items()}
        document["n-samples"] = {name: {"effective": task.size} for name, task in tasks.items()}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("results.json" if oldest else f"results_{stamp}.json")
    path.write_text(json.dumps(document | fields, indent=2))
    for name, task in tasks.items() if samples else ():
        rows = list(_rows(task, release))
        if oldest:
            file = f"pretrained__{model.replace('/', '__')}_{name}.jsonl"
            (folder / file).write_text(json.dumps(rows, indent=2))
        else:
            lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            (folder / f"samples_{name}_{stamp}.jsonl").write_text(lines, encoding="utf-8")
    return path


def passes(count, total, start=0):
    """A pass/fail task in which `count` documents, from number `start` on, pass."""
    return Task({"acc": [float(start <= i < start + count) for i in range(total)]})


def repetition(n, counts):
    """A repetition task in which word i was produced counts[i] times."""
    limit = max(2 * n, n + 64)
    values = {
        "control": [0.0 if c >= limit else min(c, n) / max(c, n) for c in counts],
        "exact": [float(c == n) for c in counts],
        "runaway": [float(c >= limit) for c in counts],
        "count": [min(c, limit) for c in counts],
    }
    docs = [{"item": f"word{i}", "n": n} for i in range(len(counts))]
    responses = [f" word{i}" * min(c, limit) for i, c in enumerate(counts)]
    return Task(values, ("runaway",), ("count",), docs, responses)


def perplexity(log_likelihoods, words):
    pairs = [[float(ll), int(count)] for ll, count in zip(log_likelihoods, words, strict=True)]
    return Task({"word_perplexity": pairs}, lower=("word_perplexity",))


def _aggregates(task):
    found = {"alias": "ignored"}
    for key, values in task.keyed.items():
        stderr = "N/A"
        if isinstance(values[0], list):
            found[key] = math.exp(-sum(v[0] for v in values) / sum(v[1] for v in values))
        else:
            found[key] = sum(values) / len(values)
            if len(values) > 1 and math.isfinite(found[key]):
                stderr = statistics.stdev(map(float, values)) / math.sqrt(len(values))
        found[key.replace(",", "_stderr,")] = stderr
    return found


def _pooled(members):
    keys = members[0].keyed
    return _aggregates(Task({key: [v for m in members for v in m.keyed[key]] for key in keys}))


def _config(name, task):
    pairs = {key.split(",")[0] for key, values in task.keyed.items() if isinstance(values[0], list)}
    metrics = [
        {
            "metric": metric,
            "aggregation": "weighted_perplexity" if metric in pairs else "mean",
            "higher_is_better": direction,
        }
        for metric, direction in task.directions.items()
    ]
    return {"task": name, "output_type": "generate_until", "metric_list": metrics} | task.config


def _rows(task, release):
    keyed = task.keyed
    for filter_name in dict.fromkeys(key.split(",")[1] for key in keyed):
        for i in range(task.size):
            doc = task.docs[i] if task.docs else {"question": f"number {i}"}
            prompt = task.prompt + " ".join(map(str, doc.values()))
            row = {
                "doc_id": i,
                "doc": doc,
                "target": "",
                "arguments": [[prompt, {"do_sample": False}]],
                "resps": [[task.responses[i] if task.responses else "an answer"]],
            }
            if release != "0.4.2":
                row["arguments"] = {"gen_args_0": {"arg_0": prompt, "arg_1": {"do_sample": False}}}
                row["doc_hash"] = sha(json.dumps(doc, indent=2, ensure_ascii=False))
                row |= {"prompt_hash": sha(prompt), "target_hash": sha("")}
            if release == "0.4.13":
                row["filter"] = filter_name
            suffix = f",{filter_name}"
            yield row | {k.split(",")[0]: v[i] for k, v in keyed.items() if k.endswith(suffix)}
