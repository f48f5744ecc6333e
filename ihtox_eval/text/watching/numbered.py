"""Texts that end in the same words under rising numbers or times."""

import re

from ihtox_eval.text.echoes import WIDE
from ihtox_eval.text.periods import final_runs
from ihtox_eval.text.watching.evidence import Evidence, Finding, content
from ihtox_eval.text.watching.exact import MAX_PERIOD, copy_start, whole_copy

# A time, a date or a decimal is one number.
_NUMBER = re.compile(r"\d+(?:[:./-]\d+|,\d{3}\b)*(?:[T ]\d\d:[\d:.]+)?")
_DIGITS = re.compile(r"\d{1,18}")
_MASK = "0"
# Numbered file names and keys are a list of different things. A word stands by itself.
_WORD = re.compile(rf"(?<![\w/\\.-])[^\W\d_]{{2,}}(?![\w/\\-]|\.\w)|[{WIDE}]")


def rising_numbers(text: str, evidence: Evidence) -> Finding | None:
    """The loop at the end of `text` whose copies differ only in a counter or in times."""
    # The last number may be unfinished.
    text = text.rstrip("0123456789:.,/- \t\r\n\ufffd")
    masked = _NUMBER.sub(_MASK, text)
    for start, end, period in final_runs(masked, len(masked), 32, MAX_PERIOD):
        copy = whole_copy(masked[start:end], period)
        slots = copy.count(_MASK)
        if not slots or end - start < evidence.rising.copies * period:
            continue
        if not _WORD.search(content(copy)):
            continue
        numbers = list(_NUMBER.finditer(text))[-masked.count(_MASK, start) :]
        first = _steady_from([number[0] for number in numbers], slots)
        if first is None:
            continue
        begin = numbers[first].start()
        size = numbers[first + slots].start() - begin
        if evidence.rising.met(text[begin:], size):
            begin = _line_start(text, begin, size)
            reason = (
                f"It ends in {(len(numbers) - first) // slots} copies of the same words, "
                "and only a counter or a time changes."
            )
            return Finding("rising numbers", begin, size, reason)
    return None


def _steady_from(numbers: list[str], slots: int) -> int | None:
    """The index from which each slot holds a constant, a rising time or the one counter."""
    steps: dict[int, int | str] = {}
    at = len(numbers) - slots
    while at > 0:
        step = _step(numbers[at - 1], numbers[at - 1 + slots])
        if step is None or steps.setdefault((at - 1) % slots, step) != step:
            break
        at -= 1
    changes = set(steps.values()) - {0}
    # Numbers that move by different steps are being calculated, not just counted.
    steady = changes and len(changes - {"later"}) <= 1 and len(steps) == slots
    return at if steady else None


def _step(before: str, after: str) -> int | str | None:
    """How a slot changes from one copy to the next; None if it falls."""
    if before == after:
        return 0
    old, new = (tuple(map(int, _DIGITS.findall(number))) for number in (before, after))
    if len(old) == len(new) == 1:
        return new[0] - old[0] if new > old else None
    return "later" if new > old else None


def _line_start(text: str, at: int, size: int) -> int:
    """Where the copy whose first number stands at `at` begins."""
    line = text.rfind("\n", 0, at) + 1
    return line if at - line < size else copy_start(text, at, size)
