"""The one value that describes an intervention, and the clock that turns it into factors."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ihtox_eval.errors import InputError

logger = logging.getLogger(__name__)


class Variant(BaseModel):
    """Which heads are descaled, and by how much. The defaults are the paper's method."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    schedule: Literal["log", "linear", "constant", "none"] = "log"
    c: float = Field(default=2.0, gt=0)
    scale: float = Field(default=0.5, ge=0)
    heads: str = Field(default="auto", min_length=1)
    top_percent: float = Field(default=2.0, gt=0, le=100)
    clock: Literal["step"] = "step"

    @field_validator("schedule", mode="before")
    @classmethod
    def _spell_none(cls, schedule: object) -> object:
        # lm-eval turns the argument `schedule=none` into None.
        return "none" if schedule is None else schedule

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Build a variant from a user's settings, or raise an InputError that names the bad one."""
        implied = {"schedule": "constant"} if "scale" in settings else {}
        try:
            variant = cls.model_validate(implied | dict(settings))
        except ValidationError as error:
            raise InputError.from_validation("Bad descaling setting", error) from None
        for name, schedule in (("c", "log"), ("scale", "constant")):
            changed = getattr(variant, name) != cls.model_fields[name].default
            if changed and variant.schedule not in (schedule, "none"):
                logger.warning("%s has no effect: it belongs to schedule=%s.", name, schedule)
        if (first := variant.factor(1)) > 1:
            logger.warning("The factor starts at %.3g: above 1 it amplifies the heads.", first)
        return variant

    def factor(self, t: int) -> float:
        """The factor at time t, where t = 1 predicts the first new token."""
        match self.schedule:
            case "log":
                return 1 / math.log1p(t - 1 + self.c)  # a tiny c must not round to ln(1) = 0
            case "linear":
                return 1 / t
            case "constant":
                return self.scale
            case "none":
                return 1.0

    def factors(self, prompt_length: int, start: int, stop: int) -> list[float]:
        """The factors at the positions start..stop of a text whose prompt has that length.

        Scoring, `generate` and the fast path all get their factors here. The clock starts at the
        prompt's last position.
        """
        times = range(start - prompt_length + 2, stop - prompt_length + 2)
        return [self.factor(t) if t >= 1 else 1.0 for t in times]
