"""Bubblewrap around the model's code: no network, and only a scratch folder to write to."""

import functools
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

logger = logging.getLogger(__name__)

_PROBE_TIMEOUT_SECONDS = 120


def sandbox_name() -> str:
    """What confines the model's code on this machine: "bubblewrap" or "none"."""
    return "bubblewrap" if _working_bubblewrap() else "none"


def confined(command: list[str], scratch: Path) -> list[str]:
    """`command` inside the sandbox, or as it is where there is none."""
    program = _working_bubblewrap()
    return [program, *_options(scratch), *command] if program else command


def _options(scratch: Path) -> list[str]:
    folder = str(scratch.resolve())
    return [
        *("--unshare-all", "--die-with-parent"),
        *("--cap-drop", "ALL"),  # or root could mount the file system writable again
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
        *("--tmpfs", "/run"),  # services' sockets would work on a read-only file system too
        *("--bind", folder, folder, "--chdir", folder, "--"),
    ]


@functools.cache
def _working_bubblewrap() -> str | None:
    program = shutil.which("bwrap")
    problem = _cannot_start(program) if program else "bubblewrap is not installed"
    if problem is None:
        return program
    logger.warning(
        "HumanEval+ runs the model's code with no sandbox, because %s. The code can write your "
        "files and use the network. See docs/costs.md.",
        problem,
    )
    return None


def _cannot_start(program: str) -> str | None:
    """Containers and some distributions forbid the namespaces that bubblewrap needs."""
    with tempfile.TemporaryDirectory(prefix="ihtox-code-") as folder:
        try:
            probe = subprocess.run(
                [program, *_options(Path(folder)), sys.executable, "-c", "import evalplus"],
                capture_output=True,
                timeout=_PROBE_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap cannot start ({error})"
    cause = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"bubblewrap cannot start ({cause})" if probe.returncode else None
