"""Texts that end in the same characters again and again, or in endless white space."""

import re

from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.watching.evidence import Evidence, Finding, content, is_table

MAX_PERIOD = 50_000
# A budget can end in the middle of a character, which decodes as U+FFFD.
TRAILING = " \t\r\n\xa0\u3000\ufffd"

_BREAKS = (re.compile(r"\n+|[.!?]\s+|[。！？]|[}\]],\s*"), re.compile(r"[,;]\s*|\s+|>(?=<)"))


def exact_loop(text: str, evidence: Evidence) -> Finding | None:
    """The longest verbatim loop that reaches the end of `text`."""
    stop = len(text.rstrip(TRAILING))
    if len(text) - stop >= evidence.filler.width:
        return Finding("exact loop", stop, 1, f"It ends in {len(text) - stop} blank characters.")
    found = None
    stop -= text.endswith((".", "。"), 0, stop)  # as in "no, no, no."
    # Wide characters count twice, so half as many may do.
    for start, end, period in final_runs(text, stop, int(evidence.words.width) // 2, MAX_PERIOD):
        stretch = text[start:end]
        copy = whole_copy(stretch, period)
        if _is_never_complete(copy):
            needs = [evidence.words]
        # Blank boards use a digit or two. More of them are data, such as coordinates.
        elif not content(copy) and len(set(copy) & set("0123456789")) < 4:
            needs = [evidence.filler, evidence.large_filler]
        else:
            needs = [evidence.rows, evidence.near] if is_table(copy) else [evidence.words]
        if any(need.met(stretch, period) for need in needs):
            unit = "character" if period == 1 else f"{period} characters"
            reason = f"It ends in {len(stretch) // period} copies of the same {unit}."
            found = Finding("exact loop", copy_start(text, start, period), period, reason)
    return found


def _is_never_complete(copy: str) -> bool:
    """JSON keys are a blank form only if each gets a value, and each object is closed."""
    has_key = '":' in copy * 2
    return has_key and (copy.count("{") > copy.count("}") or not set(copy) & set(",}"))


def whole_copy(stretch: str, period: int) -> str:
    """One copy of a periodic stretch, turned so that it begins outside any tag or JSON key."""
    opening = re.search(r"[<{\n]|,", stretch[:period])
    at = opening.start() if opening else 0
    return stretch[at : at + period]


def copy_start(text: str, start: int, period: int) -> int:
    """The first line, sentence or word boundary of a run, so that a copy ends at one too."""
    if start:
        for boundary in _BREAKS:
            for found in boundary.finditer(text, max(start - 2, 0), start + 2 * period):
                if found.end() >= start:
                    return start + (found.end() - start) % period
    return start
