"""Settings files: one variant, as `ihtox tune` writes it for lm-eval and the context manager."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ihtox_eval.descaling.variant import Variant
from ihtox_eval.errors import InputError
from ihtox_eval.files import write_atomic
from ihtox_eval.text.reading import read_text

FORMAT_VERSION = 1


class _Header(BaseModel):
    format: Literal["ihtox-settings"]
    version: int


class _SettingsFile(_Header, extra="forbid"):
    model: str | None = None  # the one it was tuned on, for the reader
    variant: dict[str, Any]


def write_settings(path: Path, variant: Variant, model: str) -> None:
    content = _SettingsFile(
        format="ihtox-settings", version=FORMAT_VERSION, model=model, variant=variant.model_dump()
    )
    write_atomic(path, content.model_dump_json(indent=2) + "\n")


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if (version := _Header.model_validate_json(text).version) != FORMAT_VERSION:
            raise InputError(
                f"{path} has settings format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade ihtox-eval, or run `ihtox tune` again."
            )
        return _SettingsFile.model_validate_json(text).variant
    except ValidationError as error:
        subject = f"{path} is not a settings file as `ihtox tune` writes them"
        raise InputError.from_validation(subject, error) from None


def resolve_variant(path: str | PathLike[str] | None, arguments: Mapping[str, Any]) -> Variant:
    """The variant of a settings file, if there is one, with `arguments` in place of its values."""
    if path is None:
        return Variant.parse(arguments)
    stored = _read(Path(str(path)).expanduser())
    try:
        return Variant.parse({**stored, **arguments})
    except InputError as error:
        raise InputError(f"{path}{' and the arguments' if arguments else ''}: {error}") from None
