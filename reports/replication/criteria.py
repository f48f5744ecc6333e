"""Reading criteria.toml, and applying its rules."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from ihtox_eval.estimates.intervals import Estimate

Finding = Literal["supports", "contradicts", "open"]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Check(_Strict):
    what: str
    of: str
    minus: str | None = None
    paired: bool = False
    statistic: Literal["mean", "median", "perplexity"] = "mean"
    above: float | None = None
    below: float | None = None
    margin: float | None = None
    paper: str = ""

    @property
    def tables(self) -> list[str]:
        return [name.partition(":")[0] for name in (self.of, self.minus) if name]

    def finding(self, estimate: Estimate | None, fewest: int) -> Finding | None:
        """None for context."""
        threshold = self.below if self.above is None else self.above
        if threshold is None:
            return None
        if estimate is None or estimate.interval is None or estimate.n < fewest:
            return "open"
        side = -1 if self.above is None else 1
        least, most = sorted(side * end for end in estimate.interval)
        if least > side * threshold:
            return "supports"
        margin = threshold if self.margin is None else self.margin
        return "contradicts" if most < side * margin else "open"


class Claim(_Strict):
    part: str
    title: str
    source: str
    paper: str
    checks: list[Check]


class Criteria(_Strict):
    format_version: Literal[1]
    fewest: int
    claims: list[Claim]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(tomllib.loads(path.read_text("utf-8")))


def verdict(findings: Iterable[Finding | None]) -> str:
    found = set(findings) - {None}
    if "supports" in found:
        return "holds" if len(found) == 1 else "partly"
    # All our models are smaller than that of the paper's traces and tables.
    return "not seen at this size" if "contradicts" in found else "not testable at this size"
