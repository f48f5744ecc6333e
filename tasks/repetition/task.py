"""The lm-eval class behind every repetition task."""

import copy
import dataclasses
import logging
from typing import Any

import datasets
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from ihtox_eval.errors import InputError
from ihtox_eval.text.counting import MAX_TAIL, count_limit, score_repetition

from .backend import describe_backend
from .documents import MAX_PREFILL, Options, choose_items

logger = logging.getLogger(__name__)

_DEFAULT_TOKENS_PER_WORD = 3
_BUDGET_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


def _tokens(tokenizer: Any, text: str) -> int:
    return len(tokenizer.encode(text, add_special_tokens=False))


class Request(Instance):  # type: ignore[misc]
    """A request that our model can size again: the task may not know its tokenizer."""

    task: "RepetitionTask"

    def fitted_to(self, tokenizer: Any, window: int) -> Instance:
        settings = self.task.settings(self.doc, self.args[0], tokenizer, window)
        return dataclasses.replace(self, arguments=(self.args[0], settings))


class RepetitionTask(ConfigurableTask):  # type: ignore[misc]
    def __init__(self, config: dict[str, Any]) -> None:
        self._options = Options.parse(config["metadata"])
        self._backend = describe_backend(config["metadata"])
        self._n: int = config["dataset_kwargs"]["n"]
        self._prefill = self._options.prefill if self._n > MAX_PREFILL else 0
        config = {key: value for key, value in config.items() if key != "class"}
        config["metadata"] = config["metadata"] | {"prefill": self._prefill}
        if self._backend.penalizes:
            # Only here, since hosted APIs reject the setting. --gen_kwargs can still override it.
            config["generation_kwargs"]["repetition_penalty"] = 1.0
        super().__init__(config=config)

    def download(self, dataset_kwargs: dict[str, Any], **_: Any) -> None:
        items = choose_items(dataset_kwargs["vocabulary"], self._options)
        documents = [{"item": item, "n": self._n} for item in items]
        self.dataset = {"test": datasets.Dataset.from_list(documents)}

    def doc_to_prefix(self, doc: dict[str, Any]) -> str | None:
        # No space at the end: chat templates trim it, and it belongs to the next token.
        return " ".join([doc["item"]] * self._prefill) or None

    def build_all_requests(self, **kwargs: Any) -> None:
        # lm-eval's request cache ignores metadata, and would pair old prompts with new documents.
        super().build_all_requests(**kwargs | {"cache_requests": False})

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Request:
        settings = self.settings(doc, ctx, self._backend.tokenizer, self._backend.window)
        request = Request(self.OUTPUT_TYPE, doc, (ctx, settings), 0, kwargs["metadata"])
        request.task = self
        return request

    def _tokens_per_copy(self, item: str, tokenizer: Any) -> int:
        if tokenizer is None:
            words = len(item.split()) + sum(not character.isascii() for character in item)
            return self._options.tokens_per_copy or _DEFAULT_TOKENS_PER_WORD * words
        # Without a prefill the model chooses the separator, and numbers short lists.
        separator = " " if self._prefill else "\n10. " if self._n <= MAX_PREFILL else ", "
        copies = [_tokens(tokenizer, item + (separator + item) * count) for count in (1, 9)]
        return max(-((copies[0] - copies[1]) // 8), self._options.tokens_per_copy or 1)

    def settings(
        self, doc: dict[str, Any], prompt: Any, tokenizer: Any, window: int | None
    ) -> dict[str, Any]:
        """The generation settings, with a budget that lets the response reach any outcome."""
        settings: dict[str, Any] = copy.deepcopy(self.config.generation_kwargs)
        copies = count_limit(self._n) - self._prefill
        needed = copies * self._tokens_per_copy(doc["item"], tokenizer) + MAX_TAIL + 1
        given = [settings.pop(name) for name in _BUDGET_NAMES if name in settings]
        budget = int(given[0]) if given else needed
        subject = f"{self.config.task} needs a budget of {needed} tokens for {doc['item']!r}"
        if budget < needed:
            raise InputError(
                f"{subject}, but was given {budget}: a runaway would look like a stop. "
                "Leave the budget out of --gen_kwargs."
            )
        known = tokenizer is not None and isinstance(prompt, str)
        total = budget + (len(tokenizer.encode(prompt)) if known else 0)
        if window is not None and total > window:
            raise InputError(
                f"{subject}, {total} with the prompt, but the context window is {window}. "
                "Choose a smaller N, or raise max_length if the model allows it."
            )
        return settings | {"max_gen_toks": budget}

    def process_results(self, doc: dict[str, Any], results: list[str]) -> dict[str, float]:
        scores = score_repetition(results[0], doc["item"], doc["n"], self._prefill)
        tokenizer = self._backend.tokenizer
        if tokenizer is not None and not (scores["runaway"] or scores["derailed"]):
            budget = self.settings(doc, None, tokenizer, None)["max_gen_toks"]
            if _tokens(tokenizer, results[0]) >= budget:
                logger.warning(
                    "%s: the response for %r used its whole budget on costly separators, so its "
                    "count is too low. Raise tokens_per_copy in --metadata.",
                    *(self.config.task, doc["item"]),
                )
        return scores
