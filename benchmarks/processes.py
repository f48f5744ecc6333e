"""Rows that need processes of their own: starting up, and the comparison with release 0.1."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import Race, timed
from benchmarks.workloads import Bench

_RELEASE = "1772cbd"
_IMPORTS = (
    "import lm_eval.evaluator, lm_eval.models.huggingface, lm_eval.tasks, transformers;"
    "transformers.AutoTokenizer, transformers.LlamaForCausalLM"
)
_WORK = """
import json, sys, time
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model

model, dtype = sys.argv[1:]
lm = get_model("ihtox-descaled")(model, dtype=dtype, schedule="none", batch_size=16)
words = "king ship war town storm doctor letter farm".split()
repeats = [(f"Repeat this word:{f' {w}' * 16}", {"max_gen_toks": 512}) for w in words]
choices = [(f"Question {n}: which of these is the oldest? " * 4, " a " + w) for n in range(32)
           for w in words[:4]]
from ihtox_eval.descaling.variant import Variant
work = {
    "repetition": lambda: lm.generate_until([Instance("", {}, a, 0) for a in repeats]),
    "scoring": lambda: lm.loglikelihood([Instance("", {}, a, 0) for a in choices]),
    "head detection": lambda: lm.set_variant(Variant()),
}
seconds = {}
for name, run in work.items():
    begun = time.perf_counter()
    run()
    seconds[name] = time.perf_counter() - begun
print(json.dumps(seconds))
"""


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


def released(bench: Bench) -> dict[str, Any]:
    """Our speed over that of 0.1, as the median of three turns."""
    with tempfile.TemporaryDirectory() as folder:
        source = f"git+{Path(__file__).resolve().parents[1].as_uri()}@{_RELEASE}"
        _run(sys.executable, "-m", "pip", "install", "--no-deps", "-t", f"{folder}/old", source)

        def seconds(path: str) -> dict[str, float]:
            own = {"PYTHONPATH": path, "IHTOX_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
            command = sys.executable, "-c", _WORK, bench.model, bench.dtype
            return json.loads(_run(*command, cwd=folder, env=os.environ | own))

        turns = [(seconds(f"{folder}/old"), seconds("")) for _ in range(3)]
    return {
        name: round(statistics.median(old[name] / new[name] for old, new in turns), 2)
        for name in turns[0][0]
    }
