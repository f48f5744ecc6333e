"""What `ihtox tune` found: its trials, their Pareto frontier, and the picks' test results."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ihtox_eval.estimates.intervals import ROUNDING, Estimate
from ihtox_eval.remedies.variant import Variant

FORMAT_VERSION = 1
BASELINE = "baseline"
COPY_TASKS = ("copy_fidelity_plain", "copy_fidelity_repeating")


class Advice(NamedTuple):
    """The verdict on one model, in words."""

    paragraphs: list[str]
    setting: str | None = None
    """Code or JSON to paste, which the last paragraph introduces."""


@dataclass(frozen=True)
class Budget:
    perplexity: float = 0.01  # the relative rise on WikiText
    copying: float = 0.02  # the fall of each half of copy_fidelity


@dataclass(frozen=True)
class Outcome:
    """A variant's figures by name, without those it cannot have, like a penalty's perplexity."""

    figures: dict[str, Estimate]
    failure_kinds: dict[str, int] = field(default_factory=dict)
    gated: dict[str, float] = field(default_factory=dict)  # the share of tokens descaled, by task

    @property
    def loss(self) -> float:
        """What the search minimizes."""
        if "failures" in self.figures:
            return self.figures["failures"].value
        return 1 - self.figures["usable" if "usable" in self.figures else "control"].value

    @property
    def copy_loss(self) -> float:
        """The larger of the losses on the two copying tasks."""
        return max(-self._change(task) for task in COPY_TASKS)

    @property
    def perplexity_rise(self) -> float:
        return self._change("perplexity")

    def excess(self, budget: Budget) -> float:
        """How far the costs lie beyond the budget, as point estimates; 0 within it."""
        over = (self.copy_loss - budget.copying, self.perplexity_rise - budget.perplexity)
        return sum(amount for amount in over if amount > ROUNDING)

    def _change(self, name: str) -> float:
        change = self.figures.get(f"{name}_change")
        return change.value if change else 0.0


@dataclass(frozen=True)
class Trial:
    name: str
    method: str  # one of the search's, or "baseline" or "reference"
    variant: Variant
    outcome: Outcome

    def rank(self, budget: Budget) -> tuple[bool, float, float]:
        """Within the budget, the least loss wins. Beyond it, a point of excess counts as loss."""
        outcome, excess = self.outcome, self.outcome.excess(budget)
        return excess > 0, outcome.loss + excess, outcome.copy_loss + outcome.perplexity_rise

    def dominates(self, other: "Trial") -> bool:
        ours, theirs = (
            (o.loss, max(o.copy_loss, 0), max(o.perplexity_rise, 0))
            for o in (self.outcome, other.outcome)
        )
        return ours != theirs and all(a <= b for a, b in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Findings:
    model: str
    dtype: str
    objective: str
    budget: Budget
    trials: list[Trial]  # on the tuning splits, the baseline first
    pick: str  # the name of the best of them
    tests: list[Trial]  # the baseline, each method's best and the references, on the test splits
    verdict: Sequence[Advice] = ()  # on the pick, in words, by the test splits

    @property
    def frontier(self) -> list[Trial]:
        """The trials that no other beats on the objective and both costs at once."""
        kept = [t for t in self.trials if not any(other.dominates(t) for other in self.trials)]
        return sorted(kept, key=lambda trial: trial.outcome.loss)

    @property
    def tested_pick(self) -> Trial:
        return next(trial for trial in self.tests if trial.name == self.pick)

    @property
    def confirmed(self) -> bool:
        """Whether the pick beats the baseline within the budget on the test splits, too."""
        outcome = self.tested_pick.outcome
        return outcome.loss < self.tests[0].outcome.loss and not outcome.excess(self.budget)

    def to_dict(self) -> dict[str, Any]:
        def describe(trial: Trial) -> dict[str, Any]:
            fields = asdict(trial) | {"variant": trial.variant.model_dump()}
            for figure in fields["outcome"]["figures"].values():
                figure["documents"] = figure.pop("n")
            return fields | {"within_budget": not trial.outcome.excess(self.budget)}

        document = {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in ("model", "dtype", "objective", "pick")},
            "confirmed": self.confirmed,
            "budget": asdict(self.budget),
            "frontier": [trial.name for trial in self.frontier],
            "trials": list(map(describe, self.trials)),
            "tests": list(map(describe, self.tests)),
            "verdict": [advice._asdict() for advice in self.verdict],
        }
        # JSON has no infinity.
        return dict(json.loads(json.dumps(document), parse_constant=lambda _: None))
