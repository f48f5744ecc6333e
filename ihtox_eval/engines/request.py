"""A prompt as an engine gets it: rendered for the model, with its generation settings."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ihtox_eval.text.replies import Reply

BUDGET_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
"""lm-eval takes any of these for the token budget. The first one given counts."""
_DEFAULT_BUDGET = 256


class Chat(NamedTuple):
    """Chat messages as JSON, in the shape in which lm-eval's samples store them."""

    prompt: str

    def encode(self, *arguments: Any) -> bytes:
        """lm-eval hashes each context with this."""
        return self.prompt.encode(*arguments)


@dataclass(frozen=True)
class Request:
    context: Any
    """Text to continue, or chat messages for an engine that takes them."""
    settings: dict[str, Any]
    """Under the names of lm-eval's `generation_kwargs`."""
    task: str = ""
    doc: Mapping[str, Any] = field(default_factory=dict)
    extend: Callable[[str], "Request | None"] | None = None
    """From a reply that ran out of budget to this request with a larger one, if that would help."""
    check: Callable[[Reply], Reply] | None = None
    """Turns a reply that its task would score wrongly into a failed one."""
    untouched: Reply | None = None
    """The baseline's reply, if it can stand for the variant's first attempt."""

    @property
    def key(self) -> str:
        return key_of(self.context, self.settings)

    @property
    def document_key(self) -> str:
        """Differs where a prompt is asked twice, since a server may answer it in two ways."""
        return key_of(self.context, self.settings, self.doc)

    @property
    def budget(self) -> int:
        given = (self.settings.get(name) for name in BUDGET_NAMES)
        return int(next((budget for budget in given if budget is not None), _DEFAULT_BUDGET))

    @property
    def stops(self) -> list[str]:
        until = self.settings.get("until") or []
        return [until] if isinstance(until, str) else list(until)

    @property
    def options(self) -> dict[str, Any]:
        """The settings other than the budget and the stops. `do_sample` is always among them."""
        options = {k: v for k, v in self.settings.items() if k not in (*BUDGET_NAMES, "until")}
        if options.get("do_sample") is None:
            return options | {"do_sample": float(options.get("temperature", 0)) > 0}
        return options if options["do_sample"] else options | {"temperature": 0.0}


def key_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def cut_at_stops(text: str, stops: Sequence[str], end_of_reasoning: str | None = None) -> str:
    """The answer in generated text: after any reasoning, and before the first stop string."""
    if end_of_reasoning:
        text = text.rpartition(end_of_reasoning)[2].lstrip()
    for stop in filter(None, stops):
        text = text.partition(stop)[0]
    return text
