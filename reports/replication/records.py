"""The committed results: a folder for each model, and in it a file for each measurement."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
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


def scores_file(variant: str, task: str) -> str:
    return f"scores.{variant}.{task}.json"


def trace_file(task: str) -> str:
    return f"trace.{task}.json.gz"
