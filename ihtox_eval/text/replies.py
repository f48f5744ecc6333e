"""One answer of a model, whichever engine made it or log kept it."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

# The last of a reply's `repairs`, where it is not one that the model finished.
ENDED = "ended"  # the guard or the retry gave up
FAILED = "failed"  # the guard was told to fail a stuck reply
STOPPED = "stopped early"  # to save time in a measurement


class Ending(StrEnum):
    """Why a reply ended. Every provider's own words map to these."""

    STOP = "stop"  # by itself: an end token, a stop string or a tool call
    LENGTH = "length"  # the token budget or the context ran out
    REPETITION = "repetition"  # the server's own detector found a loop, and ended it
    ERROR = "error"  # the request failed, so this is no answer
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the model wrote them, or as JSON where only the parsed form was kept."""
    result: str | None = None
    """What the tool answered, where a conversation holds it."""


@dataclass(frozen=True)
class Reply:
    """What a model wrote in one turn, and why it ended."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    ending: Ending = Ending.UNKNOWN
    error: str | None = None
    """The cause, if the ending is ERROR."""
    prompt_tokens: int | None = None
    tokens: int | None = None
    """Those that the model generated, reasoning included, and any that a remedy took back."""
    repairs: tuple[str, ...] = ()
    """What the guard or a retry did to it, in order."""
    repaired_at: tuple[tuple[str, int], ...] = ()
    """For each repair, the part that it changed, and how many of its characters were kept."""
    why_ended: str | None = None
    """Why the guard could not get it finished, where the repairs do not say."""

    @property
    def failed(self) -> bool:
        return self.ending is Ending.ERROR

    @property
    def is_unrepaired(self) -> bool:
        """Whether it got stuck, and the guard or the retry could not get it finished."""
        return ENDED in self.repairs or FAILED in self.repairs

    @property
    def details(self) -> dict[str, Any]:
        """What samples store beside the text."""
        return {name: value for name, value in asdict(self).items() if value and name != "text"}

    @property
    def whole_text(self) -> str:
        """All that the model wrote, in the order written: reasoning and tool arguments loop too."""
        if not (self.reasoning or self.tool_calls):
            return self.text
        parts = [self.reasoning, self.text, *(call.arguments for call in self.tool_calls)]
        return "\n".join(filter(None, parts))
