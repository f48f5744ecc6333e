"""Trying the rules on the end of one text, cheapest first."""

import string

from ihtox_eval.text.watching.clauses import enumeration, near_repeat
from ihtox_eval.text.watching.evidence import Evidence, Finding
from ihtox_eval.text.watching.exact import exact_loop
from ihtox_eval.text.watching.numbered import rising_numbers

WINDOW = 12_000
"""The characters in which the rules for inexact repetition look for it."""

_PROBE, _PROBES, _MAX_RARE = 12, 8, 2
_IGNORED = (string.digits + string.whitespace + "-.!?*").encode()


def find(text: str, evidence: Evidence, whole: bool) -> Finding | None:
    """What `text` ends in. With `whole`, follow it back to its start however far that is."""
    if found := exact_loop(text, evidence):
        return found
    if not _ends_in_the_familiar(text[-WINDOW:]):
        return None
    for rule in (rising_numbers, near_repeat, enumeration):
        window = WINDOW
        while further := rule(text[-window:], evidence):
            found = further._replace(start=further.start + max(len(text) - window, 0))
            if not whole or window >= len(text) or further.start > window // 4:
                break
            window *= 4
        if found:
            return found
    return None


def _ends_in_the_familiar(text: str) -> bool:
    """A quick test that clears most healthy text: its last phrases have not come three times."""
    skeleton = text.encode("utf-8", "surrogatepass").translate(None, _IGNORED).lower()
    rare = 0
    for end in range(len(skeleton), len(skeleton) * 2 // 3, -_PROBE)[:_PROBES]:
        rare += skeleton.count(skeleton[max(end - _PROBE, 0) : end]) < 3
        if rare > _MAX_RARE:
            return False
    return True
