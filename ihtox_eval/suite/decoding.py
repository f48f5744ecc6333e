"""How the loop tasks decode: as the user ships the model."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from ihtox_eval.errors import InputError


class Decoding(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    temperature: float = Field(default=0.0, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0)
    min_p: float | None = Field(default=None, ge=0, le=1)
    samples: int = Field(default=1, ge=1, le=1024)
    max_tokens: int | None = Field(default=None, ge=1)
    stop_stuck: bool = False

    @model_validator(mode="after")
    def _samples_if_asked_to(self) -> Self:
        idle = self.given.keys() - {"temperature", "max_tokens", "stop_stuck"}
        if idle and not self.temperature:
            flag = min(idle).replace("_", "-")
            raise ValueError(f"--{flag} has no effect on greedy decoding. Add --temperature")
        return self

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError.from_validation("Bad option", error) from None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @property
    def settings(self) -> dict[str, Any]:
        """As a task's `generation_kwargs`."""
        names = {"max_tokens": "max_gen_toks"}
        settings = {names.get(k, k): v for k, v in self.given.items() if k != "samples"}
        return settings | ({"do_sample": True} if self.temperature else {})
