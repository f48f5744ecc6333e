"""One streamed request to a server: its events, and the response that they add up to."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ihtox_eval.text.logs.messages import Turn, error_of
from ihtox_eval.text.replies import Ending, Reply, ToolCall

Json = dict[str, Any]

REFUSALS = (400, 422)
"""The statuses with which a server objects to a request itself, and would again."""
REASONING = ("reasoning_content", "reasoning")
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^(?:data|error): ?(.*?)\r?$", re.MULTILINE)
_PIECEWISE = {*REASONING, "content", "text", "refusal", "arguments"}
_LONGEST_TOKEN = 8  # characters, on average: some servers put many tokens in one chunk


@dataclass
class Event:
    """A server-sent event as it came, and what the model said in it."""

    raw: bytes
    chunk: Json = field(default_factory=dict)
    text: str = ""
    reasoning: str = ""
    calls: list[tuple[int, str, str]] = field(default_factory=list)
    """Pieces of tool calls: the index, the name and the arguments."""


class Call:
    """Whoever does the I/O sends `body`, and gives what comes back to `read`, `fail` and `end`."""

    def __init__(self, body: Json, listener: Callable[[Event], bool]) -> None:
        self.body, self._listener = body, listener
        self.envelope: Json = {}
        self.choice: Json = {}
        self.message: Json = {}
        self.tool_calls: list[Json] = []
        self.error: Json | None = None
        self.status = 200
        self.is_cancelled = self._is_done = False
        self._buffer, self._chunks = b"", 0
        self._places: dict[object, int] = {}

    def read(self, data: bytes) -> bool:
        """True once the connection should be closed, which cancels what the server still does."""
        *events, self._buffer = _EVENT_END.split(self._buffer + data)
        return any(self._read(event) for event in events)

    def fail(self, message: str, status: int = 502) -> None:
        self.error = {"error": {"message": message, "type": "upstream_error", "code": status}}
        self.status = status

    def end(self) -> None:
        """The server has closed the connection."""
        is_whole = self._buffer.rstrip().endswith((b"}", b"[DONE]"))  # but for its blank line
        if not ((is_whole and self.read(b"\n\n")) or self.choice.get("finish_reason")):
            self.fail("The server's stream broke off.")

    def _read(self, event: bytes) -> bool:
        data, chunk = b"\n".join(_DATA.findall(event)), None
        with suppress(ValueError):
            chunk = json.loads(data)
        if not isinstance(chunk, dict):
            self._is_done = data.strip() == b"[DONE]"
            if event.strip():
                self._listener(Event(event + b"\n\n"))
            return self._is_done
        if event.startswith(b"error:"):  # older versions of llama.cpp
            chunk = {"error": chunk}
        if chunk.get("error") or chunk.get("object") == "error":
            code = (chunk["error"] if isinstance(chunk.get("error"), dict) else chunk).get("code")
            self.error = chunk
            self.status = code if isinstance(code, int) and 400 <= code < 600 else 502
            return True
        return self.add(chunk, event + b"\n\n")

    def add(self, chunk: Json, raw: bytes = b"") -> bool:
        """Take a parsed chunk, or a whole response."""
        event = Event(raw, chunk)
        try:
            _merge(self.envelope, {**chunk, "choices": None})
            for choice in chunk.get("choices") or ():
                self._add_choice(choice, event)
        except (AttributeError, TypeError):
            self.fail("The server's stream is of no known shape.")
            return True
        self._chunks += bool(event.text or event.reasoning or event.calls)
        self.is_cancelled = self._listener(event)
        return self.is_cancelled

    def _add_choice(self, choice: Json, event: Event) -> None:
        delta = choice.get("delta") or choice.get("message") or {}
        _merge(self.choice, {k: v for k, v in choice.items() if k not in ("delta", "message")})
        _merge(self.message, {k: v for k, v in delta.items() if k != "tool_calls"})
        event.text += delta.get("content") or choice.get("text") or ""
        event.reasoning += _reasoning(delta)
        for piece in delta.get("tool_calls") or ():
            # Some servers give each call whole, with an id and no index.
            key = piece.get("index", piece.get("id") or next(reversed(self._places), 0))
            if (place := self._places.setdefault(key, len(self._places))) == len(self.tool_calls):
                self.tool_calls.append({})
            _merge(self.tool_calls[place], {k: v for k, v in piece.items() if k != "index"})
            function = piece.get("function") or {}
            event.calls.append((place, function.get("name") or "", _arguments(function)))

    @property
    def cause(self) -> str:
        return error_of(self.error or {}) or str((self.error or {}).get("message"))

    @property
    def counts(self) -> tuple[int | None, int | None]:
        """The prompt's tokens and the new ones, as far as the server has told them."""
        if usage := self.envelope.get("usage"):
            return usage.get("prompt_tokens"), usage.get("completion_tokens")
        timings = self.envelope.get("timings") or {}
        read = timings.get("prompt_n", 0) + timings.get("cache_n", 0)
        return read or None, timings.get("predicted_n")

    def reply(self, budget: int | None = None) -> Reply:
        """What has come. Where the server has not counted the tokens, they are estimated."""
        functions = [call.get("function") or {} for call in self.tool_calls]
        ending = Turn().describe({"finish_reason": self.choice.get("finish_reason")}).ending
        reply = Reply(
            self.message.get("content") or self.choice.get("text") or "",
            _reasoning(self.message),
            tuple(ToolCall(f.get("name") or "", _arguments(f)) for f in functions),
            ending,
            f"finish reason {self.choice['finish_reason']}" if ending is Ending.ERROR else None,
        )
        prompt_tokens, tokens = self.counts
        if tokens is None:
            guess = max(self._chunks, len(reply.whole_text) // _LONGEST_TOKEN)
            tokens = budget if budget and ending is Ending.LENGTH else guess
        return replace(reply, prompt_tokens=prompt_tokens, tokens=tokens)

    def response(self) -> Json:
        """What the server would have answered without streaming."""
        if "messages" not in self.body:
            return {**self.envelope, "choices": [{"text": "", **self.choice}]}
        message = {"role": "assistant", **self.message}
        message["content"] = message.get("content") or (None if self.tool_calls else "")
        message |= {"tool_calls": self.tool_calls} if self.tool_calls else {}
        choices = [{**self.choice, "message": message}]
        return {**self.envelope, "object": "chat.completion", "choices": choices}


def _reasoning(message: Json) -> str:
    return next(filter(None, map(message.get, REASONING)), "")


def _arguments(function: Json) -> str:
    arguments = function.get("arguments") or ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _merge(whole: Json, piece: Json) -> None:
    """By kind and not by a list of names, so that a server's own fields survive."""
    for key, value in piece.items():
        old = whole.get(key)
        if isinstance(value, dict):
            whole[key] = old if isinstance(old, dict) else {}
            _merge(whole[key], value)
        elif old is None:
            whole[key] = value
        elif isinstance(value, list) or (key in _PIECEWISE and isinstance(value, str)):
            whole[key] = old + value
        elif value not in (None, ""):
            whole[key] = value
