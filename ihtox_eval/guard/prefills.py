"""The start of a continuation, where a server may repeat what it was to continue."""

from os.path import commonprefix

_AFRESH = 40  # characters in common with the reply's own start


class Prefill:
    def __init__(self, text: str, must_echo: bool = False) -> None:
        # Templates trim a message.
        self._core, self._after = text.strip(), text[len(text.rstrip()) :]
        self._must_echo = must_echo
        self._held: str | None = "" if self._core else None
        self.was_echoed = self.is_ignored = False

    def strip(self, piece: str, is_last: bool = False) -> str:
        """What is new in `piece`. It is withheld until that can be told."""
        if self._held is None:
            return "" if self.is_ignored else piece
        held = self._held = self._held + piece
        start = held.lstrip()
        if (self._core + self._after).startswith(start) and not is_last:
            return ""
        self._held = None
        if start.startswith(self._core):
            self.was_echoed, rest = True, start[len(self._core) :]
            return rest[len(commonprefix([rest, self._after])) :]  # noqa: RUF071
        self.is_ignored = self._must_echo or (
            len(start) >= _AFRESH and start[:_AFRESH] == self._core[:_AFRESH]
        )
        return "" if self.is_ignored else held
