"""The gate's TOML file: which metrics are gated, and how strictly."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import read_text
from ihtox_eval.results.runs import Run, left_out
from ihtox_eval.results.runs.entries import Entry, Metric
from ihtox_eval.results.stats.measures import Change, Measure

_UNITS = (
    "limits are plain numbers in the metric's own unit, not per cent. For a share or a "
    "perplexity's tolerance, 2% is written 0.02"
)
_PER_CENT = re.compile(r"\d\s*(%|％|per ?cent|pct|pp|points?\b)", re.IGNORECASE)
_OWN_UNITS = {"bleu", "chrf", "chrf++", "ter", "median", "bits_per_byte"}
"""Aggregations whose value can lie between 0 and 1 without being a share."""


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @field_validator(
        "tolerance", "perplexity_tolerance", "floor", "ceiling", mode="before", check_fields=False
    )
    @classmethod
    def _refuse_per_cent(cls, value: object) -> object:
        if isinstance(value, str) and _PER_CENT.search(value):
            raise ValueError(_UNITS)
        return value


class Limits(_Table):
    tolerance: float | None = Field(default=None, ge=0)
    floor: float | None = None
    ceiling: float | None = None


class Policy(_Table):
    version: Literal[1] = 1
    tolerance: float = Field(default=0.02, ge=0)
    perplexity_tolerance: float = Field(default=0.02, ge=0)
    skip: list[str] = []
    tasks: dict[str, dict[str, Limits]] = {}

    def tolerance_for(self, rule: "Rule", change: Change) -> float:
        """The rule's own tolerance, or else the general one for its kind of metric."""
        if rule.limits.tolerance is not None:
            return rule.limits.tolerance
        return self.perplexity_tolerance if change.relative else self.tolerance


@dataclass(frozen=True)
class Rule:
    """A metric of the baseline that the candidate is held to."""

    entry: Entry
    metric: Metric
    limits: Limits


def read_policy(path: Path) -> Policy:
    """Raises InputError for a file that is no valid policy."""
    text = read_text(path)
    try:
        return Policy.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        per_cent = _PER_CENT.search(re.sub("#.*", "", text))
        remedy = f"Correct that line: {_UNITS}" if per_cent else "Correct that line"
        raise InputError(f"{path} is not valid TOML: {error}. {remedy}.") from None
    except ValidationError as error:
        subject = f"Bad setting in {path} (limits go under [tasks.TASK.METRIC])"
        raise InputError.from_validation(subject, error) from None


def check_units(policy: Policy, changes: Sequence[tuple[Rule, Change]]) -> None:
    """Refuse a limit that makes sense only as per cent: it would never, or always, be crossed."""
    if policy.perplexity_tolerance >= 1:
        raise _not_per_cent("perplexity_tolerance", policy.perplexity_tolerance, "it is a ratio")
    has_own_unit = False
    for rule, change in changes:
        name, limits = f"{rule.metric.label} of {rule.entry.name}", rule.limits
        tolerance = policy.tolerance_for(rule, change)
        if change.relative:
            if tolerance >= 1:
                raise _not_per_cent("tolerance", tolerance, f"for {name} it is a ratio")
        elif _is_share(change.baseline) and _is_share(change.candidate):
            unit = f"{name} is a share, which cannot exceed 1"
            if tolerance >= 1:
                raise _not_per_cent("tolerance", tolerance, unit)
            if (floor := limits.floor or 0) > 1:  # a floor of 1 asks for a perfect score
                raise _not_per_cent("floor", floor, unit)
            ceiling = limits.ceiling or 0
            if ceiling > 1 or (ceiling == 1 and not rule.metric.higher_is_better):
                raise _not_per_cent("ceiling", ceiling, unit)
        else:
            has_own_unit = True
    if policy.tolerance >= 1 and changes and not has_own_unit:
        raise _not_per_cent("tolerance", policy.tolerance, "it is a difference between shares")


def _is_share(measure: Measure) -> bool:
    if measure.series or measure.bounds:
        return measure.bounds is not None and measure.bounds[1] == 1
    return 0 <= measure.value <= 1 and not _OWN_UNITS & {
        measure.metric.aggregation,
        measure.metric.name,
    }


def _not_per_cent(setting: str, value: float, unit: str) -> InputError:
    return InputError(
        f"The gate's settings have {setting} = {value:g}, but {unit}, and limits are not in per "
        f"cent. For {value:g}%, write {value / 100:g}. A metric in another unit, such as BLEU "
        "points, can have its own limits under [tasks.TASK.METRIC]."
    )


def select_rules(policy: Policy, baseline: Run) -> list[Rule]:
    """The metrics that the policy names, and the primary one of every other task or group."""
    headlines = {}
    for entry in baseline.headlines:
        headlines[entry.name] = entry
        if keys := [_metric(entry, key).key for key in policy.tasks.get(entry.name, {})]:
            headlines |= {member.name: member for member in left_out(entry, keys)}
    for name in policy.skip:
        if name not in headlines or name in policy.tasks:
            raise InputError(
                f"The gate's settings skip {name!r}. Only these can be skipped, and only if no "
                f"[tasks] table names them: {', '.join(headlines)}."
            )
    skipped = {entry.name for name in policy.skip for entry in headlines[name].walk()}
    rules = []
    for name in {**headlines, **policy.tasks}:
        entry = _entry(baseline, name)
        if named := policy.tasks.get(name):
            rules += [Rule(entry, _metric(entry, key), limits) for key, limits in named.items()]
        elif name not in skipped and entry.primary:
            rules.append(Rule(entry, entry.primary, Limits()))
    if not rules:
        raise InputError(
            f"Nothing to gate in {baseline.path}: every task is skipped, or has no metric with "
            "higher_is_better. Gate a run that has one."
        )
    return rules


def _entry(baseline: Run, name: str) -> Entry:
    if name not in baseline.entries:
        nearest = get_close_matches(name, baseline.entries, n=3, cutoff=0)
        raise InputError(
            f"The gate's settings name the task {name!r}, which is not in {baseline.path}. "
            f"The nearest names there: {', '.join(nearest)}."
        )
    return baseline.entries[name]


def _metric(entry: Entry, key: str) -> Metric:
    metric = entry.metric(key)
    if metric is None or metric.higher_is_better is None:
        gateable = [m.label for m in entry.metrics.values() if m.higher_is_better is not None]
        cause = "is descriptive and never gated" if metric else f"is not in {entry.source.path}"
        raise InputError(
            f"The gate's settings name the metric {key!r} of {entry.name}, which {cause}. "
            f"Choose from: {'; '.join(gateable) or 'the metrics of its tasks'}."
        )
    return metric
