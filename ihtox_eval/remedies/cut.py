"""The crudest remedy, as a reference: it cannot fail, by construction."""

from ihtox_eval.remedies.base import Remedy
from ihtox_eval.text.cutting import cut_at_first_loop


class Cut(Remedy, frozen=True):
    title = "Cut"
    summary = "Ends the finished reply after the first copy of its first loop."
    built_in = {"cut": {"cut": True}}

    cut: bool = False

    def edit_text(self, text: str) -> str:
        return cut_at_first_loop(text)
