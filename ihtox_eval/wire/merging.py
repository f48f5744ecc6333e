"""Merging the JSON of a stream's chunks by its types, so that a server's own fields survive."""

from collections import defaultdict
from typing import Any

from ihtox_eval.wire.messages import REASONING
from ihtox_eval.wire.values import Json

_TEXTS = {*REASONING, "content", "text", "refusal", "arguments", "input", "summary"}
_LABELS = {"role", "id", "type", "format", "channel"}


class MergedDeltas:
    """Objects whose texts arrive in pieces. They are only collected until `value` is called."""

    def __init__(self) -> None:
        self._values: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, delta: Json, without: str | None = None) -> None:
        for key, value in delta.items():
            if key != without:
                values = self._values[key]
                if value is not None and (value != "" or not values):
                    values.append(value)

    def has(self, key: str) -> bool:
        return any(self._values.get(key, ()))

    def value(self) -> Json:
        return {key: _merged(key, values) for key, values in self._values.items()}


def _merged(key: str, values: list[Any]) -> Any:
    if len(values := [value for value in values if value != ""] or values) < 2:
        return values[0] if values else None
    if all(isinstance(value, dict) for value in values):
        inner = MergedDeltas()
        for value in values:
            inner.add(value)
        return inner.value()
    if all(isinstance(value, list) for value in values):
        return _signed_blocks(values) if key == "thinking_blocks" else _merged_lists(values)
    if all(isinstance(value, str) for value in values) and key not in _LABELS:
        # A field that we do not know is a label if it never changes, and otherwise text.
        return values[0] if key not in _TEXTS and len(set(values)) == 1 else "".join(values)
    return values[-1]


def _merged_lists(lists: list[list[Any]]) -> list[Any]:
    items = [item for one in lists for item in one]
    if not all(isinstance(item, dict) and "index" in item for item in items):
        whole: list[Any] = []
        for one in lists:
            whole = _extended(whole, one)
        return whole
    blocks: defaultdict[str, list[Json]] = defaultdict(list)  # such as OpenRouter's of reasoning
    for item in items:
        # Encrypted ones come whole, and may share an index.
        blocks[f"{item['index']} {item.get('type')} {item.get('data')}"].append(item)
    return [one[0] if one[0].get("data") else _merged("", one) for one in blocks.values()]


def _signed_blocks(lists: list[list[Json]]) -> list[Json]:
    """LiteLLM's pieces have no index. A block ends at its signature, which may repeat its text."""
    blocks: list[Json] = []
    for piece in (piece for one in lists for piece in one):
        last = blocks[-1] if blocks else {}
        if piece.get("type") == last.get("type") == "thinking" and not last.get("signature"):
            before, text = last.get("thinking") or "", piece.get("thinking") or ""
            is_again = piece.get("signature") and text == before
            blocks[-1] = last | piece | {"thinking": before if is_again else before + text}
        else:
            blocks.append(piece)
    return blocks


def _extended(old: list[Any], new: list[Any]) -> list[Any]:
    """A server may send a list's new entries, or all of them each time."""
    if new[: len(old)] == old:
        return list(new)
    old += new
    return old


def keep_latest(whole: Json, piece: Json, without: tuple[str, ...] = ()) -> None:
    """For the fields around a message, of which each chunk gives the latest value."""
    for key, value in piece.items():
        if key in without:
            continue
        old = whole.get(key)
        if isinstance(value, dict):
            whole[key] = old if isinstance(old, dict) else {}
            keep_latest(whole[key], value)
        elif isinstance(value, list):
            whole[key] = _extended(old if isinstance(old, list) else [], value)
        elif old is None or value not in (None, "", 0):
            whole[key] = value
