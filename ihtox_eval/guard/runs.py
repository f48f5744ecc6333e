"""Runs of chunks that differ only in their piece of text, as nearly all of a stream's do.

Comparing a chunk with the one before is much quicker than reading it, and a run keeps only the
pieces. So the guard can afford to remember a whole stream, and to write it again up to any point.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ihtox_eval.wire.base import Delta
from ihtox_eval.wire.messages import REASONING
from ihtox_eval.wire.values import Json

_PIECE_KEYS = {*REASONING, "content", "text", "refusal", "delta", "arguments", "partial_json"}
# Of these, each chunk gives the latest value.
_CHANGING = ("usage", "timings", "created", "created_at", "sequence_number", "obfuscation")
_DEPTH = 7

Path = tuple[Any, ...]


class Run:
    """A chunk of the server's, and those after it that are alike."""

    def __init__(self, chunk: Json, delta: Delta, has_ended: bool, closes_text: bool) -> None:
        self.delta, self.has_ended, self.closes_text = delta, has_ended, closes_text
        """What the first chunk said, and whether the reply had ended with it."""
        said = [(part, piece) for part, piece in zip(Delta._fields, delta, strict=True) if piece]
        self.part, piece = said[0] if len(said) == 1 and not has_ended else ("", "")
        """The one field of a `Delta` that its chunks add to, if there is just one."""
        if self.part == "calls":
            call, *others = delta.calls
            piece = "" if others or call.name else call.arguments
        self.pieces: list[str] = [str(piece)]
        self._chunk = dict(chunk)
        self._paths = list(_paths_to(piece, chunk, ())) if piece else []
        self._places: list[tuple[Any, Any]] = []
        self._changing = [key for key in _CHANGING if key in chunk]
        if self._paths:  # a copy, since streams keep parts of the chunks that they have read
            self._chunk = deepcopy(chunk)
            self._places = [(_at(self._chunk, path[:-1]), path[-1]) for path in self._paths]

    @property
    def can_grow(self) -> bool:
        return bool(self._paths)

    def add(self, chunk: Any) -> str | None:
        """Its piece, if the chunk is alike."""
        piece, own = chunk, self._chunk
        try:
            for step in self._paths[0]:
                piece = piece[step]
        except (LookupError, TypeError):
            return None
        if type(piece) is not str or not piece:
            return None
        for holder, key in self._places:
            holder[key] = piece
        for key in self._changing:
            own[key] = chunk.get(key, own[key])
        if chunk != own:
            return None
        self.pieces.append(piece)
        return piece

    def chunk_with(self, text: str) -> Json:
        """One chunk that holds `text` in place of a piece."""
        for holder, key in self._places:
            holder[key] = text
        return deepcopy(self._chunk)


def _paths_to(piece: object, value: Any, path: Path) -> Iterator[Path]:
    """There may be two: vLLM has sent its reasoning under two names."""
    if isinstance(value, dict | list) and len(path) < _DEPTH:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if step in _PIECE_KEYS and inner == piece:
                yield (*path, step)
            yield from _paths_to(piece, inner, (*path, step))


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value
