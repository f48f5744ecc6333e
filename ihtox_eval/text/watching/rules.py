"""Trying the rules on the end of one text, cheapest first."""

import re
import string
from collections.abc import Callable

from ihtox_eval.text.watching.clauses import enumeration, near_repeat
from ihtox_eval.text.watching.evidence import Evidence, Finding
from ihtox_eval.text.watching.exact import exact_loop
from ihtox_eval.text.watching.numbered import rising_numbers

WINDOW = 12_000
"""The characters in which the rules for inexact repetition look for it."""

_Rule = Callable[[str, Evidence], Finding | None]
_PROBE, _PROBES, _MAX_RARE = 12, 8, 2
_ROUND_END = re.compile(r"\s[1-9]\d?00\.?\s*$")
_IGNORED = (string.digits + string.whitespace + "-.!?*").encode()


def find(text: str, evidence: Evidence, *, whole: bool, inexact: bool = True) -> Finding | None:
    """What `text` ends in. With `whole`, follow it back to its start however far that is.

    Without `inexact`, only an exact loop can lead to a finding, which is much quicker.
    """
    found = exact_loop(text, evidence)
    if found is None and not (inexact and _ends_in_the_familiar(text[-WINDOW:])):
        return None
    for rule in (rising_numbers, near_repeat, enumeration):
        if found is None:
            found = _follow(rule, text, evidence, whole)
        elif rule is near_repeat and len(text) - found.start < min(len(text), WINDOW) / 2:
            # A few exact copies may be just the end of a much longer near-repeat.
            longer = _follow(rule, text, evidence, whole)
            if longer and len(text) - longer.start > 2 * (len(text) - found.start):
                found = longer
    # A count that ends on a round hundred has most likely reached its goal.
    arrived = evidence.may_have_recovered and _ROUND_END.search(text[-12:])
    return None if found and found.kind == "enumeration" and arrived else found


def _follow(rule: _Rule, text: str, evidence: Evidence, whole: bool) -> Finding | None:
    # A patient watcher may need more than the usual window.
    found, window = None, max(WINDOW, int(2 * evidence.near.width))
    while further := rule(text[-window:], evidence):
        found = further._replace(start=further.start + max(len(text) - window, 0))
        if not whole or window >= len(text) or further.start > window // 4:
            break
        window *= 4
    return found


def _ends_in_the_familiar(text: str) -> bool:
    """A quick test that clears most healthy text: its last phrases are not frequent in it."""
    skeleton = text.encode("utf-8", "surrogatepass").translate(None, _IGNORED).lower()
    # A short reply has no room for a third copy of much.
    often, rare = 2 if len(text) < 2000 else 3, 0
    for end in range(len(skeleton), len(skeleton) * 2 // 3, -_PROBE)[:_PROBES]:
        rare += skeleton.count(skeleton[max(end - _PROBE, 0) : end]) < often
        if rare > _MAX_RARE:
            return False
    return True
