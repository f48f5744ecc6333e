"""Tool calls that one reply makes twice: which to drop, and which a stream must hold till then."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ihtox_eval.text.replies import ToolCall
from ihtox_eval.text.watching.counts import counts_in
from ihtox_eval.text.watching.number_words import numbers_in_words
from ihtox_eval.text.watching.repeated_calls import MAX_PERIOD
from ihtox_eval.wire.base import CallPiece

RUNAWAY = 32
"""With so many duplicates, a reply is not waited for any longer."""
_SHORT = 200  # characters. A stream holds so much of a call, whose keys may be in another order.
_ONE_TASK = 200  # characters of a message
_READ = 8000  # characters at the end of the user's message

# Words in a tool's name. Each call of the first kind does or gives something new.
_REPEATABLE = {
    *("roll", "dice", "die", "flip", "toss", "coin", "random", "rand", "randint", "draw", "deal"),
    *("shuffle", "sample", "generate", "uuid", "next", "pop", "step", "move", "turn", "press"),
    *("key", "click", "tap", "scroll", "swipe", "computer", "increment", "decrement", "undo"),
    *("wait", "sleep", "poll", "play"),
}
# One tool of this kind does many things, so another call of it may change the next one's result.
_GENERAL = {"bash", "shell", "sh", "terminal", "command", "exec", "execute", "run", "python", "sql"}
# So may one of these, which undoes the call before: on, off, on.
_SETTERS = {
    *("set", "switch", "toggle", "change", "update", "write", "edit", "select", "type", "open"),
    *("cd", "goto", "navigate"),
}
_LOOKUPS = {"get", "list", "search", "find", "read", "fetch", "lookup", "query", "view", "grep"}
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBER = re.compile(r"(?<![\d.,])\d{1,3}(?![\d]|[.,]\d)")
_TWO = re.compile(r"\b(?:both|double|pair|couple|another|again)\b")
_TWICE = re.compile(r"\b(?:twice|zweimal|дважды)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")

_Key = tuple[str, str]


def key_of(call: ToolCall) -> _Key:
    """The same for calls whose arguments differ only in their order and spacing."""
    try:
        return call.name, json.dumps(json.loads(call.arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _numbers(text: str) -> Counter[int]:
    text = text.casefold()
    in_words = [value for value, _, _ in numbers_in_words(text)]
    return Counter([*map(int, _NUMBER.findall(text)), *in_words, *[2] * bool(_TWO.search(text))])


def _is_named(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(word.lower() for word in _NAME_WORD.findall(name))


class Duplicates:
    """`question` is what the user said last, which may ask for a call several times."""

    def __init__(self, question: str) -> None:
        self._question = question[-_READ:]

    def is_runaway(self, calls: Sequence[ToolCall]) -> bool:
        """Whether a reply that is still making these calls is far past any count that was asked."""
        most = max((n for n in _numbers(self._question) if n <= 1000), default=0)
        return len(calls) - len(self.kept(calls)) >= max(RUNAWAY, 2 * most)

    def kept(self, calls: Sequence[ToolCall], sent: int = 0, is_cut_off: bool = False) -> list[int]:
        """The positions of the calls that stay, which include the first `sent`."""
        keys, last = [key_of(call) for call in calls], calls[-1]
        if is_cut_off and len(set(keys[:-1])) < len(keys) - 1:  # the last may be one more, begun
            same = (
                c for c in calls if c.name == last.name and c.arguments.startswith(last.arguments)
            )
            keys[-1] = key_of(next(same))
        made = Counter(keys)
        if len(made) == len(keys):
            return list(range(len(keys)))
        allowed = {key: self._allowed(key, count) for key, count in made.items()}
        kept, had, period = list[int](), Counter[_Key](), 0
        for at, key in enumerate(keys):
            period = period if period and key == keys[at - period] else _period_at(keys, at)
            is_needed = not period and had[key] and _follows_a_change(key, [keys[n] for n in kept])
            if at < sent or had[key] < allowed[key] or is_needed:
                kept.append(at)
                had[key] += 1
        return kept

    def _allowed(self, key: _Key, made: int) -> int:
        if made == 1 or _is_named(key[0], _REPEATABLE):
            return made
        is_asked = any(abs(made - count) <= count / 5 for count in self._counts(key))
        return made if is_asked else self._times

    def most_asked(self, call: ToolCall) -> int:
        """How often the user may want it made, over any number of turns."""
        # Any number in a task for a shell would pass for a count.
        counts = [] if _is_named(call.name, _GENERAL) else self._counts(key_of(call))
        return max([self._times, *counts])

    def _counts(self, key: _Key) -> list[int]:
        name, arguments = key
        if _is_named(name, _LOOKUPS) and arguments != "{}":
            return []  # "Two restaurants" does not ask for the same search twice.
        # A number that the arguments hold is an amount or an id, and no count of calls.
        return list(_numbers(self._about(name)) - _numbers(arguments[:_READ]))

    def _about(self, name: str) -> str:
        """A long message has many numbers, so only its sentences that name the tool count."""
        if len(self._question) <= _ONE_TASK:
            return self._question
        stems = [word.lower()[:5] for word in _NAME_WORD.findall(name) if len(word) > 2]
        sentences = _SENTENCE_END.split(self._question.casefold())
        return " ".join(one for one in sentences if any(stem in one for stem in stems))

    @cached_property
    def _times(self) -> int:
        """As in "three times"."""
        return max(counts_in(self._question).times, 2 if _TWICE.search(self._question) else 1)


def _period_at(keys: list[_Key], at: int) -> int:
    """The length of the block before `at` that is made again from there on, or 0."""
    periods = range(1, min(at, MAX_PERIOD) + 1)
    return next((n for n in periods if keys[at - n : at] == keys[at : at + n]), 0)


def _follows_a_change(key: _Key, before: list[_Key]) -> bool:
    """Whether a call since its last may have changed its result, as an edit between two tests."""
    since = before[len(before) - before[::-1].index(key) :]
    return any(name != key[0] or _is_named(name, _GENERAL | _SETTERS) for name, _ in since)


@dataclass
class _Arriving:
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    rivals: list[str] | None = None
    """The arguments of earlier calls of this tool that start as this one's do."""

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.name, "".join(self.pieces))


class ArrivingCalls:
    """The calls of one attempt, piece by piece."""

    def __init__(self) -> None:
        self.cleared = 0
        """The first so many are no duplicates."""
        self.copies = 0
        """How many of the whole ones are the same as an earlier one."""
        self._calls: list[_Arriving] = []
        self._seen: set[_Key] = set()

    @property
    def whole(self) -> list[ToolCall]:
        return [call.call for call in self._calls[:-1]]

    def add(self, piece: CallPiece) -> None:
        calls = self._calls
        if piece.number == len(calls):
            if calls:
                self.copies += (key := key_of(calls[-1].call)) in self._seen
                self._seen.add(key)
                self.cleared = self.cleared if self.copies else len(calls)
            calls.append(_Arriving())
        call = calls[piece.number]
        call.name = call.name or piece.name
        call.pieces.append(piece.arguments)
        if piece.number == self.cleared and call.name and self._is_new(call, piece):
            self.cleared += 1

    def _is_new(self, call: _Arriving, piece: CallPiece) -> bool:
        if call.rivals is None:
            earlier = self._calls[: piece.number]
            call.rivals = ["".join(other.pieces) for other in earlier if other.name == call.name]
            if not call.rivals:
                return True
        call.rivals = [one for one in call.rivals if one.startswith(piece.arguments, call.length)]
        call.length += len(piece.arguments)
        return not call.rivals and call.length > _SHORT
