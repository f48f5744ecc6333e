"""Any other lm-eval model. It gives text, and does not say why a reply ended."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM

from ihtox_eval.engines.base import NO_CONTINUING, NO_HOOKS, NO_SCORES, Answer, Engine, reply_of
from ihtox_eval.errors import InputError
from ihtox_eval.remedies.base import Ability
from ihtox_eval.text.replies import Ending, Reply


class OtherEngine(Engine):
    def __init__(self, lm: Any) -> None:
        super().__init__(lm)
        self._generate_until = lm.generate_until
        self.takes_messages = "chat" in type(lm).__name__.lower()

    @classmethod
    def drives(cls, lm: Any) -> bool:
        return True

    @property
    def lacks(self) -> Mapping[Ability, str]:
        return NO_HOOKS | NO_CONTINUING | (NO_SCORES if self.takes_messages else {})

    def generate(self, requests: Sequence[Instance]) -> list[Reply]:
        if type(self.lm).__name__ == "GGUFLM":
            raise InputError(
                "lm-eval's backend `gguf` sends no token budget, so the server would end a runaway "
                "early and it would read as a stop. Use `local-completions` on the same server: "
                "see docs/servers.md."
            )
        replies = []
        for request, text in zip(requests, self._generate_until(list(requests)), strict=True):
            replies.append(self.finished(self._with_ending(reply_of(text), request)))
            self.lm.cache_hook.add_partial("generate_until", request.args, Answer.of(replies[-1]))
        return replies

    def _with_ending(self, reply: Reply, request: Instance) -> Reply:
        """Judged by its length in tokens, if the model can count them."""
        counts = isinstance(self.lm, TemplateLM) and getattr(self.lm, "tokenizer", None)
        budget = request.args[1].get("max_gen_toks")
        if reply.ending is not Ending.UNKNOWN or not (counts and budget):
            return reply
        tokens = len(self.lm.tok_encode(reply.text))
        # Text need not encode to just the tokens that it was decoded from.
        ending = Ending.LENGTH if tokens >= 0.98 * budget else Ending.STOP
        return replace(reply, ending=ending, tokens=tokens)

    def judge(self) -> Any:
        return self.lm if isinstance(self.lm, TemplateLM) and not self.takes_messages else None
