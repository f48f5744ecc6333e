"""`ihtox suite` as a function."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ihtox_eval.engines.base import NO_HOOKS
from ihtox_eval.engines.http import HttpEngine
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import (
    WHOLE_INSTALL,
    InputError,
    is_slim,
    naming_missing_install,
    require_whole_install,
)
from ihtox_eval.harness.processes import help_out, is_helper, sharing_work
from ihtox_eval.harness.registration import MODEL_NAME, SERVED_NAME
from ihtox_eval.io.credentials import redacted
from ihtox_eval.io.data import dataset_source
from ihtox_eval.io.files import DiskFullError, cannot_write, is_disk_full
from ihtox_eval.messages import say
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.render.leaderboard import Leaderboard
from ihtox_eval.render.report import check_report_files, write_report
from ihtox_eval.suite.backend import Backend, choose_backend, library_versions
from ihtox_eval.suite.decoding import Decoding
from ihtox_eval.suite.folder import SuiteFolder, open_folder
from ihtox_eval.suite.presets import CODE_TASK, Unit, choose_units
from ihtox_eval.suite.progress import Progress, RunningCounts
from ihtox_eval.suite.task import read_config, task_class
from ihtox_eval.suite.units import LoadedUnit
from ihtox_eval.suite.variants import check_names
from ihtox_eval.text.replies import Reply

logger = logging.getLogger(__name__)
_LONG_RUN = 1_000_000  # units of work: about 20,000 tokens
_NOISE = ("`--metadata`", "is defined, but", "not of type `str`", "already-initialized model")


@dataclass
class SuiteResult:
    """Steps are named "variant/task"."""

    ran: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # step: cause
    left_out: dict[str, str] = field(default_factory=dict)  # task or variant: reason
    leaderboard: Leaderboard | None = None  # of the whole folder; None if it has no results


class SuiteStopped(KeyboardInterrupt):
    """Ctrl-C ended the run. The report of its finished steps has been written."""

    def __init__(self, result: SuiteResult) -> None:
        self.result = result


def run_suite(
    model: str,
    output: str | Path,
    variants: Mapping[str, Variant],
    *,
    preset: str = "standard",
    tasks: Sequence[str] | None = None,
    seed: int = 0,
    data_dir: str | Path | None = None,
    backend: str = MODEL_NAME,
    model_args: Mapping[str, Any] | None = None,
    confirm_run_unsafe_code: bool = False,
    prompts: str | Path | None = None,
    base_url: str | None = None,
    quote_samples: bool = True,
    **decoding: Any,
) -> SuiteResult:
    """Run what `output` lacks of these variants and tasks, then write its report.

    `decoding` is for the loop tasks: temperature, top_p, top_k, min_p, samples, max_tokens and
    stop_stuck. Without `quote_samples`, the page holds no prompt and no reply.
    A task that fails is listed in the result. Bad input raises InputError before any task runs.
    """
    output, data_dir = Path(output), Path(data_dir) if data_dir else None
    result = SuiteResult()
    check_names(list(variants))
    backend, arguments = choose_backend(backend, base_url, model_args)
    how = Decoding.parse(decoding | {"stop_stuck": bool(decoding.get("stop_stuck"))})
    units = choose_units(preset, tasks, Path(prompts) if prompts else None, how)
    if is_helper():
        help_out(Backend(backend, model, arguments).loaded)
        return result
    if backend == SERVED_NAME and tasks is None:
        heavy = [unit.name for unit in units if unit.needs_whole_install and is_slim()]
        result.left_out |= dict.fromkeys(heavy, f"it {WHOLE_INSTALL}")
        result.left_out |= {u.name: "it needs log-likelihoods" for u in units if u.scores_text}
        units = [unit for unit in units if unit.name not in result.left_out]
    units = _permitted(units, confirm_run_unsafe_code, result)
    check_data(units, data_dir)
    if backend not in (MODEL_NAME, SERVED_NAME):  # known without the wait for the model
        hooked = [name for name, variant in variants.items() if variant.needs & NO_HOOKS.keys()]
        _check_some_run(backend, variants, dict.fromkeys(hooked, f"only {MODEL_NAME} has hooks"))
    with open_folder(output) as folder, quiet_libraries(), contextlib.ExitStack() as stack:
        check_report_files(output)
        suite = Suite(folder, backend, preset, seed, result)
        target = Backend(backend, model, arguments)
        stack.enter_context(sharing_work(target.loaded))
        reasons = {n: why for n, v in variants.items() if (why := target.engine.why_not_run(v))}
        _check_some_run(backend, variants, reasons)
        target.warn_of_other_weights(variants)
        result.left_out |= reasons
        suite.load(target, units, data_dir)
        try:
            suite.evaluate({n: v for n, v in variants.items() if n not in reasons}, reasons)
        except KeyboardInterrupt:
            if folder.has_results():
                result.leaderboard = write_report([output], output, samples=quote_samples)
            raise SuiteStopped(result) from None
        if folder.has_results():
            result.leaderboard = write_report([output], output, samples=quote_samples)
    return result


class Suite:
    """The tasks of one folder, ready to be run for any variants."""

    def __init__(
        self, folder: SuiteFolder, backend: str, preset: str, seed: int, result: SuiteResult
    ) -> None:
        self.folder = folder
        self.result = result
        self._preset = preset
        self._seed = seed
        self._settings = {"preset": preset, "seed": seed} | library_versions(backend)
        self._units: dict[str, LoadedUnit] = {}
        self._pace: float | None = None
        self._unloaded: dict[str, str] = {}  # task: cause
        folder.check(self._settings, partial=True)  # before the wait for the model

    def load(self, backend: Backend, units: Sequence[Unit], data_dir: Path | None) -> None:
        self._backend = backend
        if backend.loaded:
            backend.loaded.pin_date(self.folder.started)
        self._settings = backend.identity() | self._settings
        self.folder.check(self._settings)
        # A server may run other weights under the same name and path.
        if isinstance(backend.engine, HttpEngine) and backend.engine.probes:
            self.folder.check_model(backend.engine.start_of_answer)
        say("preparing the tasks")
        for unit in units:
            # What is wrong with the user's own prompts is bad input.
            noting = self._noting_failure(unit.name, self._unloaded)
            missing = naming_missing_install(f"With these --model-args, {unit.name}")
            with contextlib.nullcontext() if unit.prompts else noting, missing:
                self._units[unit.name] = LoadedUnit(unit, backend, self._seed, data_dir)

    def evaluate(
        self, variants: Mapping[str, Variant], not_applicable: Mapping[str, str] | None = None
    ) -> None:
        for task, cause in self._unloaded.items():
            self.result.failed |= {f"{name}/{task}": cause for name in variants}
        described = {name: self._backend.describe(variant) for name, variant in variants.items()}
        tasks = {name: unit.identity for name, unit in self._units.items()}
        self.folder.claim(self._settings, described, tasks, not_applicable or {})
        # Task by task, so that an interrupted run already has pairs to compare. The baseline goes
        # first, since other variants can start from its replies.
        variants = dict(sorted(variants.items(), key=lambda pair: not pair[1].is_untouched))
        steps = [
            (name, task)
            for task, unit in self._units.items()
            for name, variant in variants.items()
            if unit.suits(variant)
        ]
        pending = [step for step in steps if not self.folder.is_done(*step)]
        if reused := ["/".join(step) for step in steps if step not in pending]:
            self.result.reused += reused
            say(f"{len(reused)} of {len(steps)} steps are done already")
        work = {name: unit.work for name, unit in self._units.items()}
        if self._pace is None and sum(work[task] for _, task in pending) > _LONG_RUN:
            self._backend.engine.switch(Variant.baseline())
            paces = (unit.seconds_for_work() for unit in self._units.values())
            self._pace = next(filter(None, paces), 0.0)
        repairing = [name for name, variant in variants.items() if self._only_repairs(variant)]
        progress = Progress(pending, work, pace=self._pace or None, repairing=repairing)
        progress.announce()
        for name, task in pending:
            with (
                self._noting_failure(f"{name}/{task}", self.result.failed),
                progress.step(name, task),
            ):
                counts = self._step(name, variants[name], task)
                if variants[name].is_untouched:
                    progress.stuck[task] = counts.stuck_share

    def _step(self, name: str, variant: Variant, task: str) -> RunningCounts:
        unit = self._units[task]
        comparable = self._preset != "quick" and not unit.is_cut
        label = {"variant": name, "preset": self._preset, "comparable": comparable}
        self._backend.engine.switch(variant)
        journal = self.folder.journal(name, task)
        counts, untouched = RunningCounts(unit.size), {}
        if self._only_repairs(variant):
            untouched = self.folder.untouched_replies(str(self.folder.baseline), task)

        def count(request: Request, reply: Reply) -> str:
            counts.add("failed" if reply.failed else unit.tasks.verdict(request, reply))
            return str(counts)

        def generate(requests: Sequence[Request]) -> list[Reply]:
            shared = [replace(r, untouched=untouched.get(r.document_key)) for r in requests]
            return journal.generate(self._backend.engine, shared, count)

        try:
            with self.folder.saving(name, task) as draft:
                problem = unit.evaluate(draft, label, generate)
        except KeyboardInterrupt:
            if counts.replies:
                say(f"{name}/{task}: {counts.when_stopped()}.")
            raise
        if problem:
            raise InputError(f"{problem} Run the same command again to retry them.")
        journal.discard()
        self.result.ran.append(f"{name}/{task}")
        return counts

    def _only_repairs(self, variant: Variant) -> bool:
        """Whether it starts from the baseline's samples. A loaded model shares tokens instead."""
        if variant.is_untouched or self._backend.loaded or not self.folder.baseline:
            return False
        return not any(remedy.on_servers for remedy in variant.remedies.values())

    @contextlib.contextmanager
    def _noting_failure(self, step: str, causes: dict[str, str]) -> Iterator[None]:
        try:
            yield
        except DiskFullError:
            raise
        except Exception as error:  # one task's failure must not lose the others
            if isinstance(error, OSError) and is_disk_full(error):
                raise cannot_write(error.filename or "the results", error) from error
            cause = (
                str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            )
            causes[step] = redacted(cause, self._backend.given)
            say(f"{step} failed: {causes[step]}")
            logger.debug("Where it failed:", exc_info=True)


def _check_some_run(backend: str, variants: Sized, reasons: Mapping[str, str]) -> None:
    if len(reasons) == len(variants):
        name, why = next(iter(reasons.items()))
        raise InputError(f"The backend {backend!r} cannot apply the variant {name!r}: {why}.")


def _permitted(units: list[Unit], confirmed: bool, result: SuiteResult) -> list[Unit]:
    permitted = [unit for unit in units if confirmed or unit.name != CODE_TASK]
    reason = "it runs the model's code on this machine; allow that with --confirm-run-unsafe-code"
    if not permitted:
        raise InputError(f"{CODE_TASK} is the only task, and {reason}.")
    if permitted != units:
        result.left_out[CODE_TASK] = reason
        say(f"leaving out {CODE_TASK}: {reason}")
    return permitted


def check_data(units: Sequence[Unit], data_dir: Path | None) -> None:
    """Refuse before the model loads, and name the tasks that lack their data."""
    for unit in units:
        if unit.needs_whole_install:
            require_whole_install(unit.name)
    for hub_id in dict.fromkeys(unit.hub_id for unit in units if unit.hub_id):
        try:
            dataset_source(hub_id, data_dir)
        except InputError as error:
            names = " and ".join(unit.name for unit in units if unit.hub_id == hub_id)
            raise InputError(f"{error} It is the data of {names}.") from None
    if any(unit.name == CODE_TASK for unit in units):
        task_class(read_config(CODE_TASK)).check_data(data_dir)


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Keep standard output for the result, and drop lm-eval's warnings that users can't act on."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return not any(phrase in record.getMessage() for phrase in _NOISE)

    with contextlib.ExitStack() as stack:
        for name in ("lm_eval.api.task", "lm_eval.models.huggingface"):
            logging.getLogger(name).addFilter(is_relevant)
            stack.callback(logging.getLogger(name).removeFilter, is_relevant)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield
