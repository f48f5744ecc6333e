"""A variant: the settings of all remedies in one flat value."""

import functools
from collections.abc import Mapping
from typing import Any, Self, cast

from pydantic import ValidationError, model_serializer, model_validator

from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import Supervisor
from ihtox_eval.remedies import REMEDIES, AllFields
from ihtox_eval.remedies.base import Ability, LogitEdit, Remedy, Settings, chained
from ihtox_eval.remedies.descaling import Descaling
from ihtox_eval.text.watching.asked import Request


class Variant(AllFields, frozen=True, extra="forbid", allow_inf_nan=False):
    """Takes the settings of any remedies by name. With none, it is the paper's method."""

    @model_validator(mode="before")
    @classmethod
    def _add_implied(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            field = cls.model_fields.get(name)
            if isinstance(value, bool) and field and field.annotation is not bool:
                raise ValueError(f"{name} cannot be {value}")  # pydantic would read it as 0 or 1
        # Without any descaling setting, another remedy replaces the paper's method.
        alone = given and given.keys().isdisjoint(Descaling.model_fields)
        implied: Settings = {"schedule": "none"} if alone else {}
        for remedy in REMEDIES.values():
            implied |= remedy.implied(given)
        return implied | given

    @model_validator(mode="after")
    def _check(self) -> Self:
        for remedy in _split(self).values():
            remedy.check(self.model_fields_set)
        if len(named := [n for n, r in self.remedies.items() if Ability.CONTINUING in r.needs]) > 1:
            raise ValueError(f"{' and '.join(named)} both decide how a reply goes on. Choose one")
        if self.descales_repairs and self.remedies.keys() != {"descaling", "guard"}:
            raise ValueError("guard_descales needs a schedule, and takes no other remedy")
        return self

    @model_serializer
    def _record(self) -> Settings:
        return {k: v for remedy in _split(self).values() for k, v in remedy.record().items()}

    @classmethod
    def baseline(cls) -> Self:
        """The model as it is, under no remedy."""
        return cls(schedule="none")

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Build a variant from a user's settings, or raise an InputError that names the bad one."""
        try:
            variant = cls.model_validate(dict(settings))
        except ValidationError as error:
            raise InputError.from_validation("Bad setting", error) from None
        for remedy in variant.remedies.values():
            remedy.warn()
        return variant

    @property
    def remedies(self) -> dict[str, Remedy]:
        """The remedies that are on, by name."""
        return {name: remedy for name, remedy in _split(self).items() if remedy.is_on}

    @property
    def descaling(self) -> Descaling:
        return cast(Descaling, _split(self)["descaling"])

    @property
    def needs(self) -> frozenset[Ability]:
        """What an engine must be able to do to run it."""
        return frozenset(need for remedy in self.remedies.values() for need in remedy.needs)

    @property
    def has_likelihoods(self) -> bool:
        """Penalties and cuts act on generated text alone, so a score would not reflect them."""
        return all(remedy.changes_likelihoods for remedy in self.remedies.values())

    @property
    def is_untouched(self) -> bool:
        return not self.remedies

    @property
    def edits_text(self) -> bool:
        return any(type(r).edit_text is not Remedy.edit_text for r in self.remedies.values())

    @property
    def descales_repairs(self) -> bool:
        """Whether the heads are scaled only once the guard has gone back."""
        return self.guard_descales

    def logit_edit(self, tokenizer: Any) -> LogitEdit | None:
        """All of its penalties as one edit, if it has any."""
        return chained(*(remedy.logit_edit(tokenizer) for remedy in self.remedies.values()))

    def supervise(self, request: Request, budget: int | None) -> Supervisor | None:
        """The supervisor that watches the reply to `request` and may rewind it, if there is one."""
        found = (remedy.supervise(request, budget) for remedy in self.remedies.values())
        return next(filter(None, found), None)

    def edit_text(self, text: str) -> str:
        """A finished reply, as the remedies leave it."""
        return functools.reduce(lambda text, r: r.edit_text(text), self.remedies.values(), text)


@functools.lru_cache(maxsize=64)
def _split(variant: Variant) -> dict[str, Remedy]:
    return {name: remedy.model_construct(**dict(variant)) for name, remedy in REMEDIES.items()}
