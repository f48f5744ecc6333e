"""The head file: every head's scores, how they were measured, and on which model."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    model_serializer,
    model_validator,
)

from ihtox_eval.estimates.shares import count_of
from ihtox_eval.io.files import write_atomic
from ihtox_eval.io.stored import read_stored
from ihtox_eval.remedies.descaling import Head, all_heads

FORMAT_VERSION = 1


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _omit_absent(self, dump: Any) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None}


class DetectionOptions(_Frozen):
    method: Literal["shortlist", "exact"] = "shortlist"
    top_percent: float = Field(default=2.0, gt=0, le=100)
    trials: int = Field(default=32, ge=2)
    length: int = Field(default=32, ge=5)
    seed: int = Field(default=0, ge=0)


class ModelIdentity(_Frozen):
    name: str
    architecture: str
    layers: int = Field(ge=1)
    heads_per_layer: int = Field(ge=1)  # the most that a layer has
    head_counts: list[int] | None = None  # by layer, where layers differ; 0 without attention
    hidden_size: int
    dtype: str
    fingerprint: str

    @property
    def shape(self) -> str:
        heads = "/".join(map(str, self.head_counts or [self.heads_per_layer]))
        return (
            f"{self.architecture} with {self.layers} layers of {heads} heads "
            f"and hidden size {self.hidden_size}"
        )


class Tokenization(_Frozen):
    """What a chat fine-tune changes in a tokenizer."""

    start_token: str | None = None  # opens each trial
    vocabulary: str  # a hash of the tokens that trials are drawn from
    chat_template: str  # a hash. Trials use none, but it tells fine-tunes apart


class HeadScores(_Frozen):
    layer: int
    head: int
    importance: float  # Eq. 1, as a ratio of sums over the trials
    importance_stderr: float = Field(ge=0)
    estimated: bool  # by gradient attribution, not by patching
    prefix_matching: float
    copy_boost: float  # in logits

    @property
    def name(self) -> Head:
        return Head(self.layer, self.head)


class HeadFile(_Frozen):
    format_version: Literal[1] = 1
    model: ModelIdentity
    tokenizer: Tokenization | None = None
    settings: DetectionOptions
    logit_gap: float  # the mean of Eq. 1's denominator
    logit_gap_stderr: float
    heads: list[HeadScores]

    @model_validator(mode="after")
    def _has_each_head_once(self) -> Self:
        layers, width = self.model.layers, self.model.heads_per_layer
        names = sorted(scores.name for scores in self.heads)
        counts = self.model.head_counts or [width] * min(layers, len(names) + 1)
        if len(names) != sum(counts) or len(counts) != layers or names != all_heads(counts):
            raise ValueError(f"'heads' must list each of the {layers} x {width} heads once")
        return self

    def top(self, top_percent: float | None = None) -> list[HeadScores]:
        """The most important heads, by signed importance. By default, the share of the settings."""
        count = count_of(len(self.heads), top_percent or self.settings.top_percent)
        return sorted(self.heads, key=lambda scores: (-scores.importance, scores.name))[:count]

    def write(self, path: Path) -> None:
        write_atomic(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(path, cls, "head file", "ihtox heads")
