"""The descaling factor at each position of a text, for scoring, decoding and traces alike."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ihtox_eval.remedies.variant import Variant

PHRASE = 2
"""A token is a repeat if the output has already said the phrase of this length that it ends."""
MEMORY = 256
"""The earlier copy must be within this many tokens, or two copies within four times as many."""


class _State(NamedTuple):
    level: int  # up with each repeat, down with each other token
    t: int  # 0 while the model is untouched


class Clock:
    """The time t at each position of one text.

    Its answers are a pure function of the variant, the prompt and the new tokens. It remembers
    the latest tokens only to avoid reading them again, so callers may roll back as they like.
    """

    def __init__(self, variant: Variant, prompt: Sequence[int]) -> None:
        self._descaling = variant.descaling
        self._prompt = prompt
        self._new: list[int] = []
        self._places: dict[tuple[int, ...], list[int]] = defaultdict(list)  # each phrase's places
        self._states = [_State(0, 0)]  # after each number of new tokens

    def factors(self, new: Sequence[int], start: int, stop: int, known: int = 0) -> list[float]:
        """The factors at the positions start..stop of the prompt followed by `new`.

        The first `known` of `new` are as in the last call, which saves comparing them.
        """
        first = len(self._prompt) - 1  # the position that predicts the first new token
        times = self.times(new, max(start - first, 0), max(stop - first, 0), known)
        untouched = [1.0] * (stop - start - len(times))
        return untouched + [self._descaling.factor(t) if t else 1.0 for t in times]

    def times(self, new: Sequence[int], start: int, stop: int, known: int = 0) -> list[int]:
        """t where new[start:stop] are predicted, and 0 where the model is untouched."""
        if self._descaling.clock == "step":
            return list(range(start + 1, stop + 1))
        known = min(known, len(self._new), max(stop - 1, 0))
        self._read(known, list(new[known : max(stop - 1, 0)]))
        return [self._states[i].t for i in range(start, stop)]

    @functools.cached_property
    def _in_prompt(self) -> Counter[tuple[int, ...]]:
        prompt = self._prompt
        return Counter(tuple(prompt[i : i + PHRASE]) for i in range(len(prompt) - PHRASE + 1))

    def _read(self, known: int, rest: list[int]) -> None:
        kept, old = len(self._new), self._new[known:]
        if old != rest[: len(old)]:
            pairs = enumerate(zip(old, rest, strict=False))
            kept = known + next((i for i, (was, token) in pairs if was != token), len(rest))
        while len(self._new) > kept:
            self._places[tuple(self._new[-PHRASE:])].pop()
            del self._new[-1], self._states[-1]
        for token in rest[kept - known :]:
            self._new.append(token)
            phrase = tuple(self._new[-PHRASE:])
            self._states.append(self._after(self._is_repeat(phrase)))
            self._places[phrase].append(len(self._new))

    def _is_repeat(self, phrase: tuple[int, ...]) -> bool:
        places = self._places[phrase]
        ages = [len(self._new) - place for place in places[-2:]]
        if not (ages and (ages[-1] <= MEMORY or (len(ages) == 2 and ages[0] <= 4 * MEMORY))):
            return False
        # Quoting is no loop, so allow one more copy for each time that the prompt has the phrase.
        return len(places) > self._in_prompt[phrase]

    def _after(self, is_repeat: bool) -> _State:
        level, t = self._states[-1]
        trigger = self._descaling.trigger
        level = min(level + 1, trigger) if is_repeat else max(level - 1, 0)
        return _State(level, t + 1 if level == trigger else 0)
