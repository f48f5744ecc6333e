"""What the commands tell the user on standard error."""

import sys


def say(message: str, *, keep_lines: bool = False) -> None:
    """Control characters in models' or users' text are escaped, so none acts on the terminal."""
    kept = "\n" if keep_lines else ""
    text = "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in message)
    print(f"ihtox: {text}", file=sys.stderr, flush=True)
