"""What our lm-eval tasks have in common."""

import logging
from typing import Any

from lm_eval.api.task import ConfigurableTask

from ihtox_eval.engines.base import Engine
from ihtox_eval.errors import InputError
from ihtox_eval.io.credentials import without_secrets
from ihtox_eval.text.replies import Reply

from .backend import describe_backend
from .server import is_served

logger = logging.getLogger(__name__)

BUDGET_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


class UncachedTask(ConfigurableTask):  # type: ignore[misc]
    """A task for a YAML file's `class` key that builds its requests afresh in every run."""

    ihtox_engine: Engine | None = None  # set for the length of an evaluation
    counts_tokens = True  # false where the engine's word on why a reply ended is enough

    def __init__(self, config: dict[str, Any]) -> None:
        self.backend = describe_backend(config.get("metadata") or {}, self.counts_tokens)
        if self.backend.penalizes:
            # The engine hides it anyway. Named here, it is recorded and is part of cache keys.
            config["generation_kwargs"]["repetition_penalty"] = 1.0
        super().__init__(config={key: value for key, value in config.items() if key != "class"})

    def dump_config(self) -> Any:
        # Results store this, and lm-eval has added the model's arguments to the metadata.
        return without_secrets(super().dump_config())

    def build_all_requests(self, **options: Any) -> None:
        # lm-eval's request cache ignores --metadata and --gen_kwargs: it would pair old prompts
        # and budgets with new documents.
        super().build_all_requests(**options | {"cache_requests": False})

    def apply_filters(self) -> None:
        if self.ihtox_engine is None:
            logger.warning(
                "%s cannot tell failed requests from empty answers. Call ihtox_eval.register() "
                "before you import lm-eval's `evaluate`.",
                self.config.task,
            )
        super().apply_filters()

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Any:
        self.check_prefill(doc, ctx)
        request = super().construct_requests(doc, ctx, **kwargs)
        self._check_room(*request.arguments)
        return request

    def as_scorable(self, doc: dict[str, Any], reply: Reply) -> Reply:
        """`reply`, or a failed one if scoring it would give a wrong result."""
        return reply

    def check_prefill(self, doc: dict[str, Any], prompt: Any) -> None:
        if self.doc_to_prefix(doc) and not isinstance(prompt, str):
            raise InputError(
                "The prompt goes out as chat messages, and a chat API can't continue a prefilled "
                "answer. Add --metadata '{\"prefill\": 0}', or see docs/servers.md."
            )

    def _check_room(self, prompt: Any, settings: dict[str, Any]) -> None:
        """A server ends the answer at its context without an error, and `hf` cuts the prompt."""
        # Clients differ in which name they prefer.
        budget = max(int(settings.get(name) or 0) for name in BUDGET_NAMES)
        room = self.ihtox_engine.room_after(prompt) if self.ihtox_engine else None
        if room is not None and room < budget:
            raise InputError(
                f"the model's context has room for {max(room, 0)} tokens after this prompt, "
                f"and the budget is {budget}. Lower the budget, or shorten the prompt"
            )
        window, tokenizer = self.backend.windows.of(prompt), self.backend.tokenizer
        if window is None or not is_served(self.config.metadata or {}):
            return
        # Without a tokenizer we count words, which are fewer.
        pieces = str(prompt).split() if tokenizer is None else tokenizer.encode(str(prompt))
        if (total := budget + len(pieces)) > window:
            raise InputError(
                f"{self.config.task} has a budget of {budget} tokens, {total} with the prompt, but "
                f"the context window is {window}. Raise max_length and the server's context."
            )
