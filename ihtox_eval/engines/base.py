"""What an engine declares, and what all engines do alike."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from tqdm import tqdm

from ihtox_eval.engines.chat_templates import Messages, templated
from ihtox_eval.engines.request import Request
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK, Stopping, Supervisor
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.remedies.base import Ability
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import FAILED, Ending, Reply

NO_HOOKS = dict.fromkeys((Ability.HEAD_HOOKS, Ability.LOGIT_HOOKS), "only ihtox-descaled can")
NO_CONTINUING = {Ability.CONTINUING: "only hf, ihtox-descaled and ihtox-served can"}
NO_SCORES = {Ability.LIKELIHOODS: "it takes chat messages"}

OnReply = Callable[[Request, Reply], str | None]
"""Gets each reply as it arrives, and may return a few words to show beside the progress bar."""


class Limits(NamedTuple):
    """How many tokens a prompt and its reply may have together, where that is known."""

    tokenizer: Any = None
    text_window: int | None = None
    chat_window: int | None = None

    def window(self, context: object) -> int | None:
        return self.text_window if isinstance(context, str) else self.chat_window


class Engine(ABC):
    """Answers requests with one model, under one variant at a time."""

    takes_messages = False
    """Whether prompts reach it as chat messages, and not as the text of a template."""
    limits: Limits | None = None
    """Set where the engine has the model's own tokenizer."""

    def __init__(self, lm: Any = None) -> None:
        self.lm = lm  # the lm-eval model that loaded the weights or writes the requests, if any
        self.variant = Variant.baseline()

    @property
    @abstractmethod
    def lacks(self) -> Mapping[Ability, str]:
        """What it cannot do with this model, and why."""

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Each request's index and reply, in any order. A failed request gives a failed reply."""

    def generate(
        self, requests: Sequence[Request], on_reply: OnReply | None = None, quiet: bool = False
    ) -> list[Reply]:
        """One reply for each request."""
        replies = {}
        answers = self.answer(requests) if requests else ()
        quiet = quiet or not requests
        for index, reply in (bar := tqdm(answers, "Generating", len(requests), disable=quiet)):
            request, reply = requests[index], self._edited(reply)
            replies[index] = reply = request.check(reply) if request.check else reply
            if on_reply and (status := on_reply(request, reply)):
                bar.set_postfix_str(status, refresh=False)
        return [replies[index] for index in range(len(requests))]

    def _edited(self, reply: Reply) -> Reply:
        """`reply` as the variant's remedies leave it. One that they cut did not end by itself."""
        if FAILED in reply.repairs:  # a client would get an error, so no benchmark may score it
            return replace(reply, text="", reasoning="", tool_calls=())
        text = self.variant.edit_text(reply.text)
        return reply if text == reply.text else replace(reply, text=text, ending=Ending.LENGTH)

    def why_not(self, *needs: Ability) -> str | None:
        """None if it can do all of this."""
        lacking = [need for need in Ability if need in needs and need in self.lacks]
        return f"it cannot {lacking[0]} ({self.lacks[lacking[0]]})" if lacking else None

    def why_not_run(self, variant: Variant) -> str | None:
        """None if it can apply the variant."""
        return self.why_not(*variant.needs)

    def switch(self, variant: Variant) -> None:
        """Run under `variant` from now on. Its needs must be met."""
        self.variant = variant

    def supervisor(self, asked: Any, request: Request) -> Supervisor | None:
        """The supervisor that watches a reply and may rewind or stop it. It weighs `asked`."""
        if own := self.variant.supervise(asked, request.budget):
            return own
        stops = request.settings.get(STOP_STUCK) and not self.variant.edits_text
        return Stopping(asked, request.budget) if stops else None

    @property
    def has_chat_template(self) -> bool:
        tokenizer = getattr(self.lm, "tokenizer", None)
        return self.takes_messages or bool(getattr(tokenizer, "chat_template", None))

    def apply_template(self, messages: Messages, **options: Any) -> Any:
        """Plain messages as a request's context."""
        return self.lm.apply_chat_template(messages, **options)

    def render(self, messages: Messages, tools: Messages | None) -> Any:
        """A user's conversation as a request's context. Refuses what would not reach the model."""
        if not self.has_chat_template:
            raise InputError("messages and tools need a chat template, and this backend has none")
        if self.takes_messages:
            return self.apply_template(messages)
        if tools:
            raise InputError("this backend cannot pass on `tools`")
        return templated(self.apply_template, messages, None)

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

    def share_starts(self) -> None:  # noqa: B027
        """A promise that the weights stay as they are, so variants may share their first tokens."""

    def describe(self) -> dict[str, Any] | None:
        """What ran, for a results file. None where lm-eval's own record says it all."""
        return None if self.variant.is_untouched else {"variant": self.variant.model_dump()}


def describe_failures(replies: Sequence[Reply]) -> str | None:
    """How many requests failed, and the most common cause."""
    if not (causes := Counter(str(reply.error) for reply in replies if reply.failed)):
        return None
    return f"{causes.total()} of {len(replies)} requests failed ({causes.most_common(1)[0][0]})."


class Answer(str):
    """A reply as the string that lm-eval expects of a model. Only plain `lm_eval` needs it.

    Users' --use_cache files hold these under this module's name, so the class cannot move.
    """

    reply: Reply

    @classmethod
    def of(cls, reply: Reply) -> Self:
        answer = cls(reply.text)
        answer.reply = reply
        return answer
