"""Scaling induction heads down: at every token (arXiv:2505.13514), or only inside a loop."""

import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field

from ihtox_eval.remedies.base import Ability, Remedy, Search, Settings, axis

logger = logging.getLogger(__name__)

_DEFAULT_SCALES = {"step": 0.5, "loop": -3.0}
_SCHEDULES: list[Settings] = [
    {"schedule": "constant", "scale": 0.5},
    {"schedule": "log", "c": 2.0},
    {"schedule": "log", "c": 10.0},
    {"schedule": "linear"},
    {"schedule": "constant", "scale": 0.0},
]
_INVERTED: list[Settings] = [{"schedule": "constant", "scale": -s} for s in (1.0, 2.0, 3.0, 5.0)]
_SHARES = axis("top_percent", 1, 2, 4, 10, 20)
_TRIGGERS = axis("trigger", 64, 32, 24, 16, 12, 8, 4)
# lm-eval turns the argument `schedule=none` into None.
_SPELL_NONE = BeforeValidator(lambda schedule: "none" if schedule is None else schedule)
_NAME = re.compile(r"L(\d+)H(\d+)", re.IGNORECASE)


class Head(NamedTuple):
    """Written as L5H1. Layers and heads count from 0."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def all_heads(counts: Sequence[int]) -> list[Head]:
    """The heads of a model that has `counts` of them in its layers."""
    return [Head(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def parse_heads(text: str) -> list[Head] | None:
    """The distinct heads of a list such as L5H5+L6H9, or None if `text` is no such list."""
    matches = [_NAME.fullmatch(name.strip()) for name in text.split("+")]
    heads = [Head(int(match[1]), int(match[2])) for match in matches if match]
    return list(dict.fromkeys(heads)) if len(heads) == len(matches) else None


class Fields(BaseModel, frozen=True):
    schedule: Annotated[Literal["log", "linear", "constant", "none"], _SPELL_NONE] = "log"
    c: float = Field(default=2.0, gt=0)
    scale: float = _DEFAULT_SCALES["step"]
    heads: str = Field(default="auto", min_length=1)
    top_percent: float = Field(default=2.0, gt=0, le=100)
    clock: Literal["step", "loop"] = "step"
    trigger: int = Field(default=16, ge=1)


class Descaling(Remedy, Fields, frozen=True):
    """Which heads are scaled, by how much and when. The defaults are the paper's."""

    title = "Descaling"
    summary = "Weakens the attention heads that copy earlier text, after arXiv:2505.13514."
    needs = frozenset({Ability.HEAD_HOOKS})
    built_in = {
        "log": {"schedule": "log"},
        "linear": {"schedule": "linear"},
        "constant": {"schedule": "constant"},
        "random": {"heads": "random"},
        "loop": {"clock": "loop"},
        "loop_random": {"clock": "loop", "heads": "random"},
    }
    searches = (
        Search({"clock": "loop"}, [_TRIGGERS, _SHARES, _SCHEDULES + _INVERTED]),
        Search({"clock": "step"}, [_SHARES, _SCHEDULES]),
    )
    changes_likelihoods = True

    @property
    def is_on(self) -> bool:
        return self.schedule != "none"

    @property
    def waits_for_loops(self) -> bool:
        """Whether the factor depends on the tokens, and not only on their number."""
        return self.is_on and self.clock == "loop"

    def factor(self, t: int) -> float:
        """The factor at time t, counted from 1."""
        match self.schedule:
            case "log":
                return 1 / math.log1p(t - 1 + self.c)  # a tiny c must not round to ln(1) = 0
            case "linear":
                return 1 / t
            case "constant":
                return self.scale
            case "none":
                return 1.0

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Settings:
        values: Settings = {}
        if given.get("clock") == "loop":
            schedule = "log" if "c" in given else "constant"
            values = {"schedule": schedule, "scale": _DEFAULT_SCALES["loop"]}
        return values | ({"schedule": "constant"} if "scale" in given else {})

    def check(self, given: Collection[str]) -> None:
        if self.clock != "loop" and self.scale < 0:
            raise ValueError(f"scale={self.scale:g} inverts the heads, which needs clock=loop")
        if self.clock != "loop" and "trigger" in given:
            raise ValueError("trigger would have no effect. Add clock=loop")

    def warn(self) -> None:
        changed = {"c": self.c != 2, "scale": self.scale != _DEFAULT_SCALES[self.clock]}
        for name, schedule in (("c", "log"), ("scale", "constant")):
            if changed[name] and self.schedule != schedule:
                logger.warning("%s has no effect: it belongs to schedule=%s.", name, schedule)
        if (first := self.factor(1)) > 1:
            logger.warning("The factor starts at %.3g: above 1 it amplifies the heads.", first)

    def record(self) -> Settings:
        """Also while it is off: `schedule=none` is what marks a baseline."""
        return {name: value for name, value in self if name != "trigger" or self.clock == "loop"}

    def trial_name(self, method: str) -> str:
        strength = {"log": f"{self.c:g}", "constant": f"{self.scale:g}".replace("-", "_minus")}
        parts = [self.clock, self.schedule + strength.get(self.schedule, "")]
        parts += [f"top{self.top_percent:g}", *[f"trigger{self.trigger}"] * self.waits_for_loops]
        return "-".join(parts)
