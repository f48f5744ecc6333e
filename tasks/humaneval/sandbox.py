"""The sandbox around the model's code: no network, none of the user's files, one scratch folder."""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import ihtox_eval
from ihtox_eval.errors import InputError

CHOICE = "IHTOX_SANDBOX"
_SANDBOXES = ("bubblewrap", "landlock")
_PROBE_TIMEOUT_SECONDS = 120
# Not all of /usr and /etc: projects live in /usr/src, and keys in /etc.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/nix/store"),
)


def sandbox_name() -> str:
    """What confines the model's code. Raises InputError if nothing can, unless "none" is chosen."""
    chosen = os.environ.get(CHOICE, "").strip().lower()
    if chosen == "none":
        return chosen
    if chosen and chosen not in _SANDBOXES:
        raise InputError(f"{CHOICE} is {chosen!r}. Choose from {', '.join(_SANDBOXES)} and none.")
    problems = []
    for name in [chosen] if chosen else _SANDBOXES:
        if not (problem := _why_not(name)):
            return name
        problems.append(f"{name} {problem}")
    raise InputError(
        f"HumanEval+ runs the model's code, and has no sandbox for it: {'; '.join(problems)}. "
        f"Install bubblewrap. To let that code use your files and network, set {CHOICE}=none."
    )


def worker_command(sandbox: str, scratch: Path, module: str, *arguments: str) -> list[str]:
    """Runs `module`, which gets the sandbox's name first, since Landlock is entered from within."""
    command = [sys.executable, "-P", "-m", module, sandbox, *arguments]
    if sandbox != "bubblewrap":
        return command
    folder = str(scratch.resolve())
    return [
        *(str(shutil.which("bwrap")), "--unshare-all", "--die-with-parent"),
        *("--cap-drop", "ALL"),  # or root could mount the file system writable again
        *(word for path in readable_paths() for word in ("--ro-bind", str(path), str(path))),
        *("--dev", "/dev", "--proc", "/proc", "--bind", folder, folder, "--chdir", folder, "--"),
        *command,
    ]


def environment(scratch: Path) -> dict[str, str]:
    """Without the user's variables, but for those that some installations of Python need."""
    needed = ("LD_LIBRARY_PATH", "PYTHONHOME")
    return {name: os.environ[name] for name in needed if name in os.environ} | {
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "PYTHONHASHSEED": "0",  # the order of a set must not change a verdict between runs
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "IHTOX_READABLE": os.pathsep.join(map(str, readable_paths())),
    }


def readable_paths() -> list[Path]:
    """The system's libraries, Python and its packages. Not sys.path, which holds users' folders."""
    prefixes = (sys.prefix, sys.base_prefix)
    paths: list[str | Path] = [*_SYSTEM, sysconfig.get_path("stdlib"), sys.executable]
    # In an editable install, the tasks lie outside the package.
    paths += [Path(ihtox_eval.__file__).parent, Path(__file__).parents[1]]
    paths += [Path(prefix, name) for prefix in prefixes for name in ("bin", "lib", "pyvenv.cfg")]
    paths += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    specs = filter(None, map(find_spec, ("evalplus", "numpy", "psutil")))
    paths += [Path(spec.origin).parents[1] for spec in specs if spec.origin]
    paths += os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    named = [Path(path) for path in paths if Path(path).is_absolute() and Path(path).exists()]
    private = (Path.home().resolve(), Path.cwd())
    found = {
        spelling
        for path in named
        for spelling in (path, path.resolve())
        if not any(own.is_relative_to(path.resolve()) for own in private)
    }
    return sorted(path for path in found if found.isdisjoint(path.parents))


@functools.cache
def _why_not(sandbox: str) -> str | None:
    """Containers often forbid bubblewrap's namespaces, and older kernels lack Landlock."""
    if sandbox == "bubblewrap" and not shutil.which("bwrap"):
        return "is not installed"
    with tempfile.TemporaryDirectory(prefix="ihtox-code-") as folder:
        command = worker_command(
            sandbox, Path(folder), "ihtox_eval.tasks.humaneval.landlock_sandbox"
        )
        options = {"cwd": folder, "env": environment(Path(folder))}
        try:
            probe = subprocess.run(  # type: ignore[call-overload]
                command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, **options
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"cannot start ({error})"
    cause = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"cannot start ({cause})" if probe.returncode else None
