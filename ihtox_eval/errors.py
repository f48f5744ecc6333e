"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pydantic import ValidationError

_LOOP_ERRORS = ("token repeat limit reached", "repeating the same chunk")  # Ollama's, LiteLLM's
# What the slim install leaves out, by the names that we import.
_HEAVY = ("accelerate", "datasets", "huggingface_hub", "lm_eval", "torch", "transformers")
WHOLE_INSTALL = (
    "needs the whole install, with torch and lm-eval, and this is the slim one. "
    "In the project's folder, run: pip install ."
)


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; `ihtox` prints it and exits 2."""

    @classmethod
    def from_validation(cls, subject: str, error: "ValidationError") -> Self:
        """One line for pydantic's first complaints, each with its field and value."""
        complaints = []
        for problem in error.errors()[:3]:
            field = ".".join(str(part) for part in problem["loc"])
            value = problem["input"]
            if field and isinstance(value, str | int | float | None):
                field += f"={value!r}"
            message = problem["msg"].removeprefix("Value error, ")
            complaints.append(f"{field}: {message}" if field else message)
        return cls(f"{subject}: {'; '.join(complaints)}.")


class StuckError(RuntimeError):
    """A reply got stuck under `guard_fails`. `output` is what `generate` had written by then."""

    def __init__(self, message: str, output: object) -> None:
        super().__init__(message)
        self.output = output


def is_slim() -> bool:
    return find_spec("lm_eval") is None


def require_whole_install(subject: str) -> None:
    if is_slim():
        raise InputError(f"{subject} {WHOLE_INSTALL}")


@contextmanager
def naming_missing_install(subject: str) -> Iterator[None]:
    """Turns the failed import of a package that the slim install lacks into what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not is_slim() or str(error.name).partition(".")[0] not in _HEAVY:
            raise
        raise InputError(f"{subject} {WHOLE_INSTALL}") from None


def cause_of(error: Exception) -> str:
    """Another library's complaint as one line of our own message, without a full stop."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def is_loop_error(message: str) -> bool:
    """Whether a server's error says that its own detector ended a loop."""
    return any(words in message for words in _LOOP_ERRORS)
