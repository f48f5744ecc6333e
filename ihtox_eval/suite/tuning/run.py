"""`ihtox tune` as a function. Its two stages are suites, which is how it resumes."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.harness.registration import MODEL_NAME, SERVED_NAME
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.messages import say
from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.settings_file import write_settings
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.render.advice import advise
from ihtox_eval.render.ranking import tabulate
from ihtox_eval.render.report import check_report_files, write_report
from ihtox_eval.render.tune import to_markdown
from ihtox_eval.results.runs import Run, load_run
from ihtox_eval.results.tuning import BASELINE, Budget, Findings, Trial
from ihtox_eval.suite.backend import Backend, choose_backend
from ihtox_eval.suite.decoding import Decoding
from ihtox_eval.suite.folder import open_folder
from ihtox_eval.suite.presets import Unit, choose_units, tuning_unit
from ihtox_eval.suite.run import Suite, SuiteResult, check_data, quiet_libraries
from ihtox_eval.suite.tuning.fluency import output_perplexity
from ihtox_eval.suite.tuning.outcomes import loop_outputs, measure_outcome
from ihtox_eval.suite.tuning.search import METHODS, next_trial, trial_name

_OBJECTIVES = {
    "usable": ("loops_checked",),
    "failures": ("loops_open", "loops_wikitext"),
    "control": ("repetition",),
}
_RARELY_FAILS = "loops_wikitext"  # so a subset of it is not worth its time in every trial
_COSTS = ("copy_fidelity", "wikitext")
_UNTOUCHED = Variant.baseline()


class _Stage:
    """A suite that runs one variant at a time, and measures it against the baseline."""

    def __init__(self, suite: Suite, path: Path, units: Sequence[Unit], objective: str) -> None:
        self._objective = objective
        self._suite = suite
        self._path = path
        self._tasks = [unit.name for unit in units]

    def trial(self, name: str, method: str, variant: Variant) -> Trial:
        self._suite.evaluate({name: variant})
        for step, cause in self._suite.result.failed.items():
            raise InputError(f"{step} failed: {cause} What is done is kept for the next run.")
        outcome = measure_outcome(self.run(BASELINE), self.run(name), self._objective)
        return Trial(name, method, variant, outcome)

    def run(self, name: str) -> Run:
        """Without any tasks that another objective, or a later suite, has added to the folder."""
        folders = [self._path / name / task for task in self._tasks]
        roots = [root for folder in folders if folder.is_dir() for root in load_run(folder).roots]
        return Run(self._path / name, tuple(roots))


def _search(
    stage: _Stage, method: str, count: int, budget: Budget, backend: Backend
) -> list[Trial]:
    trials: list[Trial] = []
    while len(trials) < count:
        tried = {t.variant: (round(t.outcome.excess(budget), 9), t.outcome.loss) for t in trials}
        variant = next_trial(method, tried, lambda v: not backend.engine.why_not_run(v))
        if variant is None:
            break
        say(f"{method}: trial {len(trials) + 1} of {count}")
        trials.append(stage.trial(trial_name(method, variant), method, variant))
    return trials


def _possible(methods: Sequence[str], backend: Backend) -> list[str]:
    """Those that the engine can apply. A server has no heads, so its default is its samplers."""
    if backend.name == SERVED_NAME and list(methods) == ["descaling"]:
        methods = [name for name in METHODS if REMEDIES[name].on_servers]
    reasons = {m: backend.engine.why_not_run(Variant(**METHODS[m][0].start)) for m in methods}
    for method, why in reasons.items():
        if why and all(reasons.values()):
            raise InputError(f"No method can be tuned here. Not {method}, since {why}.")
        if why:
            say(f"leaving out {method}, since {why}")
    return [method for method, why in reasons.items() if not why]


def _with_listed_heads(variant: Variant, backend: Backend) -> Variant:
    """Detection in another data type can select other heads than those that were measured."""
    heads = "+".join(backend.describe(variant)["resolved_heads"])
    return variant.model_copy(update={"heads": heads}) if heads else variant


def _references(best: Sequence[Trial]) -> dict[str, Variant]:
    """Is it these heads that matter? And what does a remedy with no insight at all achieve?"""
    controls = {
        f"{trial.name}-random": trial.variant.model_copy(update={"heads": "random"})
        for trial in best
        if trial.method == "descaling"
    }
    return controls | {"cut": Variant(cut=True)}


def _check(objective: str, methods: Sequence[str], trials: int, budget: Budget) -> None:
    if objective not in _OBJECTIVES:
        raise InputError(f"Unknown objective {objective!r}. Choose from {', '.join(_OBJECTIVES)}.")
    if (unknown := [name for name in methods if name not in METHODS]) or not methods:
        cause = f"Unknown method {unknown[0]!r}" if unknown else "No methods given"
        raise InputError(f"{cause}. Choose from {', '.join(METHODS)}.")
    if trials < 1:
        raise InputError(f"--trials must be 1 or more, not {trials}.")
    if not all(math.isfinite(cost) and 0 <= cost < 1 for cost in vars(budget).values()):
        raise InputError("A cost budget is a share between 0 and 1: write 2% as 0.02.")


def tune(
    model: str,
    output: str | Path,
    *,
    objective: str = "failures",
    methods: Sequence[str] = ("descaling",),
    trials: int = 8,
    max_perplexity_rise: float = 0.01,
    max_copy_loss: float = 0.02,
    references: bool = False,
    preset: str = "small",
    seed: int = 0,
    data_dir: str | Path | None = None,
    model_args: Mapping[str, Any] | None = None,
    prompts: str | Path | None = None,
    base_url: str | None = None,
    **decoding: Any,
) -> Findings:
    """Search each method on the tuning splits, then run its best settings on the test splits.

    Writes the best of all to `output`/settings.json. The test splits play no part in that choice.
    With `prompts`, `base_url` or sampling, which are as for `run_suite`, the objective is "usable".
    """
    output, data_dir = Path(output), Path(data_dir) if data_dir else None
    budget = Budget(max_perplexity_rise, max_copy_loss)
    _check(objective, methods, trials, budget)
    kind, arguments = choose_backend(MODEL_NAME, base_url, model_args)
    how = Decoding.parse(decoding)
    if prompts and objective == "control":
        raise InputError("The objective control is that of the repetition tasks. Remove --prompts.")
    if objective == "failures" and (prompts or base_url or how.temperature):
        objective = "usable"
    names = None if prompts else [*_OBJECTIVES[objective], *_COSTS]
    units = choose_units(preset, names, Path(prompts) if prompts else None, how)
    units = [unit for unit in units if not (kind == SERVED_NAME and unit.scores_text)]
    plan = {
        "tune": [tuning_unit(u) for u in units if u.name != _RARELY_FAILS or u.documents is None],
        "test": [u if u.is_loops and not prompts else replace(u, part="test") for u in units],
    }
    check_data(units, data_dir)
    _check_outputs(output)
    with open_folder(output / "tune") as a, open_folder(output / "test") as b, quiet_libraries():
        suites = [Suite(folder, kind, preset, seed, SuiteResult()) for folder in (a, b)]
        backend = Backend(kind, model, arguments)
        methods = _possible(methods, backend)
        for suite, chosen in zip(suites, plan.values(), strict=True):
            suite.load(backend, chosen, data_dir)
        tuning, testing = (
            _Stage(suite, output / name, plan[name], objective)
            for suite, name in zip(suites, plan, strict=True)
        )
        tried, best = [tuning.trial(BASELINE, BASELINE, _UNTOUCHED)], []
        for method in methods:
            tried += (found := _search(tuning, method, trials, budget, backend))
            best.append(min(found, key=lambda trial: trial.rank(budget)))
        pick = min([tried[0], *best], key=lambda trial: trial.rank(budget))

        say("running each method's best settings on the test splits")
        tests = [
            testing.trial(t.name, t.method, _with_listed_heads(t.variant, backend))
            for t in (tried[0], *best)
        ]
        for name, variant in _references(best).items() if references else ():
            tests.append(testing.trial(name, "reference", variant))
        identity = backend.identity()
        backend.engine.switch(_UNTOUCHED)
        for trial in tests if objective == "failures" else ():
            if outputs := list(loop_outputs(testing.run(trial.name)).values()):
                trial.outcome.figures["output_perplexity"] = output_perplexity(
                    backend.lm, json.dumps(identity), outputs, output / ".output-scores.json"
                )
        runs = [testing.run(name) for name in dict.fromkeys((BASELINE, pick.name))]
        alone = "No trial beat the baseline on the tuning splits, so change nothing."
        verdict = advise(*tabulate(runs), alone) if objective == "usable" else []
        dtype = identity.get("dtype", "served")
        findings = Findings(model, dtype, objective, budget, tried, pick.name, tests, verdict)
        _write(findings, identity["weights"], output)
    return findings


def _check_outputs(output: Path) -> None:
    check_output(output / "settings.json", Output.SETTINGS)
    check_output(output / "tune.json", Output.TUNE_JSON)
    check_output(output / "tune.md", Output.TUNE_MARKDOWN)
    check_report_files(output / "test")


def _write(findings: Findings, fingerprint: str, output: Path) -> None:
    files = {f"settings/{t.name}.json": t for t in findings.tests if t.method in METHODS}
    for name, trial in (files | {"settings.json": findings.tested_pick}).items():
        write_settings(output / name, trial.variant, findings.model, fingerprint)
    document = json.dumps(findings.to_dict(), indent=1) + "\n"
    write_output(output / "tune.json", document, Output.TUNE_JSON)
    write_output(output / "tune.md", to_markdown(findings), Output.TUNE_MARKDOWN)
    write_report([output / "test"], output / "test")
