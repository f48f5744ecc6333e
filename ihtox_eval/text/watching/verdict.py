"""What the watcher says about a reply or a conversation that is stuck."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["exact loop", "near-repeat", "rising numbers", "enumeration", "cycle of calls"]
Part = Literal["text", "reasoning", "tool_arguments", "conversation"]
Inside = Literal["prose", "code", "json", "reasoning", "tool_arguments"]


@dataclass(frozen=True)
class Stuck:
    """Where and how a reply is stuck.

    `start`, `first_copy_end`, `end` and `period` count the characters of `part`, or the turns of a
    conversation. Cutting the part at `first_copy_end` keeps one copy of what repeats.
    """

    kind: Kind
    part: Part
    inside: Inside
    start: int
    first_copy_end: int
    end: int
    period: int
    """The length of one copy; a typical one where the copies differ."""
    reason: str
    """One plain sentence. It quotes nothing that the model wrote."""
    wasted: int
    """The characters written after the first copy."""
    call: int | None = None
    """The index of the tool call, if `part` is "tool_arguments"."""
