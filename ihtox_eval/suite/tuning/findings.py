"""What a search found: its trials, their frontier, and the picks on the test splits."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ihtox_eval.remedies.variant import Variant
from ihtox_eval.render.advice import Advice
from ihtox_eval.suite.tuning.outcomes import Budget, Outcome

FORMAT_VERSION = 1
BASELINE = "baseline"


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
            within = {"within_budget": not trial.outcome.excess(self.budget)}
            return asdict(trial) | {"variant": trial.variant.model_dump()} | within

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
