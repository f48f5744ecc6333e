"""Joining the chunks of a stream into the response that the server gives without streaming."""

import json
from collections import defaultdict
from typing import Any

Json = dict[str, Any]

REASONING = ("reasoning_content", "reasoning")
_TEXTS = {*REASONING, "content", "text", "thinking", "refusal", "arguments", "summary"}
_LABELS = {"role", "id", "type", "format", "channel"}
_STREAM_ONLY = ("choices", "obfuscation")


class ShapeError(Exception):
    """A chunk that we cannot be sure to read as the server means it."""


class Joined:
    """The first choice of a stream. Fields are joined by kind, so a server's own ones survive."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.choice: Json = {}
        self._deltas, self._texts = _Deltas(), list[str]()
        self._calls: list[_Deltas] = []
        self._places: dict[object, int] = {}  # of the latest call with each index or id

    def add(self, chunk: Json) -> tuple[str, str, list[tuple[int, str, str]]]:
        """The text and reasoning in a chunk, and the index, name and arguments of its calls."""
        _update(self.envelope, {k: v for k, v in chunk.items() if k not in _STREAM_ONLY})
        choices = chunk.get("choices") or [{}]
        if len(choices) > 1 or choices[0].get("index"):
            raise ShapeError("several choices")
        choice = choices[0]
        # Some servers repeat the whole message so far beside each delta.
        if "delta" not in choice and choice.get("message") and self._deltas.has("content"):
            raise ShapeError("a whole message after its pieces")
        delta = choice.get("delta" if "delta" in choice else "message") or {}
        text = delta.get("content") or choice.get("text") or ""
        reasoning = next(filter(None, map(delta.get, REASONING)), "")
        if not (isinstance(text, str) and isinstance(reasoning, str)):
            raise ShapeError("content that is not text")
        said = ("delta", "message", "text")
        _update(self.choice, {k: v for k, v in choice.items() if k not in said})
        self._deltas.add({k: v for k, v in delta.items() if k != "tool_calls"})
        self._texts += [choice["text"]] if choice.get("text") else []
        return text, reasoning, [self._add_call(piece) for piece in delta.get("tool_calls") or ()]

    def _add_call(self, piece: Json) -> tuple[int, str, str]:
        function = piece.get("function") or {}
        name, arguments = function.get("name") or "", as_text(function.get("arguments"))
        # Some servers give each call whole, with an id and no index.
        key = piece.get("index")
        key = piece.get("id") or next(reversed(self._places), 0) if key is None else key
        if key not in self._places or (name and self._is_another(key, piece, arguments)):
            self._places[key] = len(self._calls)
            self._calls.append(_Deltas())
        self._calls[self._places[key]].add({k: v for k, v in piece.items() if k != "index"})
        return self._places[key], name, arguments

    def _is_another(self, key: object, piece: Json, arguments: str) -> bool:
        """Others put every call at index 0."""
        call = self._calls[self._places[key]]
        is_new = piece["id"] != call.last("id") if piece.get("id") else arguments.startswith("{")
        if not is_new:
            return False
        # Some give every piece of one call a new id.
        so_far = as_text((call.value().get("function") or {}).get("arguments"))
        try:
            return bool(piece.get("id") and not so_far) or json.loads(so_far) is not None
        except ValueError:
            return False

    @property
    def text(self) -> str:
        """Of the older endpoint, which has no messages."""
        return "".join(self._texts)

    @property
    def message(self) -> Json:
        return self._deltas.value()

    @property
    def tool_calls(self) -> list[Json]:
        return [call.value() for call in self._calls]

    @property
    def reasoning_names(self) -> list[str]:
        """What this server calls the reasoning."""
        return [name for name in REASONING if self._deltas.has(name)]


def as_text(arguments: object) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments)


class _Deltas:
    """Values are only collected, so a chunk costs the same however many came before."""

    def __init__(self) -> None:
        self._values: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            values = self._values[key]
            if value is not None and (value != "" or not values):
                values.append(value)

    def has(self, key: str) -> bool:
        return bool(self.last(key))

    def last(self, key: str) -> Any:
        return (self._values.get(key) or [None])[-1]

    def value(self) -> Json:
        return {key: _joined(key, values) for key, values in self._values.items()}


def _joined(key: str, values: list[Any]) -> Any:
    if len(values := [value for value in values if value != ""] or values) < 2:
        return values[0] if values else None
    if all(isinstance(value, dict) for value in values):
        inner = _Deltas()
        for value in values:
            inner.add(value)
        return inner.value()
    if all(isinstance(value, list) for value in values):
        return _joined_lists(values)
    if all(isinstance(value, str) for value in values) and key not in _LABELS:
        # A field that we do not know is a label if it never changes, and otherwise text.
        return values[0] if key not in _TEXTS and len(set(values)) == 1 else "".join(values)
    return values[-1]


def _joined_lists(lists: list[list[Any]]) -> list[Any]:
    items = [item for one in lists for item in one]
    if not all(isinstance(item, dict) and "index" in item for item in items):
        whole: list[Any] = []
        for one in lists:
            whole = _extended(whole, one)
        return whole
    blocks: defaultdict[str, list[Json]] = defaultdict(list)  # such as OpenRouter's of reasoning
    for item in items:
        blocks[f"{item['index']} {item.get('type')}"].append(item)
    return [_joined("", pieces) for pieces in blocks.values()]


def _extended(old: list[Any], new: list[Any]) -> list[Any]:
    """A server may send a list's new entries, or all of them each time."""
    if new[: len(old)] == old:
        return list(new)
    old += new
    return old


def _update(whole: Json, piece: Json) -> None:
    """Around the message, each chunk gives a field's latest value."""
    for key, value in piece.items():
        old = whole.get(key)
        if isinstance(value, dict):
            whole[key] = old if isinstance(old, dict) else {}
            _update(whole[key], value)
        elif isinstance(value, list):
            whole[key] = _extended(old if isinstance(old, list) else [], value)
        elif old is None or value not in (None, "", 0):
            whole[key] = value
