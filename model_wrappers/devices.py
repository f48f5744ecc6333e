"""Choosing a device that exists."""

import os

import torch

from ihtox_eval.errors import InputError

_LM_EVAL_DEFAULTS = (None, "cuda", "cuda:0")  # passed on machines without a GPU too


def resolve_device(requested: str | None) -> str:
    """The requested device. lm-eval's default means the CPU where there is no GPU."""
    if requested in _LM_EVAL_DEFAULTS:
        return (requested or "cuda") if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(0, device=requested)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"This machine has no device {requested}. Try --device cpu.") from error
    return str(requested)


def join_cpu_processes(device: str) -> None:
    """accelerate groups CPU processes only when told to; otherwise each runs every document."""
    if device == "cpu" and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        os.environ["ACCELERATE_USE_CPU"] = "true"
