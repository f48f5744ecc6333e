"""Reading the versioned JSON files that our commands write."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import read_text

Content = TypeVar("Content", bound=BaseModel)


def read_stored(path: Path, content: type[Content], kind: str, command: str) -> Content:
    """`content` declares its `version` or `format_version` as a Literal of those that it reads."""
    try:
        return content.model_validate_json(read_text(path))
    except ValidationError as error:
        for problem in error.errors():
            is_version = problem["loc"] in (("version",), ("format_version",))
            if is_version and isinstance(found := problem["input"], int):
                raise InputError(
                    f"{path} has {kind} format {found}, and this release reads format "
                    f"{problem['ctx']['expected']}. Upgrade ihtox-eval, or run `{command}` again."
                ) from None
        subject = f"{path} is not a {kind} as `{command}` writes them"
        raise InputError.from_validation(subject, error) from None
