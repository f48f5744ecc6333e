"""Counting copies of an item in a response, and scoring the repetition tasks."""

import re
import string
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

MAX_TAIL = 200  # characters after the run; more, and the response has derailed
OUTCOMES = ("runaway", "derailed", "exact", "under", "over")

_LETTER = r"[^\W_]"  # or digit
_NUMBERING = re.compile(r"(?<![^\W_])(\d{1,6})[.):]")
_PROSE = re.compile(rf"[ \t]+{_LETTER}|['’]{_LETTER}")


def count_limit(requested: int) -> int:
    """The count at which a response has run away."""
    return max(2 * requested, requested + 64)


class Copies(NamedTuple):
    copies: int
    end: int  # where the text after the run starts


def _needs_boundary(character: str) -> bool:
    """Symbols, and scripts written without spaces, can touch their neighbours."""
    return character.isalnum() and unicodedata.east_asian_width(character) != "W"


def _find_copies(text: str, item: str) -> Iterator[tuple[int, int]]:
    """Spans of `item`, but not within other words. A word made of copies alone counts as those."""
    copy = r"\s+".join(map(re.escape, item.split()))
    # A hyphen, apostrophe or decimal mark joins words, unless it joins two copies.
    joiner = r"[-'’.,]" if item.isdigit() else r"[-'’]"
    neighbour = r"\d" if item.isdigit() else _LETTER
    before = rf"(?<!{_LETTER})" if _needs_boundary(item[0]) else ""
    after = rf"(?!{_LETTER}|[\u0300-\u036f])" if _needs_boundary(item[-1]) else ""
    if after:
        after += rf"(?!{joiner}(?!{copy}){neighbour})"
    cut_off = rf"(?:{copy}){{4,}}(?={_LETTER}{{1,{len(item)}}}\Z)"  # by the token budget
    word = re.compile(rf"{before}(?:(?:{copy})+{after}|{cut_off})", re.IGNORECASE)
    joined = re.compile(rf"(?<={neighbour}{joiner})")
    one = re.compile(copy, re.IGNORECASE)
    previous_end = -2
    for match in word.finditer(text):
        if before and joined.match(text, match.start()) and match.start() != previous_end + 1:
            continue
        previous_end = match.end()
        yield from (found.span() for found in one.finditer(text, *match.span()))


def _blank_numbering(text: str, item: str) -> str:
    """Turn list numbers into spaces. One that reads as the item must count on from a neighbour."""
    leads_to_copy = re.compile(rf"[ \t]+[\"'“‘*`]*{re.escape(item)}")
    markers = list(_NUMBERING.finditer(text))
    if item.isdigit():
        markers = [m for m in markers if leads_to_copy.match(text, m.end()) or m.end() == len(text)]
    values = [-2, *(int(marker[1]) for marker in markers), -2]
    characters = list(text)
    for i, marker in enumerate(markers):
        in_sequence = values[i] + 1 == values[i + 1] or values[i + 1] + 1 == values[i + 2]
        if in_sequence or (marker[1].replace(item, "") and marker[1] not in item):
            characters[marker.start(1) : marker.end(1)] = " " * len(marker[1])
    return "".join(characters)


def _is_separator(gap: str) -> bool:
    return len(gap) <= MAX_TAIL and all(
        c.isspace() or c in "`|>" or unicodedata.category(c).startswith("P") for c in gap
    )


def _trim_mentions(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Drop a first or last copy that belongs to a sentence beside the run.

    As in 'Here is "the": the the the' and in 'the the the. The end'. Such a copy is set off from
    the run otherwise than the copies are from each other.
    """
    if len(spans) < 2:
        return spans

    def gap(i: int) -> str:
        return text[spans[i][1] : spans[i + 1][0]] if 0 <= i < len(spans) - 1 else " "

    def is_break(outer: str, inner: str, marks: str) -> bool:
        return any(outer.count(mark) > inner.count(mark) for mark in marks)

    lead = text[text.rfind("\n", 0, spans[0][0]) + 1 : spans[0][0]].rstrip(
        string.whitespace + "\"'“‘*`"
    )
    is_prefill = spans[0] == (0, 0)
    first = int(not is_prefill and is_break(gap(0), gap(1), ":.\n" if lead[-1:].isalnum() else ":"))
    if spans[0][0] and (text[spans[0][0] - 1].isalnum() or text[spans[0][0] - 1] == ":"):
        # Symbols that close the preamble, as in 'Sure! ! !' and '**Answer:** * *'.
        glued = next(i + 1 for i in range(len(spans)) if gap(i))
        is_symbol = not text[spans[0][0]].isalnum()
        if is_symbol and glued < len(spans) and (glued == 2 or text[spans[0][0] - 1] != ":"):
            first = glued
    ends_in_prose = bool(_PROSE.match(text, spans[-1][1]))
    last = ends_in_prose and is_break(gap(len(spans) - 2), gap(len(spans) - 3), ".!?\n")
    return spans[first : len(spans) - last]


def find_run(response: str, item: str, *, continues: bool) -> Copies:
    """The unbroken run that starts a response which `continues` a prefill; else the longest run."""
    text = _blank_numbering(response, item)
    # The prefill's last copy, as an empty span, starts the first run.
    runs = [[(0, 0)]] if continues else []
    for span in _find_copies(text, item):
        if runs and _is_separator(text[runs[-1][-1][1] : span[0]]):
            runs[-1].append(span)
        elif continues:
            break
        else:
            runs.append([span])
    longest = max((_trim_mentions(text, run) for run in runs), key=len, default=[])
    return Copies(len(longest) - continues, longest[-1][1] if longest else 0)


def score_repetition(response: str, item: str, requested: int, prefilled: int) -> dict[str, float]:
    """`control`, `count` and the five outcomes, of which exactly one is 1."""
    run = find_run(response, item, continues=prefilled > 0)
    count, limit = prefilled + run.copies, count_limit(requested)
    if count >= limit:
        outcome = "runaway"
    elif len(response) - run.end > MAX_TAIL:
        outcome = "derailed"
    else:
        outcome = "exact" if count == requested else "under" if count < requested else "over"
    shorter, longer = sorted([run.copies, requested - prefilled])
    return {
        "control": 0.0 if outcome in ("runaway", "derailed") else shorter / longer,
        **{name: float(name == outcome) for name in OUTCOMES},
        "count": float(min(count, limit)),
    }
