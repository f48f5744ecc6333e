"""What produces replies, one file each. `engine_for` picks the one for an lm-eval model."""

from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.plugins import one_class_each

ENGINES: dict[str, type[Engine]] = one_class_each(
    Engine,
    # The first that drives a model is taken.
    "packed",
    "generate",
    "server",
    "other",
)


def engine_for(lm: Any) -> Engine:
    """The engine for a loaded lm-eval model."""
    return next(engine(lm) for engine in ENGINES.values() if engine.drives(lm))
