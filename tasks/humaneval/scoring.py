"""Tests a generated program in a fresh process, inside the sandbox."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ihtox_eval.errors import InputError

from .problems import Problem
from .sandbox import environment, sandbox_name, worker_command

# A last resort: evalplus itself gives up on each of the two input sets after about a minute.
_WORKER_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Verdict:
    pass_plus: bool  # on base and plus inputs
    pass_base: bool
    timed_out: bool  # the first input that it did not pass ran out of time


def score_program(program: str, problem: Problem) -> Verdict:
    """Run `program` on the problem's inputs and compare with the canonical solution's outputs."""
    # Not a fork of this process: evalplus caps its child at 4 GiB, which a loaded model exceeds.
    job = json.dumps({"program": program, "problem": dict(problem)})
    with tempfile.TemporaryDirectory(prefix="ihtox-code-", ignore_cleanup_errors=True) as folder:
        outcomes, log = Path(folder, "outcomes.json"), Path(folder, "log")
        _run_worker(job, outcomes, log)
        if not (outcomes.exists() and outcomes.stat().st_size):
            cause = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"The scorer stopped on {problem.task_id}: {cause!r}")
        base, plus = json.loads(outcomes.read_text())
    return Verdict(pass_plus=plus == "pass", pass_base=base == "pass", timed_out=plus == "timeout")


@functools.cache
def check_scorer() -> None:
    """Refuse a system on which evalplus cannot set its limits: there every answer would fail."""
    problem = Problem(
        task_id="self-test",
        prompt="def double(x):\n",
        entry_point="double",
        canonical_solution="    return 2 * x\n",
        base_input=[[1]],
        plus_input=[],
        atol=0,
    )
    if os.name != "posix" or not score_program("double = lambda x: x + x", problem).pass_plus:
        raise InputError(
            "evalplus fails a correct program on this system. It needs Linux, and hard limits "
            "on memory and stack of 4 GiB or more (see `ulimit -Ha`)."
        )


def _run_worker(job: str, outcomes: Path, log: Path) -> None:
    scratch = outcomes.parent
    command = worker_command(
        sandbox_name(), scratch, "ihtox_eval.tasks.humaneval.worker", str(outcomes)
    )
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=scratch,
            env=environment(scratch),
            start_new_session=True,
        ) as worker,
    ):
        try:
            worker.communicate(job.encode(), timeout=_WORKER_TIMEOUT_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)  # and whatever the program has started
