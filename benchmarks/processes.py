"""The time that a whole command takes, in a process of its own."""

import subprocess
import sys
from typing import Any

from benchmarks.measure import Race, timed
from benchmarks.workloads import Bench

_IMPORTS = (
    "import lm_eval.evaluator, lm_eval.models.huggingface, lm_eval.tasks, transformers;"
    "transformers.AutoTokenizer, transformers.LlamaForCausalLM"
)


def _run(*command: Any, **options: Any) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def start(bench: Bench) -> Race:
    """The README's command on one item of the smallest task, with the heads already cached."""
    command = [sys.executable, "-m", "lm_eval", "--model", "ihtox-descaled", "--limit", "1"]
    command += ["--tasks", "repetition_2", "--apply_chat_template"]
    command += ["--model_args", f"pretrained={bench.model},dtype={bench.dtype}"]
    _run(*command)
    imports = {"imports alone": timed(lambda: _run(sys.executable, "-c", _IMPORTS))}
    return Race(timed(lambda: _run(*command)), imports, 0.5, None)
