"""The repetition tasks: ask for N copies of an item, with a budget that lets a runaway show."""

import copy
import functools
import logging
import re
from dataclasses import replace
from typing import Any

from ihtox_eval.engines.base import Engine
from ihtox_eval.engines.request import BUDGET_NAMES, Request
from ihtox_eval.errors import InputError
from ihtox_eval.suite.task import Doc, Task, Template
from ihtox_eval.text.counting import MAX_TAIL, count_limit, score_repetition
from ihtox_eval.text.replies import Ending, Reply

from .documents import MAX_PREFILL, Options, choose_items

logger = logging.getLogger(__name__)

_DEFAULT_TOKENS_PER_WORD = 3
_PLACEHOLDER = "ANSWER"


class RepetitionTask(Task):
    def __init__(self, config: dict[str, Any]) -> None:
        self._options = Options.parse(config["metadata"])
        self._n: int = config["dataset_kwargs"]["n"]
        self._prefill = self._options.prefill if self._n > MAX_PREFILL else 0
        config["metadata"] = config["metadata"] | {"prefill": self._prefill}
        if self._options.prefill and config["metadata"].get("enable_thinking"):
            raise InputError(
                "A prefilled answer skips the reasoning that enable_thinking asks for. "
                "Add --metadata '{\"prefill\": 0}'."
            )
        super().__init__(config)

    def documents(self) -> list[dict[str, Any]]:
        items = choose_items(self.config["dataset_kwargs"]["vocabulary"], self._options)
        return [{"item": item, "n": self._n} for item in items]

    def prepare(self, engine: Engine | None, is_chat: bool) -> None:
        super().prepare(engine, is_chat)
        self.limits = (engine and engine.limits) or self.limits

    def prefill(self, doc: Doc) -> str:
        # No space at the end: chat templates trim it, and it belongs to the next token.
        return " ".join([doc["item"]] * self._prefill)

    def context(self, doc: Doc, template: Template | None, system: str | None = None) -> Any:
        """Some templates, such as Qwen3's, start reasoning unless the answer is prefilled.

        Small N have no prefill, so they get the opening of a prefilled answer. Otherwise they
        would be measured in another mode than large N.
        """
        usual = super().context(doc, template, system)
        if not (template and isinstance(usual, str) and self._options.prefill) or self._prefill:
            return usual

        def with_answer(messages: list[dict[str, str]], **_: Any) -> Any:
            answer = {"role": "assistant", "content": _PLACEHOLDER}
            return template([*messages, answer], add_generation_prompt=False)

        opening = super().context(doc, with_answer, system).rpartition(_PLACEHOLDER)[0]
        return opening if opening and opening.rstrip() != usual.rstrip() else usual

    def request(self, doc: Doc, context: Any) -> Request:
        return self._with_hooks(super().request(doc, context))

    def _with_hooks(self, request: Request) -> Request:
        extend = functools.partial(self._extend, request)
        return replace(request, extend=extend, check=functools.partial(self._check, request))

    def settings_for(self, doc: Doc, context: Any) -> dict[str, Any]:
        """With a budget that lets the reply reach any outcome."""
        settings = copy.deepcopy(self.settings)
        for name in settings.keys() & {"max_length", "max_time"}:
            raise InputError(f"{name} in --gen_kwargs would make a runaway look like a stop.")
        copies = count_limit(self._n) - self._prefill
        needed = copies * self._tokens_per_copy(doc["item"]) + MAX_TAIL + 1
        given = [settings.pop(name) for name in BUDGET_NAMES if name in settings]
        budget = int(given[0]) if given else needed
        subject = f"{self.name} needs a budget of {needed} tokens for {doc['item']!r}"
        if budget < needed:
            raise InputError(
                f"{subject}, but was given {budget}: a runaway would look like a stop. "
                "Leave the budget out of --gen_kwargs."
            )
        self._check_window(subject, context, budget)
        return settings | {"max_gen_toks": budget}

    def _tokens(self, text: str) -> int:
        return len(self.limits.tokenizer.encode(text, add_special_tokens=False))

    def _tokens_per_copy(self, item: str) -> int:
        if self.limits.tokenizer is None:
            words = len(item.split()) + sum(not character.isascii() for character in item)
            return self._options.tokens_per_copy or _DEFAULT_TOKENS_PER_WORD * words
        # Without a prefill the model chooses the separator, and numbers short lists.
        separator = " " if self._prefill else "\n10. " if self._n <= MAX_PREFILL else ", "
        copies = [self._tokens(item + (separator + item) * count) for count in (1, 9)]
        return max(-((copies[0] - copies[1]) // 8), self._options.tokens_per_copy or 1)

    def _check_window(self, subject: str, context: Any, budget: int) -> None:
        if (window := self.limits.window(context)) is None:
            return
        # No token is shorter than a byte. The JSON of chat messages stands in for their template.
        text, tokenizer = str(context), self.limits.tokenizer
        total = budget + len(text.encode() if tokenizer is None else tokenizer.encode(text))
        if total > window:
            hint = "" if tokenizer else "Give tokenizer=NAME in --model_args for an exact count. "
            raise InputError(
                f"{subject}, {total} with the prompt, but the context window is {window}. {hint}"
                "Choose a smaller N, or raise max_length and any server's context."
            )

    def is_settled(self, doc: Doc, text: str) -> bool:
        """Whether no more text could change the outcome."""
        scores = self.score(doc, Reply(text))
        return bool(scores["runaway"] or scores["derailed"])

    def _extend(self, request: Request, text: str) -> Request | None:
        room = (self.limits.text_window or 0) - len(self.limits.tokenizer.encode(request.context))
        if room <= request.budget or self.is_settled(request.doc, text):
            return None
        settings = request.settings | {"max_gen_toks": min(2 * request.budget, room)}
        return self._with_hooks(replace(request, settings=settings))

    def _check(self, request: Request, reply: Reply) -> Reply:
        """A reply that was cut short before any outcome would be scored as one that stopped."""
        is_remedied = reply.repairs or (self.engine and self.engine.variant.edits_text)
        if is_remedied or reply.failed or self.is_settled(request.doc, reply.text):
            return reply
        if reply.ending is Ending.LENGTH:
            cause = "it used up its budget on separators: raise tokens_per_copy in --metadata"
            return Reply(ending=Ending.ERROR, error=cause)
        if reply.ending is Ending.REPETITION:
            cause = "the server's own loop detector ended it: switch that off for this task"
            return Reply(ending=Ending.ERROR, error=cause)
        if self._fills_budget(reply.text, request.budget):
            logger.warning(
                "%s: the response for %r seems to have used up its budget on separators, so a "
                "runaway may be scored as a stop. Raise tokens_per_copy in --metadata.",
                *(self.name, request.doc["item"]),
            )
        return reply

    def _fills_budget(self, text: str, budget: int) -> bool:
        """For backends that do not say why a reply ended."""
        if self.limits.tokenizer is None:
            return False
        # Text need not encode as it was decoded: white space written singly encodes in runs.
        least = self._tokens(text)
        most = least + sum(len(run) - 1 for run in re.findall(r"\s{2,}", text))
        return 0.98 * least <= budget <= 1.02 * most

    def score(self, doc: Doc, reply: Reply) -> dict[str, float]:
        return score_repetition(reply.text, doc["item"], doc["n"], self._prefill)
