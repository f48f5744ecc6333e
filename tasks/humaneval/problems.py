"""The HumanEval+ problems (Liu et al. 2023, arXiv:2305.01210), in EvalPlus's release format."""

import contextlib
import gzip
import importlib
import json
import socket
import sys
import zlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.io.data import DATA_DIR_REMEDY, local_data
from ihtox_eval.io.reading import check_not_lfs_pointer

RELEASE_FILE = "evalplus/HumanEvalPlus.jsonl.gz"
_DOWNLOAD_TIMEOUT_SECONDS = 10


class Problem(BaseModel):
    model_config = ConfigDict(frozen=True)

    task_id: str
    prompt: str
    entry_point: str
    canonical_solution: str
    base_input: list[list[Any]] = Field(min_length=1)
    plus_input: list[list[Any]]
    atol: float


def require_evalplus() -> None:
    try:
        importlib.import_module("evalplus.eval")
    except ImportError as error:
        raise InputError(
            f"HumanEval+ is scored by evalplus, which cannot be imported ({error}). "
            "Install the extra `code`, or run: pip install evalplus==0.3.1"
        ) from None


def problems_file(data_dir: Path | None = None) -> Path:
    """The release file: in the data folder, the working directory, or else evalplus's cache."""
    require_evalplus()
    if (path := local_data(RELEASE_FILE, data_dir)) is not None:
        return path
    return Path(RELEASE_FILE) if Path(RELEASE_FILE).is_file() else _download()


def _download() -> Path:
    from evalplus.data.humaneval import _ready_human_eval_plus_path

    # evalplus downloads without a time-out, and reports on standard output.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return Path(_ready_human_eval_plus_path())
    except OSError as error:
        raise InputError(f"Cannot download HumanEval+ ({error}). {DATA_DIR_REMEDY}") from None
    finally:
        socket.setdefaulttimeout(previous)


def read_problems(path: Path) -> dict[str, Problem]:
    """The problems by `task_id`, from JSON lines, compressed or not."""
    remedy = "Use EvalPlus's release file HumanEvalPlus.jsonl.gz; the hub's copy has another format"
    check_not_lfs_pointer(path)
    try:
        data = path.read_bytes()
        lines = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).splitlines()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({error}). {remedy}.") from None
    problems: dict[str, Problem] = {}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            problem = Problem.model_validate(json.loads(line))
        except ValidationError as error:
            complaint = InputError.from_validation(f"{path}, line {number}", error)
            raise InputError(f"{complaint} {remedy}.") from None
        except ValueError as error:
            raise InputError(f"{path}, line {number} is not JSON ({error}). {remedy}.") from None
        if problem.task_id in problems:
            raise InputError(f"{path}, line {number} repeats {problem.task_id!r}. {remedy}.")
        problems[problem.task_id] = problem
    if not problems:
        raise InputError(f"{path} holds no problems. {remedy}.")
    return problems
