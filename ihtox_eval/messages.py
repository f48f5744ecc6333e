"""What the commands tell the user on standard error, and how others' text is made safe to show."""

import sys
import unicodedata


def say(message: str, *, keep_lines: bool = False) -> None:
    text = printable(message, keep="\n" if keep_lines else "")
    print(f"ihtox: {text}", file=sys.stderr, flush=True)


def printable(text: str, keep: str = "\n\t") -> str:
    """Escape the characters that could act on a terminal, break XML, or reorder or hide text."""
    if text.isprintable():
        return text
    keep += "\u200c\u200d\u200e\u200f\u061c"  # joiners and direction marks, for Persian and Hebrew
    return "".join(c if c in keep or _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    is_emoji = "\U0001f000" <= character <= "\U0001faff"  # also those newer than Python's tables
    return character.isprintable() or is_emoji or unicodedata.category(character) == "Zs"
