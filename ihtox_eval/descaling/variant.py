"""The one value that describes an intervention."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from ihtox_eval.errors import InputError

logger = logging.getLogger(__name__)

DESCALING = ("schedule", "c", "scale", "heads", "top_percent", "clock")
_GATE = ("trigger",)
_PENALTIES = ("repetition_penalty", "no_repeat_ngram_size", "frequency_penalty", "dry_multiplier")
TEXT_REMEDIES = (*_PENALTIES, "cut")
"""Settings that act on generated text alone. A record names them only where they are in use."""
_DRY = ("dry_base", "dry_allowed_length")
_LOOP_DEFAULTS = {"schedule": "constant", "scale": -3.0}


class Variant(BaseModel):
    """Which heads are descaled and when, and any rival remedy. The defaults are the paper's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    schedule: Literal["log", "linear", "constant", "none"] = "log"
    c: float = Field(default=2.0, gt=0)
    scale: float = 0.5
    heads: str = Field(default="auto", min_length=1)
    top_percent: float = Field(default=2.0, gt=0, le=100)
    clock: Literal["step", "loop"] = "step"
    trigger: int = Field(default=16, ge=1)

    repetition_penalty: float = Field(default=1.0, gt=0)
    no_repeat_ngram_size: int = Field(default=0, ge=0)
    frequency_penalty: float = Field(default=0.0, ge=0)
    dry_multiplier: float = Field(default=0.0, ge=0)
    dry_base: float = Field(default=1.75, ge=1)
    dry_allowed_length: int = Field(default=2, ge=1)
    cut: bool = False

    @model_validator(mode="before")
    @classmethod
    def _imply(cls, given: Any) -> Any:
        """A setting brings the defaults without which it would be ignored, or mixed up."""
        if not isinstance(given, dict):
            return given
        implied: dict[str, Any] = {}
        if given.get("clock") == "loop":
            implied = _LOOP_DEFAULTS | ({"schedule": "log"} if "c" in given else {})
        elif given.keys() & {*TEXT_REMEDIES, *_DRY} and not given.keys() & {*DESCALING}:
            implied = {"schedule": "none"}
        return implied | given

    @field_validator("schedule", mode="before")
    @classmethod
    def _spell_none(cls, schedule: object) -> object:
        # lm-eval turns the argument `schedule=none` into None.
        return "none" if schedule is None else schedule

    @model_validator(mode="after")
    def _invert_only_in_loops(self) -> Self:
        if self.scale < 0 and self.clock != "loop":
            raise ValueError(f"scale={self.scale:g} inverts the heads, which needs clock=loop")
        return self

    @model_serializer(mode="wrap")
    def _omit_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Records name only the remedies in use, so a new remedy changes no earlier record."""
        in_use = {*DESCALING, *filter(self._is_changed, type(self).model_fields)}
        in_use.update(_GATE if self.clock == "loop" else (), _DRY if self.dry_multiplier else ())
        return {name: value for name, value in dump(self).items() if name in in_use}

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Build a variant from a user's settings, or raise an InputError that names the bad one."""
        implied = {"schedule": "constant"} if "scale" in settings else {}
        try:
            variant = cls.model_validate(implied | dict(settings))
        except ValidationError as error:
            raise InputError.from_validation("Bad descaling setting", error) from None
        for names, needed, has_it in (
            (_GATE, "clock=loop", variant.clock == "loop"),
            (_DRY, "dry_multiplier, such as 0.8", variant.dry_multiplier > 0),
        ):
            if not has_it and (idle := next((n for n in names if n in settings), None)):
                raise InputError(f"{idle} would have no effect. Add {needed}.")
        usual = cls(clock=variant.clock)
        for name, schedule in (("c", "log"), ("scale", "constant")):
            changed = getattr(variant, name) != getattr(usual, name)
            if changed and variant.schedule not in (schedule, "none"):
                logger.warning("%s has no effect: it belongs to schedule=%s.", name, schedule)
        if (first := variant.factor(1)) > 1:
            logger.warning("The factor starts at %.3g: above 1 it amplifies the heads.", first)
        return variant

    @property
    def is_gated(self) -> bool:
        return self.clock == "loop" and self.schedule != "none"

    @property
    def penalizes(self) -> bool:
        return any(map(self._is_changed, _PENALTIES))

    @property
    def has_likelihoods(self) -> bool:
        """Penalties and cuts act on generated text alone, so a score would not reflect them."""
        return not any(map(self._is_changed, TEXT_REMEDIES))

    @property
    def is_untouched(self) -> bool:
        return self.schedule == "none" and self.has_likelihoods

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

    def _is_changed(self, name: str) -> bool:
        return bool(getattr(self, name) != type(self).model_fields[name].default)
