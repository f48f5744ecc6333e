"""The remedies for loops, one file each. `REMEDIES` is all that the rest of the package knows."""

from ihtox_eval.plugins import one_class_each
from ihtox_eval.remedies.base import Remedy

REMEDIES: dict[str, type[Remedy]] = one_class_each(
    Remedy,
    # Logits are edited in this order.
    "descaling",
    "repetition_penalty",
    "no_repeat_ngram",
    "frequency_penalty",
    "presence_penalty",
    "dry",
    "guard",
    "retry",
    "cut",
)
