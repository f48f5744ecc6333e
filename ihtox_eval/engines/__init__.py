"""What produces replies, one file each. `engine_for` picks the one for an lm-eval model."""

from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.plugins import one_class_each

ENGINES = ("server", "generate", "other")
"""Those for other people's lm-eval models. The first that drives a model is taken."""


def engine_for(lm: Any) -> Engine:
    """The engine for a loaded lm-eval model. Our own models bring theirs."""
    if isinstance(own := getattr(lm, "engine", None), Engine):
        return own
    # One at a time, so that a run on a server does not wait for torch.
    engines = (engine for name in ENGINES for engine in one_class_each(Engine, name).values())
    found: Engine = next(engine(lm) for engine in engines if engine.drives(lm))
    return found
