"""Any other lm-eval model. It gives text, and does not say why a reply ended."""

from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM

from ihtox_eval.engines.base import NO_HOOKS, Engine, reply_of
from ihtox_eval.errors import InputError
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Reply


class OtherEngine(Engine):
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self._generate_until = lm.generate_until
        self._is_chat = "chat" in type(lm).__name__.lower()

    @classmethod
    def drives(cls, lm: Any) -> bool:
        return True

    @property
    def lacks(self) -> Mapping[Ability, str]:
        chat = (Ability.LIKELIHOODS, Ability.CONTINUING) if self._is_chat else ()
        return NO_HOOKS | dict.fromkeys(chat, "it takes chat messages")

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        if type(self.lm).__name__ == "GGUFLM":
            raise InputError(
                "lm-eval's backend `gguf` sends no token budget, so the server would end a runaway "
                "early and it would read as a stop. Use `local-completions` on the same server: "
                "see docs/servers.md."
            )
        return [self.finished(reply_of(text)) for text in self._generate_until(list(requests))]

    @property
    def has_chat_template(self) -> bool:
        return self._is_chat or super().has_chat_template

    def judge(self) -> Any:
        return self.lm if isinstance(self.lm, TemplateLM) and not self._is_chat else None
