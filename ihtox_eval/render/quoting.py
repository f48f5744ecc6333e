"""Users' and models' text as HTML: as it was written, with a loop marked and our notes in place.

A note's words stand in an attribute, so that copying or searching the text never takes them along.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

MOST_CHARACTERS = 100_000
"""Of each stretch: before a loop, its first copy, its repeats, and after it."""
_UNFOLDED = re.compile(r"(?:[^\n]{0,38}\n){5}|(?s:.{160}\S{0,30})")
_LEAST_FOLDED = 100
_FLAG = "\U0001f3f4[\U000e0020-\U000e007e]{2,7}\U000e007f"  # such as Scotland's
_BLANK = r"[\s\u200b-\u200f\u2060\ufeff]{6,}"
# Controls, direction overrides, halves of characters and tags, which would hide or reorder text.
_UNSEEN = (
    r"(?:[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\U000e0000-\U000e007f]"
    r"|\r(?!\n))+"
)
_SPECIAL = re.compile(f"{_FLAG}|(?P<blank>{_BLANK})|(?P<unseen>{_UNSEEN})")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
_LEFT_TO_RIGHT_LINE = re.compile("\n(?=[^\n\u0590-\u08ff]+$)", re.M)
_MOST_LINE_BREAKS, _MOST_SPACES, _MOST_NAMED = 5, 200, 4


class Loop(NamedTuple):
    start: int
    first_copy_end: int
    end: int


class Note(NamedTuple):
    at: int
    words: str
    is_event: bool = True
    """It stands out, and the box opens at it."""


def quoted(
    text: str, loop: Loop | None = None, notes: Sequence[Note] = (), is_excerpt: bool = False
) -> Markup:
    """A box with `text`, in which a long loop shows its first few repeats and folds the rest."""
    notes = [note._replace(at=min(max(note.at, 0), len(text))) for note in notes]
    edges = sorted({0, len(text), *(loop or ()), *(note.at for note in notes)})
    html = []
    for start, end in itertools.pairwise([*edges, len(text)]):
        html += [_note(note.words, note.is_event) for note in notes if note.at == start]
        if not (stretch := text[start:end]):
            continue
        if not (loop and loop.start <= start < loop.end):
            html.append(_plain(stretch))
        elif start < loop.first_copy_end:
            html.append(f'<mark class="first">{_plain(stretch)}</mark>')
        else:
            html.append(_repeats(stretch, is_excerpt))
    if not _RIGHT_TO_LEFT.search(text):
        return Markup(f'<div class="text">{"".join(html)}</div>')
    # After a right-to-left line Chromium turns "- 5 km" into "5 - km", unless a mark starts it.
    marked = _LEFT_TO_RIGHT_LINE.sub('\n<span class="ltr"></span>', "".join(html))
    return Markup(f'<div class="text mixed">{marked}</div>')


def _repeats(text: str, is_excerpt: bool) -> str:
    found = _UNFOLDED.match(text)
    cut = found.end() if found else len(text)
    if len(text) - cut < _LEAST_FOLDED or text.isspace():
        return f"<mark>{_plain(text)}</mark>"
    # An excerpt's length says nothing of the loop's.
    words = (
        "More of this loop" if is_excerpt else f"{len(text) - cut:,} more characters of this loop"
    )
    return (
        f'<mark>{_plain(text[:cut])}</mark><details class="fold"><summary data-note="{words}">'
        f"</summary><mark>{_plain(text[cut:])}</mark></details>"
    )


def _plain(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        gap, half = (
            _note(f"{len(text) - MOST_CHARACTERS:,} characters left out"),
            MOST_CHARACTERS // 2,
        )
        return _plain(text[:half]) + gap + _plain(text[-half:])
    return _SPECIAL.sub(_special, str(escape(text)))


def _special(found: re.Match[str]) -> str:
    text = found[0]
    if found["unseen"]:
        codes = " ".join(f"U+{ord(character):04X}" for character in text[:_MOST_NAMED])
        more = len(text) - _MOST_NAMED
        return _note(f"{codes} and {more:,} more" if more > 0 else codes)
    if not found["blank"]:
        return text
    breaks = text.count("\n")
    if breaks > _MOST_LINE_BREAKS and len(text) <= 2 * breaks + _MOST_SPACES:
        return f"\n{_note(f'{breaks:,} line breaks')}\n"
    if breaks > _MOST_LINE_BREAKS or len(text) > _MOST_SPACES:
        return _note(f"{len(text):,} blank characters")
    return re.sub(_UNSEEN, lambda unseen: _note(f"U+{ord(unseen[0][0]):04X}"), text)


def _note(words: str, is_event: bool = False) -> str:
    kind = "event" if is_event else "note"
    return f'<span class="{kind}" data-note="{escape(words)}"></span>'
