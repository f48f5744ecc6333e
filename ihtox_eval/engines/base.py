"""What an engine declares, and what all engines do alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lm_eval.api.instance import Instance

from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Ending, Reply

NO_HOOKS = dict.fromkeys((Ability.HEAD_HOOKS, Ability.LOGIT_HOOKS), "only ihtox-descaled can")


class Answer(str):
    """A reply's text, as lm-eval wants it, which carries the whole reply on to our tasks."""

    reply: Reply

    @classmethod
    def of(cls, reply: Reply) -> Self:
        answer = cls(reply.text)
        answer.reply = reply
        return answer


def reply_of(response: str | None) -> Reply:
    """The reply behind what an lm-eval model returned. Some return None for a failed request."""
    if response is None:
        return Reply(ending=Ending.ERROR, error="the backend returned nothing")
    return response.reply if isinstance(response, Answer) else Reply(response)


class Engine(ABC):
    """Drives one loaded lm-eval model, under one variant at a time."""

    def __init__(self, lm: Any) -> None:
        self.lm = lm
        self.variant = Variant(schedule="none")

    @classmethod
    @abstractmethod
    def drives(cls, lm: Any) -> bool:
        """Whether this is the engine for `lm`."""

    @property
    @abstractmethod
    def lacks(self) -> Mapping[Ability, str]:
        """What it cannot do with this model, and why."""

    @abstractmethod
    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        """One reply for each request. A request that fails gives a failed reply."""

    def why_not(self, *needs: Ability) -> str | None:
        """None if it can do all of this."""
        lacking = [need for need in Ability if need in needs and need in self.lacks]
        return f"it cannot {lacking[0]} ({self.lacks[lacking[0]]})" if lacking else None

    def switch(self, variant: Variant) -> None:
        """Run under `variant` from now on. Its needs must be met."""
        self.variant = variant

    def finished(self, reply: Reply) -> Reply:
        """`reply` as the variant's remedies leave it."""
        text = self.variant.edit_text(reply.text)
        return reply if text == reply.text else replace(reply, text=text, ending=Ending.STOP)

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(getattr(self.lm, "tokenizer", None), "chat_template", None))

    def judge(self) -> Any:
        """An lm-eval model that scores text with the untouched weights; None if there is none."""
        return None
