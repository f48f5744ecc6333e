"""Weighing a loop against its request: could this still be the right answer?"""

import re
from dataclasses import dataclass
from functools import cached_property

from ihtox_eval.text.items import LIST_MARKER, last_new_end, words_of
from ihtox_eval.text.watching import evidence
from ihtox_eval.text.watching.asked import Asked
from ihtox_eval.text.watching.evidence import Evidence, Need, content, is_prose
from ihtox_eval.text.watching.exact import whole_copy
from ihtox_eval.text.watching.novelty import without_list_numbers
from ihtox_eval.text.watching.verdict import Stuck

UNREAD_COUNT = 200
"""What a request is taken to allow where it may give a count that we cannot read."""
_PROSE_COPIES = 100  # a larger number beside running prose is hardly a count of its copies
_SHORT = 24  # characters: a cell, a tag or a label, of which each word of a request may get one
_LONGEST_ITEM = 400  # characters: a longer copy is a passage, and no item of a list
_LINE_LENGTH = 80
_FEW = 3
_SAMPLE = 1500
_SENTENCE_END = re.compile(r"(?<!\d)[.!?](?:\s|$)|[。！？]")
_ELEMENT = re.compile(r"""["'}\]],\s*["'{\[]""")
_CELL = re.compile(r"[,<|]")
_LINE = re.compile(r"[^\n]\n[^\n]")


def _one_copy(sample: str, period: int) -> str:
    """From a sentence's start where it has one, so that it can be looked up in the request."""
    sentence = _SENTENCE_END.search(sample, 0, period + 1)
    if sentence and not re.search("[<{]", sample[:period]):
        return sample[sentence.end() :][:period]
    return whole_copy(sample, period)


class Loop:
    """A verdict, with a sample of the text that it is about."""

    def __init__(self, stuck: Stuck, text: str, start: int | None = None) -> None:
        """`text` ends where the verdict does. `start` replaces the verdict's, if it is earlier."""
        self.stuck = stuck
        self.copies = (stuck.end - (stuck.start if start is None else start)) / max(stuck.period, 1)
        sample = text[-min(stuck.end - stuck.start, max(_SAMPLE, 3 * stuck.period)) :]
        self._copy = _one_copy(sample, stuck.period).replace("\\n", "\n")
        self._sample = sample.replace("\\n", "\n")

    @property
    def is_blank(self) -> bool:
        return not self._sample.strip()

    @cached_property
    def has_marked_items(self) -> bool:
        """Whether it runs through the elements of an array, or lines with numbers or bullets."""
        return bool(_ELEMENT.search(self._sample) or len(LIST_MARKER.findall(self._sample)) > 1)

    @cached_property
    def is_list(self) -> bool:
        """False for running prose."""
        if self.has_marked_items or len(_LINE.findall(self._sample)) > 1:
            return True
        return not (_SENTENCE_END.search(self._sample) and is_prose(self._sample))

    @cached_property
    def is_distinct(self) -> bool:
        """Whether its items differ by more than their list numbers, as records with ids do."""
        if self.stuck.kind == "exact loop":
            return False
        end = last_new_end(self._sample, 0)
        return end == 0 or len(self._sample) - end < self.stuck.period + _LINE_LENGTH

    @property
    def is_search(self) -> bool:
        """Whether it tries value after value, so that the request's numbers are no counts."""
        has_values = any(map(str.isdecimal, without_list_numbers(self._sample)))
        return self.stuck.kind == "enumeration" and has_values and is_prose(self._sample)

    @property
    def is_form(self) -> bool:
        """Whether it repeats cells or markup without words, as a board or a blank table does."""
        return not self._words and bool(_CELL.search(self._copy))

    @cached_property
    def _words(self) -> list[str]:
        return [word for word in words_of(content(self._copy)) if not word.isdecimal()]

    def _may_be_any_number(self, asked: Asked) -> bool:
        """The request points at these copies, and may count them where we cannot read it."""
        if asked.has_attachment and self.has_marked_items:
            return True
        return len(self._words) > 2 and asked.has_in_quotes(self._words[1:-1])

    def wanted_copies(self, asked: Asked) -> int:
        """How many of these very copies the request seems to ask for, or 0."""
        words, counts, period = self._words, asked.counts, max(self.stuck.period, 1)
        # A length may be filled with a phrase of the request, or with a character or two.
        filling = counts.characters // period
        if self.is_blank:
            return filling if filling > _SAMPLE else 0
        wanted = max(counts.times, _FEW * self._may_be_any_number(asked), filling * (period < _FEW))
        # The first and last word of a copy may be cut in two.
        if len(words) > 2 and asked.has_phrase(words[1:-1]):
            wanted = max(wanted, filling, counts.words // len(words))
        if not self.is_list or period > _LONGEST_ITEM:
            is_quoted = asked.has_phrase(words[1:-1])
            wanted = max(wanted, counts.stated, asked.copies) if is_quoted else wanted
        elif asked.has_words(words):  # or it has none, like a row of zeros
            # Items that are taken from the request may occur there more than once.
            wanted = max(wanted, asked.count, _FEW * (self.has_marked_items and bool(words)))
        elif self.has_marked_items or period <= _SHORT:
            wanted = max(wanted, asked.rows)  # one answer for each row
        return wanted if wanted >= _FEW else 0

    def most_copies(self, asked: Asked) -> float:
        """The most that a right answer to this request could have."""
        wanted, period = self.wanted_copies(asked), self.stuck.period
        if self.is_distinct:
            return max(UNREAD_COUNT, wanted, asked.counts.possible, asked.items)
        if self.is_blank:
            return wanted
        may_be_cells = wanted and (period <= _SHORT or not self._words)
        if self.stuck.inside == "reasoning" and not may_be_cells:
            return wanted  # the other numbers of a problem are no counts of its thoughts
        if self.stuck.inside != "reasoning" and self._may_be_any_number(asked):
            wanted = max(wanted, UNREAD_COUNT)
        if not self.is_list or period > _LONGEST_ITEM:
            return max(wanted, min(asked.counts.stated, _PROSE_COPIES), asked.copies)
        cells = max(asked.words, len(asked.text) / period) if period <= _SHORT else 0
        return max(wanted, asked.counts.possible, asked.count, asked.items, cells)


@dataclass(frozen=True)
class Patience:
    """How long the watcher waits, once it knows the request."""

    scale: float = 1.0
    """Multiplies the evidence that it needs of a reply that is still being written."""
    slack: float = 2.0
    """A loop must have so many times the copies that the request allows."""
    after_repair: bool = False
    """The reply has looped before, so a second loop gets no benefit of the doubt."""

    @cached_property
    def evidence(self) -> Evidence:
        if self.after_repair:
            return evidence.STREAMING
        needs = zip(evidence.STOPPED[:-1], evidence.STREAMING[:-1], strict=True)
        return Evidence(*(self._scaled(need, least) for need, least in needs))  # type: ignore[arg-type]

    def _scaled(self, need: Need, least: Need) -> Need:
        if need == evidence.NEVER:
            return need
        return Need(*(max(self.scale * a, b) for a, b in zip(need, least, strict=True)))

    def excuses(self, loop: Loop, asked: Asked, was_cut_off: bool = False) -> bool:
        """Whether the reply may be right so far. One that was cut off gets no slack."""
        if not (was_cut_off or self.after_repair):
            return loop.copies <= self.slack * loop.most_copies(asked)
        wanted = asked.count if loop.is_distinct and loop.is_list else loop.wanted_copies(asked)
        if was_cut_off:
            return loop.copies <= wanted + 1 and not loop.is_search
        is_meant = bool(wanted) or loop.is_distinct
        return is_meant and loop.copies <= self.slack * loop.most_copies(asked)
