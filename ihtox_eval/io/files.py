"""Writing files: a reader never sees half of one, and a user's own file is never replaced."""

import errno
import os
import re
import tempfile
import uuid
from enum import Enum
from pathlib import Path

from ihtox_eval.errors import InputError

PNG_SOFTWARE = "ihtox-eval"
_HEAD_BYTES = 4096
_JSON = rb'\A\{\s*"format_version": \d+,\s*'
_MODEL = rb'"model": \{[^{}]*"heads_per_layer"[^{}]*\},\s*'


class Output(Enum):
    """Each kind of file that a command writes, by how all releases have started it."""

    REPORT_PAGE = rb'<title>ihtox report</title>|<meta name="generator" content="ihtox report">'
    SCAN_PAGE = rb"<title>Stuck replies: \d+ of \d+"
    LEADERBOARD_MARKDOWN = (
        rb"\A(# Verdict\n\n.* gets stuck in |# Leaderboard\n\nEach cell holds a|<!-- ihtox report)"
    )
    LEADERBOARD_CSV = rb"\Arank,model,variant,task,metric,"
    LEADERBOARD_JSON = _JSON + rb'"ranked_by"'
    GATE_MARKDOWN = rb"\A## ihtox gate: "
    GATE_JUNIT = rb'<testsuite [^>]*name="ihtox gate"'
    TUNE_MARKDOWN = rb"\A# Tuning .* \(\w+\)\n"
    TUNE_JSON = _JSON + rb'"model": .*\s*"dtype": .*\s*"objective"'
    SETTINGS = rb'"format": "ihtox-settings"'
    HEADS = _JSON + _MODEL + rb'(?s:.*)"logit_gap":'
    TRACE = _JSON + _MODEL + rb'(?s:.*)"induction_heads":'
    WORD_LIST = rb"\A# ihtox word list"
    COUNTS = rb"\A# ihtox table of counts"
    PICTURE = rb"Software\0" + PNG_SOFTWARE.encode()


def write_output(path: Path, content: str | bytes, kind: Output) -> None:
    """Write a command's result, in place of nothing but an earlier one of the same kind."""
    check_output(path, kind)
    write_atomic(path, content)


def check_output(path: Path, kind: Output) -> None:
    """Fail before a long computation, not after it."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            is_free = not head or bool(re.search(kind.value, head.replace(b"\r\n", b"\n")))
        else:
            is_free = not path.exists()
            path.parent.mkdir(parents=True, exist_ok=True)
        if is_free:
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise cannot_write(path, error) from error
    if not is_free:
        raise InputError(
            f"Writing {path} would overwrite something that this command did not write. "
            "Move that, or choose another path."
        )


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content` in one step, creating its folder. Text is written as UTF-8."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    draft = path.parent / f".{path.name}.{uuid.uuid4().hex}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


class DiskFullError(InputError):
    """No later step could be saved either."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def cannot_write(path: object, error: OSError) -> InputError:
    if is_disk_full(error):
        return DiskFullError(
            f"Cannot write {path}: the disk is full. Free some space, and run the command again. "
            "What was finished is kept."
        )
    return InputError(f"Cannot write {path}: {error.strerror}. Choose another path.")
