"""The lm-eval class behind every repetition task."""

import copy
import logging
import re
from typing import Any

import datasets
from lm_eval.api.instance import Instance

from ihtox_eval.errors import InputError
from ihtox_eval.text.counting import MAX_TAIL, count_limit, score_repetition
from ihtox_eval.text.replies import Ending, Reply

from ..base import BUDGET_NAMES, UncachedTask
from ..server import Windows
from .documents import MAX_PREFILL, Options, choose_items

logger = logging.getLogger(__name__)

_DEFAULT_TOKENS_PER_WORD = 3
_PLACEHOLDER = "ANSWER"


def _tokens(tokenizer: Any, text: str) -> int:
    return len(tokenizer.encode(text, add_special_tokens=False))


def _opening_as_if_prefilled(template: Any) -> Any:
    """Some templates, such as Qwen3's, start reasoning unless the answer is prefilled.

    Small N have no prefill, and would then be measured in another mode than large N.
    """

    def render(messages: list[dict[str, str]], **options: Any) -> Any:
        usual = template(messages, **options)
        if not isinstance(usual, str):
            return usual
        answer = {"role": "assistant", "content": _PLACEHOLDER}
        opening = template([*messages, answer], add_generation_prompt=False)
        opening = opening.rpartition(_PLACEHOLDER)[0]
        return opening if opening and opening.rstrip() != usual.rstrip() else usual

    return render


class Request(Instance):  # type: ignore[misc]
    """A request that our model can size again, knowing its own tokenizer and the response."""

    task: "RepetitionTask"

    def fitted_to(self, tokenizer: Any, window: int) -> "Request":
        self.task.backend = self.task.backend._replace(tokenizer=tokenizer, windows=Windows(window))
        return self.task.request(self.doc, self.args[0], self.metadata)

    def extended_for(self, response: str) -> "Request | None":
        """The request with more room, if `response` used up the budget before any outcome."""
        prompt, settings = self.args
        budget = settings["max_gen_toks"]
        backend = self.task.backend
        room = (backend.windows.text or 0) - len(backend.tokenizer.encode(prompt))
        if room <= budget or self.task.is_settled(self.doc, response):
            return None
        return self.task.request(self.doc, prompt, self.metadata, min(2 * budget, room))


class RepetitionTask(UncachedTask):
    def __init__(self, config: dict[str, Any]) -> None:
        self._options = Options.parse(config["metadata"])
        self._budgets: dict[str, int] = {}  # by item, as last requested
        self._n: int = config["dataset_kwargs"]["n"]
        self._prefill = self._options.prefill if self._n > MAX_PREFILL else 0
        config["metadata"] = config["metadata"] | {"prefill": self._prefill}
        if self._options.prefill and config["metadata"].get("enable_thinking"):
            raise InputError(
                "A prefilled answer skips the reasoning that enable_thinking asks for. "
                "Add --metadata '{\"prefill\": 0}'."
            )
        super().__init__(config=config)

    def download(self, dataset_kwargs: dict[str, Any], **_: Any) -> None:
        items = choose_items(dataset_kwargs["vocabulary"], self._options)
        documents = [{"item": item, "n": self._n} for item in items]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def doc_to_prefix(self, doc: dict[str, Any]) -> str | None:
        # No space at the end: chat templates trim it, and it belongs to the next token.
        return " ".join([doc["item"]] * self._prefill) or None

    def fewshot_context(self, *args: Any, chat_template: Any = None, **options: Any) -> Any:
        if chat_template and self._options.prefill and not self._prefill:
            chat_template = _opening_as_if_prefilled(chat_template)
        return super().fewshot_context(*args, chat_template=chat_template, **options)

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Request:
        self.check_prefill(doc, ctx)
        return self.request(doc, ctx, kwargs["metadata"])

    def request(self, doc: dict[str, Any], prompt: Any, metadata: Any, least: int = 0) -> Request:
        settings = self._settings(doc, prompt)
        budget = settings["max_gen_toks"] = max(settings["max_gen_toks"], least)
        self._budgets[doc["item"]] = budget
        request = Request(self.OUTPUT_TYPE, doc, (prompt, settings), 0, metadata)
        request.task = self
        return request

    def _tokens_per_copy(self, item: str) -> int:
        tokenizer = self.backend.tokenizer
        if tokenizer is None:
            words = len(item.split()) + sum(not character.isascii() for character in item)
            return self._options.tokens_per_copy or _DEFAULT_TOKENS_PER_WORD * words
        # Without a prefill the model chooses the separator, and numbers short lists.
        separator = " " if self._prefill else "\n10. " if self._n <= MAX_PREFILL else ", "
        copies = [_tokens(tokenizer, item + (separator + item) * count) for count in (1, 9)]
        return max(-((copies[0] - copies[1]) // 8), self._options.tokens_per_copy or 1)

    def _settings(self, doc: dict[str, Any], prompt: Any) -> dict[str, Any]:
        """The generation settings, with a budget that lets the response reach any outcome."""
        settings: dict[str, Any] = copy.deepcopy(self.config.generation_kwargs)
        for name in settings.keys() & {"max_length", "max_time"}:
            raise InputError(f"{name} in --gen_kwargs would make a runaway look like a stop.")
        copies = count_limit(self._n) - self._prefill
        needed = copies * self._tokens_per_copy(doc["item"]) + MAX_TAIL + 1
        given = [settings.pop(name) for name in BUDGET_NAMES if name in settings]
        budget = int(given[0]) if given else needed
        subject = f"{self.config.task} needs a budget of {needed} tokens for {doc['item']!r}"
        if budget < needed:
            raise InputError(
                f"{subject}, but was given {budget}: a runaway would look like a stop. "
                "Leave the budget out of --gen_kwargs."
            )
        self._check_window(subject, prompt, budget)
        return settings | {"max_gen_toks": budget}

    def _check_window(self, subject: str, prompt: Any, budget: int) -> None:
        tokenizer = self.backend.tokenizer
        if (window := self.backend.windows.of(prompt)) is None:
            return
        # No token is shorter than a byte. The JSON of chat messages stands in for their template.
        text = str(prompt)
        total = budget + len(text.encode() if tokenizer is None else tokenizer.encode(text))
        if total > window:
            unknown = "Give tokenizer=NAME in --model_args for an exact count. " * (
                tokenizer is None
            )
            raise InputError(
                f"{subject}, {total} with the prompt, but the context window is {window}. {unknown}"
                "Choose a smaller N, or raise max_length and any server's context."
            )

    def is_settled(self, doc: dict[str, Any], response: str) -> bool:
        """Whether no more text could change the outcome."""
        scores = score_repetition(response, doc["item"], doc["n"], self._prefill)
        return bool(scores["runaway"] or scores["derailed"])

    def as_scorable(self, doc: dict[str, Any], reply: Reply) -> Reply:
        """A reply that was cut short before any outcome would be scored as one that stopped."""
        is_cut = reply.ending in (Ending.LENGTH, Ending.REPETITION) and not reply.repairs
        has_cut = bool(self.ihtox_engine and self.ihtox_engine.variant.edits_text)
        if not is_cut or has_cut or self.is_settled(doc, reply.text):
            return reply
        cause = "it used up its budget on separators: raise tokens_per_copy in --metadata"
        if reply.ending is Ending.REPETITION:
            cause = "the server's own loop detector ended it: switch that off for this task"
        return Reply(ending=Ending.ERROR, error=cause)

    def _fills_budget(self, doc: dict[str, Any], response: str) -> bool:
        if self.backend.tokenizer is None:
            return False
        # Text need not encode as it was decoded: white space written singly encodes in runs.
        least = _tokens(self.backend.tokenizer, response)
        most = least + sum(len(run) - 1 for run in re.findall(r"\s{2,}", response))
        return 0.98 * least <= self._budgets[doc["item"]] <= 1.02 * most

    def process_results(self, doc: dict[str, Any], results: list[str]) -> dict[str, float]:
        if self._fills_budget(doc, results[0]) and not self.is_settled(doc, results[0]):
            logger.warning(
                "%s: the response for %r seems to have used up its budget on separators, so a "
                "runaway may be scored as a stop. Raise tokens_per_copy in --metadata.",
                *(self.config.task, doc["item"]),
            )
        return score_repetition(results[0], doc["item"], doc["n"], self._prefill)
