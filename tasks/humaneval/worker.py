"""The fresh process in which evalplus tests one program; `scoring.py` starts it.

Its arguments are the sandbox's name and a file for the outcomes. It reads a job as JSON on
standard input.
"""

import contextlib
import json
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import evalplus.eval
from evalplus.gen.util import trusted_exec

from . import landlock_sandbox, plain_values  # noqa: F401 (loaded before the time limit starts)

_MAX_FILE_BYTES = 64 * 2**20
# evalplus 0.3.1 fails every answer to HumanEval/32, because its oracle for `find_zero` skips the
# bookkeeping. Under another name, the same oracle goes through the ordinary comparison.
_ROOT_ORACLE = """
def _is_root(xs):
    from evalplus.eval._special_oracle import _poly
    return bool(abs(_poly(xs, find_zero(list(xs)))) <= {atol!r})
"""
# evalplus compares with `==`, which the returned object could answer itself.
_PLAIN_RESULT = """
def _plain_result(*arguments):
    from ihtox_eval.tasks.humaneval.plain_values import plain
    return plain({name}(*arguments))
"""


class _OutOfTime(BaseException):
    """Not an Exception, so that the tested code's own handlers let it through."""


def _test(program: str, problem: dict[str, Any], inputs: list[Any]) -> str:
    """The outcome on these inputs: "pass", "fail" or "timeout"."""
    name, atol = problem["entry_point"], problem["atol"]
    reference = problem["prompt"] + problem["canonical_solution"]
    expected, seconds = trusted_exec(reference, inputs, name, record_time=True)
    if name == "find_zero":
        program += _ROOT_ORACLE.format(atol=atol)
        name, expected, atol = "_is_root", [True] * len(inputs), 0
    program, name = program + _PLAIN_RESULT.format(name=name), "_plain_result"
    out_of_time = multiprocessing.RawValue("b", 0)

    def interrupt(*_: object) -> None:
        out_of_time.value = 1
        raise _OutOfTime

    # evalplus reports an input's time-out as a wrong answer, and counts wall time, so that a busy
    # machine fails right answers. This timer has the same limits in CPU time, and leaves a mark.
    @contextlib.contextmanager
    def time_limit(limit: float) -> Iterator[None]:
        signal.setitimer(signal.ITIMER_PROF, limit)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, interrupt)
    evalplus.eval.time_limit = time_limit
    start = time.monotonic()
    status, _ = evalplus.eval.untrusted_check(
        "humaneval", program, inputs, name, expected, atol, seconds, fast_check=True
    )
    if status == evalplus.eval.PASS:
        return "pass"
    # It also says "timeout" when the process has crashed. It waits 1 s an input, or 60 s, at least.
    waited = time.monotonic() - start >= min(len(inputs), 60)
    return "timeout" if out_of_time.value or (status == "timeout" and waited) else "fail"


def _confine_children() -> None:
    """evalplus runs the program in a child, which it must still be able to end."""
    confine = landlock_sandbox.prepare(Path.cwd())

    def confine_or_exit() -> None:
        try:
            confine()
        except BaseException:  # Python would only print it, and run the program unconfined
            os._exit(1)

    os.register_at_fork(after_in_child=confine_or_exit)


def main() -> None:
    sandbox, outcomes = sys.argv[1:]
    if sandbox == "landlock":
        _confine_children()
    multiprocessing.set_start_method("fork")  # the child must inherit the timer
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
    job = json.load(sys.stdin)
    program, problem = job["program"], job["problem"]
    # Opened first, since the program could put a link in its place.
    with Path(outcomes).open("w") as file:
        base = plus = _test(program, problem, problem["base_input"])
        if base == "pass" and problem["plus_input"]:
            plus = _test(program, problem, problem["plus_input"])
        json.dump([base, plus], file)


if __name__ == "__main__":
    main()
