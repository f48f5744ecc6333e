"""The untouched model's perplexity of a variant's outputs, remembered from run to run."""

import contextlib
import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.io.files import write_atomic
from ihtox_eval.suite.tuning.outcomes import Output

_Scores = TypeAdapter(dict[str, tuple[float, int]])


def output_perplexity(judge: Any, weights: str, outputs: Sequence[Output], memo: Path) -> Estimate:
    """Per token, over all `outputs`. Variants share many outputs, so each is scored once."""
    known: dict[str, tuple[float, int]] = {}
    with contextlib.suppress(OSError, ValidationError):  # a lost memo only costs time
        known = _Scores.validate_json(memo.read_bytes())
    keys = [hashlib.sha256(json.dumps([weights, *o]).encode()).hexdigest()[:32] for o in outputs]
    if missing := {k: output for k, output in zip(keys, outputs, strict=True) if k not in known}:
        from ihtox_eval.harness.judge import judge_texts  # not in the slim install

        known |= zip(missing, judge_texts(judge, list(missing.values())), strict=True)
        write_atomic(memo, _Scores.dump_json(known))
    log_likelihood, tokens = map(sum, zip(*(known[key] for key in keys), strict=True))
    return Estimate(math.exp(-log_likelihood / tokens), None, len(outputs))
