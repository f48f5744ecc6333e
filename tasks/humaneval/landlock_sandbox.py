"""Confining this process with Landlock and seccomp, which need no privileges.

As a program, it tests that the sandbox named in its argument can start.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path

# Landlock leaves these open: sockets, other processes, and what is stored about a file.
_REFUSED = (
    *("socket", "io_uring_setup", "keyctl", "add_key", "request_key", "shmget", "shmat", "shmctl"),
    *("kill", "tkill", "tgkill", "pidfd_send_signal", "rt_sigqueueinfo", "rt_tgsigqueueinfo"),
    *("setsid", "setpgid"),  # or a child would outlive the test
    *("truncate", "chmod", "fchmod", "fchmodat", "fchmodat2", "utime", "utimes", "utimensat"),
    *("futimesat", "chown", "lchown", "fchown", "fchownat", "setxattr", "lsetxattr", "fsetxattr"),
    *("removexattr", "lremovexattr", "fremovexattr"),
)
_CAPABILITIES_VERSION = 0x20080522


def prepare(scratch: Path) -> Callable[[], None]:
    """A function that confines its caller for good, such as a child that is forked later."""
    import pyseccomp
    from landlock import FSAccess, Ruleset

    files = Ruleset()
    for path in map(Path, os.environ["IHTOX_READABLE"].split(os.pathsep)):
        listing = FSAccess.READ_DIR if path.is_dir() else FSAccess(0)
        files.allow(path, rules=FSAccess.READ_FILE | FSAccess.EXECUTE | listing)
    files.allow("/dev/null", "/dev/urandom", rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
    files.allow("/proc/meminfo", rules=FSAccess.READ_FILE)  # from which evalplus sets its limit
    files.allow(scratch)
    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in _REFUSED:
        if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:  # it exists here
            calls.add_rule(pyseccomp.ERRNO(errno.EPERM), name)

    def confine() -> None:
        files.apply()
        calls.load()
        header, none = struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)
        if ctypes.CDLL(None).capset(header, none):
            raise OSError("root's capabilities cannot be dropped")

    return confine


if __name__ == "__main__":
    if sys.argv[1] == "landlock":
        prepare(Path.cwd())()
    import evalplus.eval  # noqa: F401 (what the worker needs must be readable)
