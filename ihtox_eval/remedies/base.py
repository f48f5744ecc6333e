"""What a remedy declares, and what it may ask of an engine."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import BaseModel

if TYPE_CHECKING:
    from torch import Tensor

    from ihtox_eval.guard.supervisor import Supervisor
    from ihtox_eval.text.watching.asked import Request

Settings = dict[str, Any]
"""Settings by name, as a user writes them."""
LogitEdit = Callable[["Tensor", Sequence[int], Sequence[int]], "Tensor"]
"""From one position's logits, the prompt and the new tokens to the edited logits."""


class Ability(StrEnum):
    """What an engine may be able to do. Each value completes "it cannot ..."."""

    LIKELIHOODS = "give log-likelihoods"
    HEAD_HOOKS = "scale attention heads"
    LOGIT_HOOKS = "edit logits"
    CONTINUING = "continue a reply"


class Search(NamedTuple):
    """Where `ihtox tune` starts, and the axes of its grid, each from weak to strong."""

    start: Settings
    axes: Sequence[Sequence[Settings]]


def axis(name: str, *values: object) -> list[Settings]:
    """An axis of a grid, on which one setting takes these values."""
    return [{name: value} for value in values]


class Remedy(BaseModel, frozen=True):
    """A remedy's fields are its settings. It is on when the first differs from its default."""

    title: ClassVar[str]
    summary: ClassVar[str]
    """One plain sentence."""
    needs: ClassVar[frozenset[Ability]] = frozenset()
    built_in: ClassVar[Mapping[str, Settings]]
    """The variants that `--variants` knows by name."""
    searches: ClassVar[Sequence[Search]] = ()
    on_servers: ClassVar[Sequence[str]] = ()
    """What servers call its first setting, if some have it as a sampler of their own."""
    extremes: ClassVar[Sequence[Settings]] = ()
    """Settings strong enough to change any reply, to probe whether a server applies them."""
    in_generate: ClassVar[bool] = False
    """Whether transformers' `generate` takes its settings under the same names."""
    changes_likelihoods: ClassVar[bool] = False
    """False if it acts on generated text alone, which no log-likelihood would show."""

    @property
    def is_on(self) -> bool:
        name, field = next(iter(type(self).model_fields.items()))
        return bool(getattr(self, name) != field.default)

    def logit_edit(self, tokenizer: Any) -> LogitEdit | None:
        """What it does to the logits before each new token is chosen."""
        return None

    def supervise(self, request: "Request", budget: int | None) -> "Supervisor | None":
        """The supervisor that watches the reply to this request, and may rewind it."""
        return None

    def edit_text(self, text: str) -> str:
        """What it does to a finished reply."""
        return text

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Settings:
        """Other defaults that the `given` settings need, in order to take effect."""
        return {}

    def check(self, given: Collection[str]) -> None:
        """Raise ValueError if the settings with the `given` names cannot all take effect."""
        switch, *others = type(self).model_fields
        if not self.is_on and (idle := [name for name in others if name in given]):
            usual = next(iter(self.built_in.values()))[switch]
            raise ValueError(
                f"{idle[0]} would have no effect. Add {switch}, such as {str(usual).lower()}"
            )

    def warn(self) -> None:
        """Log what is allowed but probably not meant."""

    def record(self) -> Settings:
        """What results store. Nothing while it is off, so a new remedy changes no old record."""
        return dict(self) if self.is_on else {}

    def as_request(self, name: str) -> Settings:
        """The fields for a server that calls its first setting `name`."""
        (_, value), *others = self
        return {name: value, **dict(others)}

    def trial_name(self, method: str) -> str:
        """A folder name made of the settings that `ihtox tune` varies."""
        varied = {name for search in self.searches for steps in search.axes for name in steps[0]}
        return "-".join([method, *(f"{getattr(self, n):g}" for n in sorted(varied, reverse=True))])


def chained(*edits: LogitEdit | None) -> LogitEdit | None:
    """One edit that applies these in order, in float32. None if all of them are None."""
    steps = [edit for edit in edits if edit]

    def edit(logits: "Tensor", prompt: Sequence[int], new: Sequence[int]) -> "Tensor":
        for step in steps:
            logits = step(logits.float(), prompt, new)
        return logits

    return edit if steps else None


def lowered(logits: "Tensor", amounts: Mapping[int, float]) -> "Tensor":
    """`logits`, with those of these tokens lowered by these amounts."""
    by = logits.new_tensor([*amounts.values()])
    return logits.index_add(0, indices(amounts, logits), by, alpha=-1)


def indices(tokens: Iterable[int], logits: "Tensor") -> "Tensor":
    """Tokens as a tensor on the device of `logits`. Through NumPy: torch reads lists slowly."""
    import numpy as np

    return logits[:0].long().new_tensor(np.fromiter(tokens, np.int64))
