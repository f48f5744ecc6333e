"""The trace file: what was read at each step, and how. Figures that follow from it are derived."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, computed_field

from ihtox_eval.estimates.intervals import Estimate
from ihtox_eval.estimates.means import mean, median
from ihtox_eval.heads.headfile import ModelIdentity
from ihtox_eval.io.files import Output, write_output
from ihtox_eval.io.stored import read_stored

FASTEST = 5.0  # at this rate under 1% is left after a step, and faster ones look the same
_FEWEST_STEPS = 4
_SLOWEST = 1e-5


class Decay(NamedTuple):
    rate: float  # per step; below 0 the entropy grows
    r2: float  # the share of the variance that the curve explains


def fit_decay(entropy: Sequence[float]) -> Decay | None:
    """The least-squares fit of A·exp(−rate·t). None for too few steps, or a constant entropy.

    It gives the decay rate of Table 1 in arXiv:2505.13514, which the paper does not define. A fit
    to the logarithms would be dominated by the many steps whose entropy is close to zero.
    """
    values = np.array(entropy, dtype=np.float64)
    if len(values) < _FEWEST_STEPS or values.min() == values.max():
        return None
    # The error can have several minima, so the search starts on a grid over all rates.
    sizes = np.geomspace(_SLOWEST, FASTEST, 128)
    rates = np.concatenate([-sizes[::-1], sizes])
    for _ in range(6):
        best = int(_errors(values, rates).argmin())
        rate = rates[best : best + 1]
        rates = np.linspace(rates[max(best - 1, 0)], rates[min(best + 1, len(rates) - 1)], 17)
    return Decay(float(rate[0]), float(1 - _errors(values, rate)[0] / values.var()))


def _errors(values: NDArray[np.float64], rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean squared error at each rate, with the best A for it."""
    exponents = -rates[:, None] * np.arange(len(values))
    curves = np.exp(exponents - exponents.max(1, keepdims=True))  # growth would overflow
    heights = curves @ values / (curves**2).sum(1)
    return np.asarray(((heights[:, None] * curves - values) ** 2).mean(1))


class _Frozen(BaseModel):
    # Extra fields are let through, since a file holds the derived ones too.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class TraceOptions(_Frozen):
    model_config = ConfigDict(extra="forbid")

    steps: int = Field(default=512, ge=1)
    gamma: float = Field(default=0.65, gt=0, le=1)
    causal_steps: int = Field(default=0, ge=0)
    patched_steps: int = Field(default=0, ge=0)
    heads: str = Field(default="auto", min_length=1)
    top_percent: float = Field(default=2.0, gt=0, le=100)
    same_text: bool = False
    limit: int = Field(default=8, ge=1)
    seed: int = Field(default=0, ge=0)
    chat: bool = True


class Ratios(_Frozen):
    """Eq. 2 of arXiv:2505.13514 by one estimator, for three sets of equally many heads."""

    steps: list[int]  # counted from 1
    tau: list[float]
    control: list[float] | None  # the heads of `heads=random`, if enough others are left
    ceiling: list[float]  # each step's strongest heads: no set of this size has a higher ratio
    toxic_steps: list[int]  # where tau >= gamma

    @computed_field  # type: ignore[prop-decorator]
    @property
    def onset(self) -> int | None:
        return min(self.toxic_steps, default=None)


class DocumentTrace(_Frozen):
    prompt: str
    response: str
    tokens: list[str]
    stopped: bool  # by an end token, which is the last step's
    entropy: list[float]
    stop_probability: list[float]
    direct: Ratios
    causal: Ratios | None
    patched: Ratios | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def entropy_gradient(self) -> list[float]:
        """H(t) − H(t + 1), with the paper's sign: positive where entropy falls."""
        return [now - after for now, after in itertools.pairwise(self.entropy)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def decay(self) -> dict[str, float] | None:
        fit = fit_decay(self.entropy)
        return fit._asdict() if fit else None


class RatioSummary(_Frozen):
    tau: Estimate
    control: Estimate | None
    ceiling: Estimate
    toxic: int  # documents with a toxic step
    onset: Estimate | None  # the median among those

    @classmethod
    def of(cls, documents: list[Ratios]) -> Self:
        def over(series: list[list[float]]) -> Estimate:
            return mean([fmean(values) for values in series], (0, 1))

        controls = [ratios.control for ratios in documents if ratios.control]
        onsets = [ratios.onset for ratios in documents if ratios.onset]
        return cls(
            tau=over([ratios.tau for ratios in documents]),
            control=over(controls) if controls else None,
            ceiling=over([ratios.ceiling for ratios in documents]),
            toxic=len(onsets),
            onset=median(onsets) if onsets else None,
        )


class Summary(_Frozen):
    """Each document counts once, however many steps it has."""

    documents: int
    stopped: int
    direct: RatioSummary
    causal: RatioSummary | None
    patched: RatioSummary | None = None
    initial_entropy: Estimate
    decay_rate: Estimate | None  # the median


class Series(_Frozen):
    """One task or prompt under one variant."""

    source: str
    variant: str
    documents: list[DocumentTrace] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> Summary:
        documents = self.documents
        causal = [document.causal for document in documents if document.causal]
        patched = [document.patched for document in documents if document.patched]
        rates = [decay["rate"] for document in documents if (decay := document.decay)]
        return Summary(
            documents=len(documents),
            stopped=sum(document.stopped for document in documents),
            direct=RatioSummary.of([document.direct for document in documents]),
            causal=RatioSummary.of(causal) if causal else None,
            patched=RatioSummary.of(patched) if patched else None,
            initial_entropy=mean([document.entropy[0] for document in documents]).within(0),
            decay_rate=median(rates) if rates else None,
        )


class TraceFile(_Frozen):
    format_version: Literal[1] = 1
    model: ModelIdentity
    settings: TraceOptions
    induction_heads: list[str]
    control_heads: list[str]
    variants: dict[str, dict[str, Any]]  # the settings of each, and the heads that it descaled
    series: list[Series]

    def write(self, path: Path) -> None:
        write_output(path, json.dumps(self.model_dump(mode="json")) + "\n", Output.TRACE)

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(path, cls, "trace file", "ihtox trace")
