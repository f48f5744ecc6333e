"""What a growing text is inside of: prose, a code fence, JSON or <think> tags."""

import re

from ihtox_eval.text.watching.verdict import Inside, Part

# Each marker but a tag includes the character after it, so no later piece can change its meaning.
_MARKER = re.compile(
    r"<(?P<tag>/?)think(?:ing)?>"
    r"|```(?P<language>[`\w]{0,12})(?=[^`\w])"
    r"|\n(?P<opening>[{\[]\s{0,12}[\"{\[]|\[-?\d{1,9},)"
    r"|\n[}\]]"
    r"|\}(?=\n\n)"
)
_LONGEST_MARKER = 20


class Structure:
    """Follows a text piece by piece, whatever the pieces."""

    def __init__(self, text: str = "") -> None:
        self._unread = ["\n", text]
        self._thinking = self._json = False
        self._fence: Inside | None = None

    def inside_of(self, part: Part) -> Inside:
        """Reading waits until this is asked for, which for most replies is never."""
        if part == "reasoning" or part == "tool_arguments":
            return part
        self._catch_up()
        if self._thinking:
            return "reasoning"
        return self._fence or ("json" if self._json else "prose")

    def read(self, piece: str) -> None:
        self._unread.append(piece)

    def _catch_up(self) -> None:
        text, read = "".join(self._unread), 0
        for marker in _MARKER.finditer(text):
            read = marker.end()
            if marker["tag"] is not None:
                # A tag in code or JSON is a string that the reply talks about.
                if self._thinking or not (self._fence or self._json):
                    self._thinking, self._json, self._fence = not marker["tag"], False, None
            elif marker["language"] is not None:
                opened: Inside = "json" if marker["language"].lower() == "json" else "code"
                self._fence, self._json = None if self._fence else opened, False
            else:
                self._json = marker["opening"] is not None
        self._unread = [text[max(read, len(text) - _LONGEST_MARKER) :]]
