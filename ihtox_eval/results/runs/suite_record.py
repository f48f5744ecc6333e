"""suite.json: the settings under which the results in a suite's folder were made."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from ihtox_eval.io.credentials import without_secrets


class SuiteRecord(BaseModel):
    format: Literal["ihtox-suite"]
    version: Literal[1]
    started: datetime = Field(default_factory=datetime.now)
    settings: Annotated[dict[str, Any], AfterValidator(without_secrets)]
    variants: dict[str, dict[str, Any]]
    tasks: dict[str, dict[str, Any]]
    not_applicable: dict[str, str] = {}  # variant: reason
    signature: list[list[str]] = []  # of a served model: hashes of its answers to test prompts


def not_applicable(folder: Path) -> dict[str, str]:
    """Why the folder's backend cannot run some variants. A report can do without this."""
    try:
        return SuiteRecord.model_validate_json((folder / "suite.json").read_bytes()).not_applicable
    except (OSError, ValidationError):
        return {}
