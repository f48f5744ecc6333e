"""Guessing the next tokens of a text that repeats itself."""

import itertools

# Checking a wrong guess costs time, so text that merely reuses a phrase gets none.
_MATCH_LENGTHS = (128, 64, 32, 16, 7)
_LOOP_BOLDNESS = 6


class History:
    """A row's tokens, one character each, so that string search does the matching."""

    def __init__(self, tokens: list[int]) -> None:
        self._text = ""
        self.extend(tokens)

    def extend(self, tokens: list[int]) -> None:
        self._text += "".join(map(chr, tokens))

    def guess(self, room: int) -> list[int]:
        """Up to `room` tokens that go on as the text did when it last ended like this.

        The longer the match, the longer the guess.
        """
        text = self._text
        if room <= 0 or text.rfind(text[-_MATCH_LENGTHS[-1] :], 0, -1) < 0:
            return []
        for length in _MATCH_LENGTHS:
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                cycle = text[found + length :]
                # A loop tends to go on; a quotation tends to end.
                count = length * _LOOP_BOLDNESS if length >= 2 * len(cycle) else length
                return list(map(ord, itertools.islice(itertools.cycle(cycle), min(count, room))))
        return []
