"""What an engine declares, and what all engines do alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lm_eval.api.instance import Instance

from ihtox_eval.engines.templates import Messages, templated
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK, Stopping, Supervisor
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import FAILED, Ending, Reply
from ihtox_eval.text.watching.asked import Request

NO_HOOKS = dict.fromkeys((Ability.HEAD_HOOKS, Ability.LOGIT_HOOKS), "only ihtox-descaled can")
NO_CONTINUING = {Ability.CONTINUING: "only hf, ihtox-descaled and ihtox-served can"}
NO_SCORES = {Ability.LIKELIHOODS: "it takes chat messages"}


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

    takes_messages = False
    """Whether prompts reach it as chat messages, and not as the text of a template."""

    def __init__(self, lm: Any) -> None:
        self.lm = lm
        self.variant = Variant.baseline()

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

    def why_not_run(self, variant: Variant) -> str | None:
        """None if it can apply the variant."""
        return self.why_not(*variant.needs)

    def render(self, messages: Messages, tools: Messages | None) -> Any:
        """A conversation as a request's context. Refuses what would not reach the model."""
        if not self.has_chat_template:
            raise InputError("messages and tools need a chat template, and this backend has none")
        if self.takes_messages:
            return self.lm.apply_chat_template(messages)
        if tools:
            raise InputError("this backend cannot pass on `tools`")
        return templated(self.lm.apply_chat_template, messages, None)

    def request_fields(self, prompt: Prompt) -> dict[str, Any]:
        """What a request's settings must carry of a prompt. Refuses what it cannot honour."""
        if self.takes_messages and prompt.tools:
            raise InputError("this backend cannot pass on `tools`")
        if prompt.tool_choice not in (None, "auto"):
            raise InputError(
                "only a server can enforce `tool_choice`. Remove it, or use --base-url"
            )
        if (prompt.response_format or {}).get("type", "text") != "text":
            raise InputError(
                "only a server can enforce `response_format`. Use --base-url, or give a `schema`, "
                "which is checked and not enforced"
            )
        return {}

    def room_after(self, context: Any) -> int | None:
        """How many new tokens fit behind a context, where it knows."""
        return None

    def rows_at_once(self) -> int:
        """How many requests it works on at a time."""
        return 1

    def switch(self, variant: Variant) -> None:
        """Run under `variant` from now on. Its needs must be met."""
        self.variant = variant

    def share_starts(self) -> None:  # noqa: B027
        """A promise that the weights stay as they are, so variants may share their first tokens."""

    def settled_variant(self) -> Variant:
        """The variant, with nothing left for another process to choose."""
        return self.variant

    def notes(self) -> Any:
        """What it has noted for the results since `switch`, for another process's `add_notes`."""
        return None

    def add_notes(self, notes: Any) -> None:  # noqa: B027
        """Take in another process's `notes`."""

    def supervisor(
        self, request: Request, settings: Mapping[str, Any], budget: int | None
    ) -> Supervisor | None:
        """What follows the reply to a request with these settings as it is written."""
        if own := self.variant.supervise(request, budget):
            return own
        stops = settings.get(STOP_STUCK) and not self.variant.edits_text
        return Stopping(request, budget) if stops else None

    def finished(self, reply: Reply) -> Reply:
        """`reply` as the variant's remedies leave it. One that they cut did not end by itself."""
        if FAILED in reply.repairs:  # a client would get an error, so no benchmark may score it
            return replace(reply, text="", reasoning="", tool_calls=())
        text = self.variant.edit_text(reply.text)
        return reply if text == reply.text else replace(reply, text=text, ending=Ending.LENGTH)

    @property
    def has_chat_template(self) -> bool:
        tokenizer = getattr(self.lm, "tokenizer", None)
        return self.takes_messages or bool(getattr(tokenizer, "chat_template", None))

    def judge(self) -> Any:
        """An lm-eval model that scores text with the untouched weights; None if there is none."""
        return None
