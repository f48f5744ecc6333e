"""Head detection against TransformerLens's patching sweep, and its memory on a larger model."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import Measurement, Race, measure, timed
from benchmarks.workloads import Bench
from ihtox_eval.heads.detection import detect
from ihtox_eval.heads.headfile import DetectionOptions, HeadFile
from ihtox_eval.heads.trials import make_trials
from ihtox_eval.local.anatomy import Anatomy
from ihtox_eval.model_wrappers.descaled import DescaledLM

_ROOT = Path(__file__).parents[1]
_GPT2 = "openai-community/gpt2"


def _lens_sweep(request: str) -> Measurement:
    command = [_ROOT / ".venv-lens/bin/python", "-m", "benchmarks.lens_sweep"]
    output = subprocess.check_output(command, input=request, text=True, cwd=_ROOT)
    return Measurement(*json.loads(output.splitlines()[-1]))


# The sweep takes minutes and is the same for both methods: one run serves both rows.
_sweeps: dict[str, list[Measurement]] = {}


def _race(bench: Bench, method: Any, target: float, agreement: Any) -> Race:
    lm = DescaledLM(_GPT2, dtype=bench.dtype, schedule="none", device="cpu")
    settings = DetectionOptions(method=method, trials=bench.trials)
    trials = make_trials(lm.tokenizer, lm.config.vocab_size, settings).copies
    request = json.dumps([_GPT2, bench.dtype, torch.get_num_threads(), trials])
    earlier = iter(list(_sweeps.setdefault(request, [])))

    def peer() -> Measurement:
        if (run := next(earlier, None)) is None:
            _sweeps[request].append(run := _lens_sweep(request))
        return run

    ours = timed(functools.partial(detect, Anatomy(lm.model), lm.tokenizer, settings))
    return Race(ours, {"TransformerLens": peer}, target, agreement)


def shortlist(bench: Bench) -> Race:
    def agreement(found: HeadFile, scores: list[list[float]]) -> tuple[bool, str]:
        ours = {head.name for head in found.top()}
        ranked = sorted(found.heads, key=lambda head: -scores[head.layer][head.head])
        shared = len(ours & {head.name for head in ranked[: len(ours)]})
        return shared == len(ours), f"{shared} of {len(ours)} heads the same"

    return _race(bench, "shortlist", 20, agreement)


def exact(bench: Bench) -> Race:
    def agreement(found: HeadFile, scores: list[list[float]]) -> tuple[bool, str]:
        gap = max(abs(head.importance - scores[head.layer][head.head]) for head in found.heads)
        return gap <= 0.001, f"scores within {gap:.1g}"

    return _race(bench, "exact", 3, agreement)


def memory(bench: Bench) -> dict[str, Any]:
    """Heads are patched one after another, so a short shortlist has the same peak."""
    lm = DescaledLM("HuggingFaceTB/SmolLM2-1.7B-Instruct", dtype=bench.dtype, schedule="none")
    run = measure(
        lambda: detect(Anatomy(lm.model), lm.tokenizer, DetectionOptions(top_percent=0.1))
    )
    allowed = 2 * lm.model.get_memory_footprint() / 2**20 + 2048
    return {
        "our_peak_mb": round(run.peak_mb, 0),
        "allowed_mb": round(allowed),
        "met": run.peak_mb <= allowed,
    }
