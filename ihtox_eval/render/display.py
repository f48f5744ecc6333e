"""Numbers as people read them, and foreign text made harmless in each format that we write."""

import re
from collections.abc import Iterable, Sequence

from ihtox_eval.estimates.intervals import Estimate, Interval
from ihtox_eval.results.stats.measures import Change

# Terminal escapes, what XML forbids, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes links, mentions and emoji after it has undone escapes: only a gap stops those.
_AUTOMATIC = re.compile(
    r"(?<=[@#])(?=\S)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)|(?<=gh-)(?=\d)", re.IGNORECASE
)
# Seven hexadecimal digits can name a commit.
_HASH_PIECE = re.compile(r"[0-9a-f]{6}(?=[0-9a-f])", re.IGNORECASE)
_HASH = re.compile(r"(?<![0-9a-z])[0-9a-f]{7,}(?![0-9a-z])", re.IGNORECASE)
_WORD_JOINER = "\u2060"
_WIDEST_PADDED = 200


def printable(text: str) -> str:
    """`text` with its control characters, but for tabs and newlines, spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """`text` on one line, such that no Markdown or HTML in it takes effect after a line's start."""
    text = _AUTOMATIC.sub(_WORD_JOINER, " ".join(printable(text).split()))
    text = _HASH.sub(lambda match: _HASH_PIECE.sub(rf"\g<0>{_WORD_JOINER}", match[0]), text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown_item(text: str) -> str:
    """A list item. Its start is guarded too, where a dash or a number would open another list."""
    text = markdown_text(text)
    return f"- {_WORD_JOINER}{text}" if re.match(r"[-+#]|\d+[.)]", text) else f"- {text}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table whose cells are already escaped, padded if it fits a terminal."""
    body = [list(header), *map(list, rows)]
    widths = [max(3, *map(len, column)) for column in zip(*body, strict=True)]
    if sum(widths) > _WIDEST_PADDED:
        widths = [3] * len(widths)
    body.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in body]


def spreadsheet_text(text: str) -> str:
    """`text` with an apostrophe in front if a spreadsheet would run it as a formula."""
    # Some spreadsheets split on semicolons or tabs, so a cell may start after those too.
    return re.sub(r"(^|[;\t\n])(?=[\s\"]*[-=+@])", r"\1'", printable(text))


def excerpt(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def number(value: float, like: float | None = None) -> str:
    """With the precision that suits `like`, so that a figure and its interval agree."""
    size = abs(value if like is None else like)
    if abs(value) >= 1e7:
        return f"{value:.2e}"
    digits = 3 if size < 10 else 2 if size < 100 else 0
    return f"{value:z,.{digits}f}"


def span(interval: Interval | None, like: float) -> str:
    return " to ".join(number(end, like) for end in interval) if interval else "no interval"


def shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return "none"
    value = number(estimate.value)
    return f"{value} ({span(estimate.interval, estimate.value)})" if estimate.interval else value


def signed(change: Change, value: float | None = None) -> str:
    """The estimate of `change`, or another `value` on its scale, with a sign."""
    value = change.estimate if value is None else value
    if change.relative:
        text = f"{value:z,.1%}" if value < 1e4 else f"{100 * value:.1e}%"
    else:
        text = number(value, like=change.baseline.value)
    if abs(value) > 1e-6 and not text.strip("0.%"):  # too small to show, yet not nothing
        text = f"{100 * value:.1g}%" if change.relative else f"{value:.1g}"
    return text if text.startswith("-") or not text.strip("0.%") else f"+{text}"


def signed_span(change: Change) -> str:
    interval = change.interval()
    return " to ".join(signed(change, end) for end in interval) if interval else "no interval"


def change_with_interval(change: Change) -> str:
    return f"{signed(change)} ({signed_span(change)})"
