"""Cutting a reply at its first loop. It never leaves a loop, so it serves as a reference."""

from pydantic import BaseModel

from ihtox_eval.remedies.base import Remedy
from ihtox_eval.text.loops import cut_at_first_loop


class Fields(BaseModel, frozen=True):
    cut: bool = False


class Cut(Remedy, Fields, frozen=True):
    title = "Cut"
    summary = "Ends the finished reply after the first copy of its first loop."
    built_in = {"cut": {"cut": True}}

    def edit_text(self, text: str) -> str:
        return cut_at_first_loop(text)
