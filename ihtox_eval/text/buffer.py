"""A string that can be appended to in constant time."""


class TextBuffer:
    """`text += piece` copies the whole text each time, which adds up over a long reply."""

    def __init__(self, text: str = "") -> None:
        self._pieces, self._length = [text], len(text)

    def add(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            self._length += len(piece)

    def since(self, offset: int) -> str:
        """`text[offset:]`, at a cost that depends only on its own length."""
        found, missing = [], self._length - max(offset, 0)
        for piece in reversed(self._pieces):
            if missing <= 0:
                break
            found.append(piece[-missing:])
            missing -= len(piece)
        return "".join(reversed(found))

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]
