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
    keep += "\u200c\u200d"  # Persian words and emoji need these joiners
    return "".join(
        c if c.isprintable() or c in keep or unicodedata.category(c) == "Zs" else ascii(c)[1:-1]
        for c in text
    )
