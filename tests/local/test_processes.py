"""Two CPU processes under accelerate give the results of one."""

import json
import os
import runpy
import subprocess
import sys

import pytest
from harness import launch

# The lm_eval command without its index of stock tasks, which takes longer than the evaluation.
LM_EVAL = """
import os
import sys
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager

ours_only = partialmethod(TaskManager.__init__, include_defaults=False)
with patch.object(TaskManager, "__init__", ours_only):
    cli_evaluate()
    if "WORLD_SIZE" in os.environ:
        # Again, with all of rank 0's requests cached and none of rank 1's, and a GPU's batch probe.
        folder = Path(sys.argv[-1])
        if os.environ["RANK"] == "1":
            sys.argv[sys.argv.index("--use_cache") + 1] += "-empty"
        sys.argv[-1] = str(folder.with_name("resumed"))
        sys.argv[sys.argv.index("--batch_size") + 1] = "auto"
        with patch("ihtox_eval.harness.hf._UNPROBED", ()):
            cli_evaluate()
"""
LOOP = "clock=loop,trigger=2"
SCORING_TASK = """
task: {kind}
output_type: {kind}
dataset_path: json
dataset_kwargs: {{data_files: {{test: {data}}}}}
test_split: test
doc_to_text: "Say:"
doc_to_target: {target}
metric_list: [{{metric: {metric}}}]
"""


def answers(folder):
    rows = (
        (path.name.rpartition("_")[0], json.loads(line))
        for path in folder.rglob("samples_*.jsonl")
        for line in path.read_text(encoding="utf-8").split("\n")[:-1]
    )
    return {(task, row["doc_id"]): row["filtered_resps"][0] for task, row in rows}


def descaled_tokens(folder):
    (path,) = folder.rglob("results_*.json")
    counts = json.loads(path.read_text())["config"]["ihtox"]["gated"]
    return {task: count["tokens"] for task, count in counts.items()}


@pytest.mark.thorough
def test_two_processes_give_the_results_of_one(checkpoint, tmp_path, monkeypatch):
    # Three documents of very different length: the ranks' shares are uneven.
    data = tmp_path / "texts.jsonl"
    data.write_text("".join(json.dumps({"text": " word" * n}) + "\n" for n in (3, 400, 9)))
    for kind, target, metric in [
        ("loglikelihood", '"{{text[:99]}}"', "acc"),
        ("loglikelihood_rolling", "text", "bits_per_byte"),
    ]:
        task = SCORING_TASK.format(kind=kind, data=data, target=target, metric=metric)
        (tmp_path / f"{kind}.yaml").write_text(task)
    arguments = [
        *("--model", "ihtox-descaled", "--device", "cpu", "--batch_size", "2", "--log_samples"),
        *("--model_args", f"pretrained={checkpoint()},top_percent=25,max_length=700,{LOOP}"),
        *("--include_path", str(tmp_path), "--limit", "3", "--max_batch_size", "2"),
        *("--tasks", "repetition_16,loglikelihood,loglikelihood_rolling"),
    ]
    command = tmp_path / "command.py"
    command.write_text(LM_EVAL)
    monkeypatch.setattr(sys, "argv", ["lm_eval", *arguments, "--output_path", f"{tmp_path}/one"])
    runpy.run_path(str(command))

    process = subprocess.run(
        [
            *launch(),
            command,
            *arguments,
            "--use_cache",
            tmp_path / "db",
            "--output_path",
            tmp_path / "two",
        ],
        env=os.environ | {"IHTOX_CACHE_DIR": str(tmp_path / "cache"), "LMEVAL_LOG_LEVEL": "INFO"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    assert "repetition_16 on rank 1" in process.stderr
    assert process.stderr.count("This model does not copy") == 1  # said by each detection

    one, two = answers(tmp_path / "one"), answers(tmp_path / "two")
    assert len(one) == 9
    assert one.keys() == two.keys() == answers(tmp_path / "resumed").keys()
    # Rank 0 ran nothing the second time, so what is counted came from rank 1.
    whole, part = (descaled_tokens(tmp_path / name) for name in ("two", "resumed"))
    assert all(0 < part[task] < whole[task] for task in whole) and len(whole) == 3
    for key, value in one.items():
        if "repetition" in key[0]:
            assert two[key] == value
        else:
            first, second = (float(v[0] if isinstance(v, list) else v) for v in (value, two[key]))
            assert second == pytest.approx(first, rel=1e-5)
