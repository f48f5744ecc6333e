"""The committed results: a folder for each model, and in it a file for each measurement."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

HERE = Path(__file__).resolve().parent
ARCHIVE = HERE / "results.zip"
HEADS = "heads.json"
LADDER = [2**power for power in range(1, 10)]


class Scores(BaseModel):
    """One variant on one task: each document's metrics, without its text."""

    format_version: Literal[1] = 1
    variant: str
    task: str
    budget: int | None  # of new tokens, where it is not the task's own
    run: dict[str, Any]  # what `ihtox-descaled` records: weights, data type, settings and heads
    packages: dict[str, str]
    documents: dict[str, dict[str, float]]  # by item, or by the document's hash


@contextlib.contextmanager
def unpacked(repack: bool = False) -> Iterator[Path]:
    """A copy of the archive's folder. With `repack` it replaces the archive in any event."""
    with tempfile.TemporaryDirectory() as scratch:
        if ARCHIVE.exists():
            shutil.unpack_archive(ARCHIVE, scratch)
        (results := Path(scratch, "results")).mkdir(exist_ok=True)
        try:
            yield results
        finally:
            if repack:
                shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", scratch, results.name)


def scores_file(variant: str, task: str) -> str:
    return f"scores.{variant}.{task}.json"


def trace_file(task: str) -> str:
    return f"trace.{task}.json.gz"
