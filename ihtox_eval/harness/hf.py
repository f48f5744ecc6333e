"""The parts of lm-eval's `hf` model that the local engines and `ihtox-descaled` rely on."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from lm_eval.models.huggingface import HFLM
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from ihtox_eval.engines.local.generate import GenerateEngine
from ihtox_eval.patching import replaced

_UNPROBED = ("cpu",)  # lm-eval probes until memory runs out, which a CPU process does not survive


def hf_engine(lm: Any) -> GenerateEngine:
    return GenerateEngine(lm, functools.partial(batch_size_of, lm))


def batch_size_of(lm: Any, longest: Any = None) -> int:
    """Call this without hooks in place: the probe for `auto` runs the model."""
    if lm.batch_size != "auto":
        return int(lm.batch_size)
    if lm.device.type in _UNPROBED:
        return int(min(16, lm.max_batch_size))
    with as_only_process(lm):
        return int(HFLM._detect_batch_size(lm, longest and [longest]))


def as_only_process(lm: Any) -> contextlib.AbstractContextManager[None]:
    """Around `hf` code that would wait for other processes, which may have nothing to run."""
    return replaced(lm, "_world_size", 1)


def scored_tokens(lm: Any, texts: Sequence[str]) -> list[tuple[list[int], list[int]]]:
    """A scoring request's contexts and scored tokens, which lm-eval makes without their task."""
    if len(texts) == 1:
        tokens = lm.tok_encode(texts[0])
        windows = get_rolling_token_windows(tokens, lm.prefix_token_id, lm.max_length, 1)
        return list(map(make_disjoint_window, windows))
    if texts[0]:
        return [lm._encode_pair(*texts)]
    return [([lm.prefix_token_id], lm.tok_encode(texts[1], add_special_tokens=False))]
