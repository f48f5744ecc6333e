"""The verdict on a candidate run: did anything get worse than the baseline?"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ihtox_eval.estimates.intervals import ALPHA, ROUNDING, holm
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.results.policy import Limits, Policy, Rule, check_units, read_policy, select_rules
from ihtox_eval.results.runs import Run, load_run
from ihtox_eval.results.stats.comparability import cautions, obstacle, scoring_obstacle
from ihtox_eval.results.stats.loss_tests import loss_p_value, rules_out
from ihtox_eval.results.stats.measures import Change, Measure, compare

Verdict = Literal["pass", "inconclusive", "regression", "incomparable"]
BY_SEVERITY: tuple[Verdict, ...] = ("pass", "inconclusive", "regression", "incomparable")

_MOST_GROWTH = 100_000


@dataclass(frozen=True)
class Check:
    """The verdict on one metric of one task or group."""

    task: str
    metric: str
    verdict: Verdict
    reason: str
    change: Change | None = None
    tolerance: float | None = None
    adjusted_p: float | None = None
    documents_needed: int | None = None
    p_value: float | None = None
    """Before Holm's correction. For a loss beyond the tolerance, that of `loss_p_value`."""

    @property
    def is_unproven_loss(self) -> bool:
        """The measured loss is beyond the tolerance, but the sample is too small to be sure."""
        if self.verdict != "inconclusive" or self.change is None:
            return False
        return self.change.loss > (self.tolerance or 0) + ROUNDING


@dataclass(frozen=True)
class GateResult:
    baseline: Run
    candidate: Run
    checks: Sequence[Check]
    warnings: Sequence[str]
    strict: bool

    @property
    def verdict(self) -> Verdict:
        return max((check.verdict for check in self.checks), key=BY_SEVERITY.index)

    @property
    def exit_status(self) -> int:
        fails = self.strict or any(check.is_unproven_loss for check in self.checks)
        statuses = {"regression": 1, "incomparable": 2, "inconclusive": 3 if fails else 0}
        return statuses.get(self.verdict, 0)


def gate(
    baseline: str | Path,
    candidate: str | Path,
    config: str | Path | None = None,
    *,
    strict: bool = False,
) -> GateResult:
    """Compare the runs at two paths. Raises InputError for a file that cannot be read."""
    policy = read_policy(Path(config)) if config else Policy()
    before, after = load_run(Path(baseline)), load_run(Path(candidate))
    rules = select_rules(policy, before)
    exempt = [rule for rule in rules if _cannot_change(rule, after)]
    exempt = exempt if len(exempt) < len(rules) else []  # or nothing would be gated
    outcomes = [(rule, _compare(rule, after)) for rule in rules if rule not in exempt]
    check_units(policy, [(rule, c) for rule, c in outcomes if isinstance(c, Change)])
    checks = check_changes(outcomes, policy)
    warnings = _warnings(before, after, checks)
    if names := ", ".join(dict.fromkeys(rule.entry.name for rule in exempt)):
        warnings.append(f"{names}: not gated, since the candidate changes no log-likelihood")
    return GateResult(before, after, checks, warnings, strict)


def _cannot_change(rule: Rule, candidate: Run) -> bool:
    """Whether the task scores given text, and the candidate is the same model under a remedy that
    acts on generated text alone. The suite does not run such a pair."""
    old, new = (source.content.config.ihtox for source in (rule.entry.source, candidate.source))
    if rule.entry.name in candidate.entries or not (old and new):
        return False
    if any(task.config.output_type in (None, "generate_until") for task in rule.entry.tasks):
        return False
    try:
        before, after = (Variant.model_validate(run.variant) for run in (old, new))
    except ValidationError:  # a remedy of a later release
        return False
    is_same_model = old.fingerprint == new.fingerprint and before.descaling == after.descaling
    return is_same_model and not after.has_likelihoods


def check_changes(outcomes: Sequence[tuple[Rule, Change | str]], policy: Policy) -> list[Check]:
    """Verdicts on one family of changes. A string in place of a change says why there is none."""
    changes = [(c, policy.tolerance_for(rule, c)) for rule, c in outcomes if isinstance(c, Change)]
    figures = iter(_p_values(changes))
    return [
        Check(rule.entry.name, rule.metric.label, "incomparable", change)
        if isinstance(change, str)
        else _check(rule, change, policy, *next(figures), family=len(changes))
        for rule, change in outcomes
    ]


def _p_values(changes: Sequence[tuple[Change, float]]) -> list[tuple[float, float]]:
    """For each change and its tolerance, the p-value before and after Holm's correction."""
    family = [change for change, _ in changes]
    suspect = [change.loss > tolerance + ROUNDING for change, tolerance in changes]
    raw = [
        loss_p_value(change, tolerance, family) if is_suspect else change.p_value
        for (change, tolerance), is_suspect in zip(changes, suspect, strict=True)
    ]
    # Only a loss may lower the bar for another loss. If a clear gain in one metric did, then
    # taking that gain away could lift another metric's regression.
    of_losses = holm([p if is_suspect else 1.0 for p, is_suspect in zip(raw, suspect, strict=True)])
    of_all = holm(raw)
    return [(p, of_losses[i] if suspect[i] else of_all[i]) for i, p in enumerate(raw)]


def _compare(rule: Rule, candidate: Run) -> Change | str:
    entry = candidate.entries.get(rule.entry.name)
    if entry is None:
        return f"missing from {candidate.path}"
    files = f"{rule.entry.source.path} against {entry.source.path}"
    if problem := obstacle(rule.entry, entry):
        return f"{problem}: {files}"
    if (metric := entry.metrics.get(rule.metric.key)) is None:
        return f"the metric is missing from {entry.source.path}"
    if metric.higher_is_better != rule.metric.higher_is_better:
        return f"the runs disagree on higher_is_better: {files}"
    measures = Measure.of(rule.entry, rule.metric), Measure.of(entry, metric)
    for measure in measures:
        if not measure.is_number:
            value = "NaN" if math.isnan(measure.value) else measure.value
            return f"the metric is {value}, not a usable number, in {measure.entry.source.path}"
    if problem := scoring_obstacle(*measures):
        return f"{problem}: {files}"
    return compare(*measures)


def _check(
    rule: Rule, change: Change, policy: Policy, p_value: float, adjusted_p: float, *, family: int
) -> Check:
    tolerance = policy.tolerance_for(rule, change)
    verdict: Verdict
    needed = None
    if breach := _breach(change.candidate.value, rule.limits):
        verdict, reason = "regression", breach
    elif adjusted_p < ALPHA and change.loss > tolerance + ROUNDING:
        verdict, reason = "regression", "worse by more than the tolerance, and not by chance"
        if min(change.losses()) <= 0:
            reason += "; only the largest losses make the interval so wide"
    elif rules_out(change, tolerance):
        verdict, reason = "pass", "a loss beyond the tolerance is ruled out"
    else:
        needed = _documents_needed(change, tolerance, family)
        verdict, reason = "inconclusive", _doubt(change, tolerance, needed)
    name, label = rule.entry.name, rule.metric.label
    return Check(name, label, verdict, reason, change, tolerance, adjusted_p, needed, p_value)


def _breach(value: float, limits: Limits) -> str | None:
    if limits.floor is not None and value < limits.floor - ROUNDING:
        return f"below the floor of {limits.floor:g}"
    if limits.ceiling is not None and value > limits.ceiling + ROUNDING:
        return f"above the ceiling of {limits.ceiling:g}"
    return None


def _documents_needed(change: Change, tolerance: float, family: int) -> int | None:
    """The size at which documents that behave like these would settle the verdict either way."""
    evidence, size = change.evidence, change.baseline.size
    if evidence is None or not size:
        return None

    def settles(documents: int) -> bool:
        growth = documents / size
        if change.loss > tolerance + ROUNDING:
            return evidence.scaled(growth).p_value() * family < ALPHA
        return rules_out(change, tolerance, growth)

    sizes = range(size + 1, size * _MOST_GROWTH + 1)
    return sizes[bisect.bisect_left(sizes, True, key=settles)] if settles(sizes[-1]) else None


def _doubt(change: Change, tolerance: float, needed: int | None) -> str:
    if change.evidence is None and change.method != "unpaired":
        return "one prompt gives no interval; evaluate more"
    if change.evidence is None:
        return "no interval, since the runs cannot be paired and report no standard error"
    doubt = "too few prompts to rule a regression out"
    if change.loss > tolerance + ROUNDING:
        doubt = "worse by more than the tolerance, on too few prompts to prove it"
    if max(change.losses()) <= tolerance:
        doubt += ", since a rare one may fare far worse than any of these"
    if needed:
        return f"{doubt}; about {needed:,} would do, against {change.baseline.size:,} now"
    if change.baseline.size:
        return "the change lies at the tolerance, where no number of prompts would settle it"
    return doubt


def _warnings(baseline: Run, candidate: Run, checks: Sequence[Check]) -> list[str]:
    tasks: dict[str, list[str]] = {}
    for check in checks:
        for caution in _cautions(check.change) if check.change else []:
            tasks.setdefault(caution, []).append(check.task)
    for entry in candidate.headlines:
        if entry.name not in baseline.entries:
            tasks.setdefault("not gated, since the baseline lacks it", []).append(entry.name)
    for entry in baseline.headlines:
        if entry.primary is None:
            tasks.setdefault("not gated, since no metric has a direction", []).append(entry.name)
    warnings = [f"{', '.join(dict.fromkeys(names))}: {text}" for text, names in tasks.items()]
    if baseline.source.path.resolve() == candidate.source.path.resolve():
        warnings.append("The baseline and the candidate are the same file")
    return warnings


def _cautions(change: Change) -> list[str]:
    entries = change.baseline.entry, change.candidate.entry
    found = cautions(*entries)
    if change.method == "unpaired":
        logged = all(task.samples_path for entry in entries for task in entry.tasks)
        cause = (
            "the metric cannot be recomputed from the samples"
            if logged
            else "no logged samples (lm-eval's --log_samples)"
        )
        found.append(f"{cause}, so the comparison falls back to unpaired standard errors")
    return found
