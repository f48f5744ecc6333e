"""Choosing a device that exists."""

import logging

import torch

logger = logging.getLogger(__name__)

_LM_EVAL_DEFAULTS = (None, "cuda", "cuda:0")  # passed on machines without a GPU too


def resolve_device(requested: str | None) -> str:
    """The requested device, or the best one there is in place of lm-eval's default."""
    if requested not in _LM_EVAL_DEFAULTS:
        return str(requested)
    return (requested or "cuda") if torch.cuda.is_available() else "cpu"
