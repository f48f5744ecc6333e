"""`ihtox suite` as a function."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lm_eval.loggers.utils import add_env_info

from ihtox_eval._registration import MODEL_NAME, register
from ihtox_eval.costs.code_problems import problems_file
from ihtox_eval.data import dataset_source
from ihtox_eval.descaling.variant import Variant
from ihtox_eval.errors import InputError
from ihtox_eval.results.report import Leaderboard, write_report
from ihtox_eval.suite.backend import Backend, check_backend
from ihtox_eval.suite.folder import SuiteFolder, open_folder
from ihtox_eval.suite.presets import CODE_TASK, Unit, choose_units
from ihtox_eval.suite.progress import Progress, say
from ihtox_eval.suite.units import LoadedUnit
from ihtox_eval.suite.variants import check_names

logger = logging.getLogger(__name__)
_PACKAGES = ("ihtox-eval", "lm-eval", "transformers", "torch")
_NOISE = ("`--metadata`", "is defined, but", "not of type `str`", "already-initialized model")


@dataclass
class SuiteResult:
    """Steps are named "variant/task"."""

    ran: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # step: cause
    left_out: dict[str, str] = field(default_factory=dict)  # task: reason
    leaderboard: Leaderboard | None = None  # of the whole folder; None if it has no results


def run_suite(
    model: str,
    output: Path,
    variants: Mapping[str, Variant],
    *,
    preset: str = "standard",
    tasks: Sequence[str] | None = None,
    seed: int = 0,
    data_dir: Path | None = None,
    backend: str = MODEL_NAME,
    model_args: Mapping[str, Any] | None = None,
    confirm_run_unsafe_code: bool = False,
) -> SuiteResult:
    """Run what `output` lacks of these variants and tasks, then write its report.

    A task that fails is listed in the result. Bad input raises InputError before any task runs.
    """
    register()
    result = SuiteResult()
    check_names(list(variants))
    check_backend(backend, model_args or {}, variants)
    units = _permitted(choose_units(preset, tasks), confirm_run_unsafe_code, result)
    _check_data(units, data_dir)
    settings = {"preset": preset, "seed": seed} | {name: version(name) for name in _PACKAGES}
    with open_folder(output) as folder, _quiet_libraries():
        folder.check(settings, partial=True)  # before the wait for the model
        say(f"loading {model}")
        loaded = Backend(backend, model, model_args or {})
        loaded.pin_date(folder.started)
        settings = loaded.identity() | settings
        folder.check(settings)
        run = _Run(folder, loaded, variants, preset, result)
        run.load(units, seed, data_dir)
        run.claim(settings)
        run.evaluate()
        if folder.has_results():
            result.leaderboard = write_report([output], output)
    return result


@dataclass
class _Run:
    folder: SuiteFolder
    backend: Backend
    variants: Mapping[str, Variant]
    preset: str
    result: SuiteResult
    units: dict[str, LoadedUnit] = field(default_factory=dict)

    def load(self, units: Sequence[Unit], seed: int, data_dir: Path | None) -> None:
        say("preparing the tasks")
        for unit in units:
            with self._noting_failure([f"{variant}/{unit.name}" for variant in self.variants]):
                self.units[unit.name] = LoadedUnit(unit, self.backend, seed, data_dir)

    def claim(self, settings: Mapping[str, Any]) -> None:
        if any(variant.schedule != "none" for variant in self.variants.values()):
            say("choosing the heads (detection runs once for a model, then it is cached)")
        variants = {name: self.backend.describe(v) for name, v in self.variants.items()}
        self.folder.claim(settings, variants, {n: unit.identity for n, unit in self.units.items()})

    def evaluate(self) -> None:
        # Task by task, so that an interrupted run already has pairs to compare.
        steps = [(variant, task) for task in self.units for variant in self.variants]
        pending = [step for step in steps if not self.folder.is_done(*step)]
        self.result.reused = ["/".join(step) for step in steps if step not in pending]
        if self.result.reused:
            say(f"{len(self.result.reused)} of {len(steps)} steps are done already")
        environment: dict[str, Any] = {}
        if pending:
            add_env_info(environment)
        work = {name: unit.work for name, unit in self.units.items()}
        progress = Progress([task for _, task in pending], work)
        for variant, task in pending:
            with self._noting_failure([f"{variant}/{task}"]), progress.step(variant, task):
                self._step(variant, task, environment)

    def _step(self, variant: str, task: str, environment: Mapping[str, Any]) -> None:
        unit = self.units[task]
        comparable = self.preset != "quick" and not unit.is_cut
        label = {"variant": variant, "preset": self.preset, "comparable": comparable}
        self.backend.switch(self.variants[variant])
        with self.folder.saving(variant, task) as draft:
            unit.evaluate(draft, label, environment)
        self.result.ran.append(f"{variant}/{task}")

    @contextlib.contextmanager
    def _noting_failure(self, steps: list[str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one task's failure must not lose the others
            expected = isinstance(error, InputError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            self.result.failed |= dict.fromkeys(steps, cause)
            say(f"{', '.join(steps)} failed: {cause}")
            logger.debug("Where it failed:", exc_info=True)


def _permitted(units: list[Unit], confirmed: bool, result: SuiteResult) -> list[Unit]:
    permitted = [unit for unit in units if confirmed or unit.name != CODE_TASK]
    reason = "it runs the model's code on this machine; allow that with --confirm-run-unsafe-code"
    if not permitted:
        raise InputError(f"{CODE_TASK} is the only task, and {reason}.")
    if permitted != units:
        result.left_out[CODE_TASK] = reason
        say(f"leaving out {CODE_TASK}: {reason}")
    return permitted


def _check_data(units: Sequence[Unit], data_dir: Path | None) -> None:
    for hub_id in dict.fromkeys(unit.hub_id for unit in units if unit.hub_id):
        dataset_source(hub_id, data_dir)
    if any(unit.name == CODE_TASK for unit in units):
        problems_file(data_dir)


@contextlib.contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Keep standard output for the result, and drop lm-eval's warnings that users can't act on."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return not any(phrase in record.getMessage() for phrase in _NOISE)

    with contextlib.ExitStack() as stack:
        for name in ("lm_eval.api.task", "lm_eval.models.huggingface"):
            logging.getLogger(name).addFilter(is_relevant)
            stack.callback(logging.getLogger(name).removeFilter, is_relevant)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield
