"""Writing files so that a reader never sees half of one."""

import os
import uuid
from pathlib import Path

from ihtox_eval.errors import InputError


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
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def check_writable(folder: Path) -> None:
    """Fail before a long computation, not after it."""
    write_atomic(probe := folder / ".writable", "")
    probe.unlink()
