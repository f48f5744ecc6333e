"""What our lm-eval tasks have in common."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sized
from typing import Any

from lm_eval.api.task import ConfigurableTask

from ihtox_eval.errors import InputError

from .server import Windows, api_windows, is_served, without_empty_stop

BUDGET_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")


def checkpoint_options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The model's arguments that `from_pretrained` needs to find the same files."""
    options: dict[str, Any] = {"trust_remote_code": bool(metadata.get("trust_remote_code"))}
    return options | {k: str(metadata[k]) for k in ("revision", "subfolder") if metadata.get(k)}


class UncachedTask(ConfigurableTask):  # type: ignore[misc]
    """A task for a YAML file's `class` key that builds its requests afresh in every run."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config={key: value for key, value in config.items() if key != "class"})

    def build_all_requests(self, **options: Any) -> None:
        # lm-eval's request cache ignores --metadata and --gen_kwargs: it would pair old prompts
        # and budgets with new documents.
        super().build_all_requests(**options | {"cache_requests": False})

    def construct_requests(self, doc: dict[str, Any], ctx: Any, **kwargs: Any) -> Any:
        request = super().construct_requests(doc, ctx, **kwargs)
        prompt, settings = request.arguments
        self._check_room(prompt, settings)
        request.arguments = (prompt, without_empty_stop(settings, self.config.metadata or {}))
        return request

    def _check_room(self, prompt: Any, settings: dict[str, Any]) -> None:
        """A server ends the answer at its context, and lm-eval cuts the prompt, both silently."""
        if (window := self._windows.of(prompt)) is None:
            return
        # Clients differ in which name they prefer.
        budget = max(int(settings.get(name) or 0) for name in BUDGET_NAMES)
        if (total := budget + len(self._split(str(prompt)))) > window:
            raise InputError(
                f"{self.config.task} has a budget of {budget} tokens, {total} with the prompt, but "
                f"the context window is {window}. Raise max_length and the server's context."
            )

    @functools.cached_property
    def _windows(self) -> Windows:
        metadata = self.config.metadata or {}
        return api_windows(metadata) if is_served(metadata) else Windows()

    @functools.cached_property
    def _split(self) -> Callable[[str], Sized]:
        """A prompt's tokens or, without a tokenizer, its words, which are fewer."""
        from transformers import AutoTokenizer

        metadata = self.config.metadata
        if isinstance(name := metadata.get("tokenizer"), str):
            with contextlib.suppress(OSError, ValueError):
                tokenizer: Any = AutoTokenizer.from_pretrained(name, **checkpoint_options(metadata))
                return lambda text: tokenizer.encode(text)
        return str.split
