"""Whether a server honours a field. Many ignore one that they do not know, without an error.

Each probe sets the field to an extreme, on a few tokens, and looks for the effect.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.io.server import ServerError
from ihtox_eval.remedies.base import Remedy
from ihtox_eval.text.replies import Ending, Reply

# One gives a penalty something to act on. The other leaves the model a real choice of words.
_PROMPTS = (
    "Say this again, word for word: the red fox ran, the red fox ran, the red fox ran, the red fox",
    "Tell a strange story about a robot.",
)
_TOKENS = 32
_START = 60  # characters
_LOWEST = -0.9  # `transformers serve` adds 1 to a frequency penalty, and refuses a sum below 0
_HOT = {"temperature": 2.0, "seed": 1}
_ONE_TOKEN_LEFT = {"top_k": 1, "top_p": 0.001, "min_p": 1.0}
_TOOL = {"name": "tell", "description": "Tells a story.", "parameters": {"type": "object"}}
_TOOLS = {"tools": [{"type": "function", "function": _TOOL}]}
_CHOICES = {"required": "required", "function": {"type": "function", "function": {"name": "tell"}}}
_GREETING = {"max_tokens": 256}  # room to end, after any reasoning
_SHORT = {"type": "object", "properties": {}, "additionalProperties": False}
_FORMATS = {"json_schema": {"json_schema": {"name": "story", "schema": _SHORT}}}


class _RefusedError(Exception):
    pass


class Probes:
    def __init__(self, send: Callable[[dict[str, Any]], Reply]) -> None:
        self._send = send
        self.name_of = functools.cache(self._name_of)
        self.objection = functools.cache(self._objection)

    def _name_of(self, remedy: type[Remedy]) -> tuple[str | None, str]:
        """What the server calls a remedy's first setting; or None, and why."""
        why = f"ignores {' and '.join(remedy.on_servers)}"
        for name in remedy.on_servers:
            try:
                for extreme in remedy.extremes:
                    if self._acts(remedy.model_construct(**extreme).as_request(name), name):
                        return name, ""
            except _RefusedError as error:
                why = f"refuses {name} ({error})"
        return None, f"the server {why}"

    def _acts(self, fields: Mapping[str, Any], name: str) -> bool:
        try:
            return self._changes(fields)
        except _RefusedError:
            if fields[name] >= _LOWEST:
                raise
        return self._changes({**fields, name: _LOWEST})

    def _objection(self, field: str, kind: str | None = None) -> str | None:
        """What is wrong with sending a field of a request. `kind` is its value or its type."""
        try:
            return None if self._honours(field, kind) else f"the server ignores `{field}`"
        except _RefusedError as error:
            return f"the server refuses `{field}` ({error})"

    def _honours(self, field: str, kind: str | None) -> bool:
        story = _PROMPTS[1]
        match field:
            case "temperature":
                return self._changes(_HOT)
            case "seed":
                return self._ask(story, _HOT).whole_text == self._ask(story, _HOT).whole_text
            case "top_k" | "top_p" | "min_p":
                # By the story alone, and its start: rounding may differ between the two.
                text = self._ask(story, _HOT | {field: _ONE_TOKEN_LEFT[field]}).whole_text
                return any(text[:_START] == usual[:_START] for usual in self._usual[1])
            case "tools":
                plain, given = (self._ask(story, f).prompt_tokens for f in ({}, _TOOLS))
                return plain is None or given != plain
            case "tool_choice" if kind in _CHOICES:
                # llama.cpp allows text before the call, so only a reply that has ended tells.
                reply = self._ask("Say hello.", _TOOLS | _GREETING | {field: _CHOICES[str(kind)]})
                return bool(reply.tool_calls) or reply.ending is not Ending.STOP
            case "response_format":
                wanted = {"type": kind, **_FORMATS.get(str(kind), {})}
                # Nothing can be told if the few tokens went into reasoning.
                text = self._ask(story, {field: wanted}).text.lstrip()
                return kind == "text" or text[:1] in ("", "{", "[", "`")
        return True

    @functools.cached_property
    def _usual(self) -> list[set[str]]:
        """Twice, since a server's cache can change its rounding."""
        return [{self._ask(prompt, {}).whole_text for _ in range(2)} for prompt in _PROMPTS]

    def _changes(self, fields: Mapping[str, Any]) -> bool:
        if min(map(len, self._usual)) > 1:
            raise InputError(
                "The server answers one greedy request in several ways, so we cannot tell which "
                "fields it ignores. To send them unchecked, add --model-args probe=false."
            )
        pairs = zip(_PROMPTS, self._usual, strict=True)
        return any(len(u) == 1 and self._ask(p, fields).whole_text not in u for p, u in pairs)

    def _ask(self, prompt: str, fields: Mapping[str, Any]) -> Reply:
        messages = [{"role": "user", "content": prompt}]
        request = {"messages": messages, "max_tokens": _TOKENS, "temperature": 0, **fields}
        try:
            return self._send(request)
        except ServerError as error:
            if fields and error.status in (200, 400, 422):
                raise _RefusedError(error) from None
            raise InputError(f"A test request to the server failed: {error}.") from None
