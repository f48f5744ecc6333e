"""The gate's TOML file: which metrics are gated, and how strictly."""

import tomllib
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.results.display import printable
from ihtox_eval.results.entries import Entry, Metric
from ihtox_eval.results.runs import Run, left_out
from ihtox_eval.text.reading import read_text


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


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


@dataclass(frozen=True)
class Rule:
    """A metric of the baseline that the candidate is held to."""

    entry: Entry
    metric: Metric
    limits: Limits


def read_policy(path: Path) -> Policy:
    try:
        return Policy.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except ValidationError as error:
        subject = f"Bad setting in {path} (limits go under [tasks.TASK.METRIC])"
        raise InputError.from_validation(subject, error) from None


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
                f"[tasks] table names them: {printable(', '.join(headlines))}."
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
            f"The nearest names there: {printable(', '.join(nearest))}."
        )
    return baseline.entries[name]


def _metric(entry: Entry, key: str) -> Metric:
    metric = entry.metric(key)
    if metric is None or metric.higher_is_better is None:
        gateable = [m.label for m in entry.metrics.values() if m.higher_is_better is not None]
        cause = "is descriptive and never gated" if metric else f"is not in {entry.source.path}"
        raise InputError(
            f"The gate's settings name the metric {key!r} of {entry.name}, which {cause}. "
            f"Choose from: {printable('; '.join(gateable)) or 'the metrics of its tasks'}."
        )
    return metric
