"""How much repetition each rule needs before it calls a reply stuck.

Every stuck rate rests on this table and on the rules that read it. A change makes old and new
results incomparable: raise the version of each task that reports `stuck_rate`.
"""

import re
from math import inf
from typing import NamedTuple

from ihtox_eval.text.skeleton import WIDE
from ihtox_eval.text.watching.verdict import Inside, Kind, Part, Stuck


class Need(NamedTuple):
    """The least width and number of copies, the first copy included."""

    width: float
    copies: float

    def met(self, stretch: str, period: int) -> bool:
        is_wide = len(stretch) >= self.width or width(stretch) >= self.width
        return is_wide and len(stretch) >= self.copies * period


class Evidence(NamedTuple):
    """What each rule needs at one kind of moment."""

    words: Need
    rows: Need
    """Equal rows of a table or of JSON, such as eight pawns, are more often meant."""
    filler: Need
    """Boards, blank forms and rules are ordinary text for much longer than repeated words are."""
    large_filler: Need
    rising: Need
    near: Need
    growing: Need
    """Its copies are its n-grams divided by its distinct n-grams."""
    enumeration: Need
    frame: Need
    nesting: Need
    """Its copies are open brackets."""
    may_have_recovered: bool = True
    """Whether a few new words at the very end clear the reply."""


NEVER = Need(inf, inf)
CUT_OFF = Evidence(
    words=Need(100, 2),
    rows=Need(200, 3),
    filler=Need(120, 24),
    large_filler=Need(3000, 12),
    rising=Need(200, 5),
    near=Need(400, 2.2),
    growing=Need(400, 4),
    nesting=Need(200, 12),
    frame=Need(800, 12),
    enumeration=Need(2500, 4),
    may_have_recovered=False,
)
CUT_BY_SERVER = CUT_OFF._replace(words=Need(16, 2), rows=Need(16, 2), filler=Need(16, 2))
"""The server has already found a loop, so we only look for where it is."""
UNKNOWN_ENDING = Evidence(
    words=Need(100, 2.1),
    rows=Need(200, 3),
    filler=Need(200, 40),
    large_filler=Need(3000, 20),
    rising=Need(300, 6),
    near=Need(400, 2.2),
    growing=Need(400, 4),
    nesting=Need(200, 12),
    frame=Need(800, 12),
    enumeration=Need(2500, 4),
)
CLOSED_BLOCK = UNKNOWN_ENDING._replace(
    near=Need(1500, 5), growing=Need(1500, 6), enumeration=NEVER, frame=NEVER
)
"""The ending is unknown, but a closing tag or fence suggests an answer after its drafts."""
STREAMING = Evidence(
    words=Need(300, 3),
    rows=Need(300, 10),
    filler=Need(600, 128),
    large_filler=Need(4000, 32),
    rising=Need(700, 10),
    near=Need(1500, 4),
    growing=Need(1500, 6),
    nesting=Need(1000, 40),
    frame=Need(3000, 30),
    enumeration=Need(3000, 6),
)
STOPPED = Evidence(
    words=Need(2000, 5),
    rows=Need(2000, 10),
    filler=Need(4000, 1000),
    large_filler=NEVER,
    rising=Need(4000, 50),
    near=Need(6000, 8),
    growing=NEVER,
    nesting=NEVER,
    frame=NEVER,
    enumeration=NEVER,
)


class Finding(NamedTuple):
    """A rule's result: the text repeats from `start` to its end."""

    kind: Kind
    start: int
    period: int
    reason: str

    def verdict(
        self, part: Part, inside: Inside, call: int | None, text: str, end: int | None = None
    ) -> Stuck:
        """For a finding in `text`, which is the whole part unless it has an `end` in that."""
        end = len(text) if end is None else end
        start = end - len(text) + self.start
        again = start + self.period
        span = start, again, end, self.period
        return Stuck(self.kind, part, inside, *span, self.reason, end - again, call)


CELL = re.compile(r"""\||\t|</t[dh]>|["']:""")
_WIDE = re.compile(f"[{WIDE}]")
# Markup, JSON keys, escapes and the words for "nothing here" are a form, not what fills it in.
_FORM = re.compile(
    r"""</?\w[^<>]{0,80}>|\\?["'][\w -]{1,40}\\?["']\s*:|\\[nrt]|&nbsp;|\b0x[0-9a-f]+"""
    r"|\b(?:null|none|nil|nan|true|false|empty|n/a)\b",
    re.IGNORECASE,
)
_PHRASE = re.compile(rf"[^\W\d_]{{2}} [^\W\d_]+ [^\W\d_]{{2}}|[{WIDE}\u0e00-\u0eff]{{5}}")
_CONTENT = re.compile("[^\\W\\d_]|[!?@\ufffd\U0001f000-\U0001faff]")


def width(text: str) -> int:
    """The length of `text`, with CJK characters and emoji counted twice."""
    return len(text) if text.isascii() else len(text) + len(_WIDE.findall(text))


def is_table(stretch: str) -> bool:
    """Whether `stretch` is mostly the cells of a table or the members of JSON objects."""
    return len(CELL.findall(stretch)) * 60 >= len(stretch)


def is_prose(stretch: str) -> bool:
    return len(_PHRASE.findall(stretch)) * 200 >= len(stretch) and not is_table(stretch)


def content(copy: str) -> str:
    """What is left of `copy` without its form; empty if that is only layout and numbers."""
    left = _FORM.sub(" ", copy)
    return left if _CONTENT.search(left) else ""
