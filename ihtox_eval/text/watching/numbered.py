"""Texts that end in the same words under rising numbers or times."""

import re
from typing import Literal

from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.skeleton import WIDE
from ihtox_eval.text.watching.evidence import Evidence, Finding, content
from ihtox_eval.text.watching.exact import MAX_PERIOD, TRAILING, copy_start, whole_copy
from ihtox_eval.text.watching.verdict import Kind

# A time, a date or a decimal is one number.
_NUMBER = re.compile(r"\d+(?:[:./-]\d+|,\d{3}\b)*(?:[T ]\d\d:[\d:.]+)?")
_CLOCK = re.compile(r":|\d-\d+-\d|\d/\d+/\d")
# Transcripts give plain seconds too, which only their surroundings tell from other numbers.
_BEFORE_SECONDS = re.compile(r"""(?:-> ?|<\||(?:start|end|time|stamp)\w*\\?["']?[:=] ?"?)$""")
_AFTER_SECONDS = re.compile(r"s\b| ?-+>")
_DIGITS = re.compile(r"\d{1,18}")
_MASK = "0"
_BARE_LABEL = re.compile(r"\s*0[.)]\s*")
_Step = tuple[int, ...] | Literal["same", "later"]
# Numbered file names and keys are a list of different things. A word stands by itself.
_WORD = re.compile(rf"(?<![\w/\\.-])[^\W\d_]{{2,}}(?![\w/\\-]|\.\w)|[{WIDE}]")


def rising_numbers(text: str, evidence: Evidence) -> Finding | None:
    """The loop at the end of `text` whose copies differ only in a counter or in times."""
    # The last number may be unfinished.
    text = text.rstrip(TRAILING).rstrip("0123456789:.,/-")
    masked = _NUMBER.sub(_MASK, text)
    for start, end, period in final_runs(masked, len(masked), 32, MAX_PERIOD):
        copy = whole_copy(masked[start:end], period)
        slots = copy.count(_MASK)
        if not slots or end - start < evidence.rising.copies * period:
            continue
        numbers = list(_NUMBER.finditer(text))[-masked.count(_MASK, start) :]
        first, steps = _steady_from(numbers, slots)
        counters = [step for step in steps if isinstance(step, tuple)]
        # Numbers that move by different steps are being calculated, not just counted.
        if len(steps) < slots or set(steps) == {"same"} or len(set(counters)) > 1:
            continue
        begin = numbers[first].start()
        size = numbers[first + slots].start() - begin
        # Where it is mostly numbers, they may be what was asked for.
        words = len(_WORD.findall(content(copy)))
        wordy = words >= max(2 * len(counters) - 1, 1) or _BARE_LABEL.fullmatch(copy)
        if (evidence.rising if wordy else evidence.enumeration).met(text[begin:], size):
            copies = (len(numbers) - first) // slots
            reason = f"It ends in {copies} copies that differ only in a rising number or time."
            kind: Kind = "rising numbers" if wordy else "enumeration"
            return Finding(kind, _line_start(text, begin, size), size, reason)
    return None


def _steady_from(numbers: list[re.Match[str]], slots: int) -> tuple[int, list[_Step]]:
    """The index from which each slot changes in one way from copy to copy, and those ways."""
    steps: dict[int, _Step] = {}
    at = len(numbers) - slots
    while at > 0:
        step = _step(numbers[at - 1], numbers[at - 1 + slots])
        if step is None or steps.setdefault((at - 1) % slots, step) != step:
            break
        at -= 1
    return at, list(steps.values())


def _step(before: re.Match[str], after: re.Match[str]) -> _Step | None:
    """How a slot changes from one copy to the next; None if it falls."""
    if before[0] == after[0]:
        return "same"
    old, new = ([int(digits) for digits in _DIGITS.findall(n[0])] for n in (before, after))
    if new <= old:
        return None
    return "later" if _is_time(after) else tuple(b - a for a, b in zip(old, new, strict=False))


def _is_time(number: re.Match[str]) -> bool:
    text, start = number.string, number.start()
    return bool(
        _CLOCK.search(number[0])
        or _AFTER_SECONDS.match(text, number.end())
        or _BEFORE_SECONDS.search(text, max(start - 24, 0), start)
    )


def _line_start(text: str, at: int, size: int) -> int:
    """Where the copy whose first number stands at `at` begins."""
    line = text.rfind("\n", 0, at) + 1
    return line if at - line < size else copy_start(text, at, size)
