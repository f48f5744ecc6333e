"""Settings files: one variant, as `ihtox tune` writes it for lm-eval and the context manager."""

import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ihtox_eval.errors import InputError
from ihtox_eval.io.files import Output, write_output
from ihtox_eval.io.stored import read_stored
from ihtox_eval.remedies.descaling import Descaling, parse_heads
from ihtox_eval.remedies.variant import Variant

logger = logging.getLogger(__name__)


class _SettingsFile(BaseModel, extra="forbid"):
    format: Literal["ihtox-settings"]
    version: Literal[1]
    model: str | None = None  # the one it was tuned on
    fingerprint: str | None = None
    variant: dict[str, str | bool | int | float]  # no null, which would read as schedule=none


def write_settings(path: Path, variant: Variant, model: str, fingerprint: str) -> None:
    content = _SettingsFile(
        format="ihtox-settings",
        version=1,
        model=model,
        fingerprint=fingerprint,
        variant=variant.model_dump(),
    )
    write_output(path, content.model_dump_json(indent=2) + "\n", Output.SETTINGS)


def _read(name: str | PathLike[str]) -> _SettingsFile:
    return read_stored(Path(str(name)).expanduser(), _SettingsFile, "settings file", "ihtox tune")


def resolve_variant(path: str | PathLike[str] | None, arguments: Mapping[str, Any]) -> Variant:
    """The variant of a settings file, if there is one, with `arguments` in place of its values."""
    if path is None:
        return Variant.parse(arguments)
    stored = _read(path).variant
    names = Descaling.model_fields.keys()
    if stored.get("schedule") == "none" and arguments.keys() & names:
        stored = {k: v for k, v in stored.items() if k not in names}  # `none` would cancel them
    if "top_percent" in arguments and parse_heads(str({**stored, **arguments}.get("heads"))):
        raise InputError(f"{path} lists its heads, so top_percent has no effect. Add heads=auto.")
    try:
        return Variant.parse({**stored, **arguments})
    except InputError as error:
        raise InputError(f"{path}{' and the arguments' if arguments else ''}: {error}") from None


def warn_of_other_weights(path: str | PathLike[str], fingerprint: str) -> None:
    if (stored := _read(path)).fingerprint not in (None, fingerprint):
        logger.warning(
            "%s was tuned on other weights (%s). Add heads=auto to use this model's own heads, "
            "or tune again.",
            path,
            stored.model,
        )
