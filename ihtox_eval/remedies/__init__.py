"""The remedies for loops. Each file defines a remedy's `Fields`, and the `Remedy` that has them."""

from ihtox_eval.remedies import (
    cut,
    descaling,
    dry,
    frequency_penalty,
    guard,
    no_repeat_ngram,
    presence_penalty,
    repetition_penalty,
    retry,
)
from ihtox_eval.remedies.base import Remedy


class AllFields(
    # The list of remedies. They edit logits in this order.
    descaling.Fields,
    repetition_penalty.Fields,
    no_repeat_ngram.Fields,
    frequency_penalty.Fields,
    presence_penalty.Fields,
    dry.Fields,
    guard.Fields,
    retry.Fields,
    cut.Fields,
    frozen=True,
):
    """The settings of every remedy. They are inherited so that type checkers see them."""


def _remedy_of(fields: type) -> type[Remedy]:
    subclasses: list[type] = fields.__subclasses__()
    return next(found for found in subclasses if issubclass(found, Remedy))


REMEDIES = {f.__module__.rpartition(".")[2]: _remedy_of(f) for f in AllFields.__bases__}
"""By the names of their files."""
