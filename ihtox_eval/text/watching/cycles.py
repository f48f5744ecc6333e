"""Agents that go round in circles: turns whose calls and results bring nothing new."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ihtox_eval.text.items import words_of
from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching.tool_results import are_same, has_failed, may_be_repeated
from ihtox_eval.text.watching.verdict import Stuck
from ihtox_eval.text.watching.written_calls import with_written_calls

MEMORY = 20
"""A call is compared with those of so many earlier turns."""
MAX_PARALLEL = 30
"""The calls of one turn that are compared. The time grows with the square of this."""
# What a turn adds to the score. A variant is a call much like an earlier one, with the same result.
# A routine call is one that keeps following new work, as a build does each edit.
REPEAT, ROUTINE, VARIANT, NEW = 1, 0, -1, -2
MIN_SCORE = 5
"""An agent is stuck from this score on. One less will do if it has made each call three times."""
MAX_SCORE = 8
"""So a few new turns clear even a long cycle."""
MIN_REPEATS = 1.4
"""For each different turn. Reading the same files once more is no cycle."""
MAX_POLLS = 50
MIN_OVERLAP = 0.5
"""The share of their words that a variant and the earlier call have in common."""

_COMPARED = 1200  # characters of a call's arguments
_KEY = re.compile(r'"\w+": ')
_COMMENTS = ("explanation", "justification")  # arguments in which an agent says why it calls


@dataclass
class _Step:
    """A call with its result. A turn without calls is a step without a name, and with its text."""

    turn: int
    name: str | None
    arguments: str
    result: str | None = None
    follows_news: bool = False
    """It is a repeat, but a turn since the last time brought something new."""

    @cached_property
    def words(self) -> set[str]:
        return set(words_of(_KEY.sub("", self.arguments[:_COMPARED])))

    @cached_property
    def has_failed(self) -> bool:
        return has_failed(self.result or "")

    @property
    def is_polling(self) -> bool:
        if self.name is None or self.has_failed:
            return False
        return may_be_repeated(self.name, self.arguments, self.result or "")

    def has_result_of(self, other: "_Step") -> bool:
        """A log may lack results, or end before the last ones."""
        if self.result is None or other.result is None:
            return self.result is None
        return are_same(self.result, other.result)

    def is_variant_of(self, other: "_Step") -> bool:
        if self.result is not None and self.result != other.result:
            # Masking the ids in every result would take most of a scan's time.
            is_alike = abs(len(self.result) - len(other.result or "")) <= 4
            if not (is_alike and self.has_failed and self.has_result_of(other)):
                return False
        return len(self.words & other.words) >= MIN_OVERLAP * max(len(self.words), len(other.words))


class _Repeat(NamedTuple):
    turn: int
    earlier: int
    """The turn that it repeats."""
    calls: tuple[tuple[str | None, str], ...]


def watch_conversation(turns: Sequence[Reply]) -> Stuck | None:
    """Whether the model's last turns only repeat earlier calls, and get the same results.

    `turns` are the model's own, oldest first. What it says beside its calls is ignored, since a
    stuck agent often words each try differently. A turn without calls counts by its text.
    """
    return stuck_at_end(turns, last_cycle(turns))


def stuck_at_end(turns: Sequence[Reply], cycle: Stuck | None) -> Stuck | None:
    """`cycle`, if the model wrote nothing after it."""
    if cycle is None or any(turn.whole_text or turn.tool_calls for turn in turns[cycle.end :]):
        return None
    return cycle


def last_cycle(turns: Sequence[Reply]) -> Stuck | None:
    """The latest cycle, even if the agent left it or the user broke it."""
    if len(turns) < MIN_SCORE:
        return None
    turns = with_written_calls(turns)
    latest = deque(_turns_in_cycles(turns), maxlen=1)
    if not latest:
        return None
    last, repeats = latest[0]
    repeats = [repeat for repeat in repeats if repeat.turn <= last]
    start, again = min(repeat.earlier for repeat in repeats), repeats[0].turn
    return Stuck(
        kind="cycle of calls",
        part="conversation",
        inside="tool_arguments",
        start=start,
        first_copy_end=again,
        end=last + 1,
        period=min(again - start, len({repeat.calls for repeat in repeats})),
        reason=f"Its last {last + 1 - start} turns repeat the same calls with the same results.",
        wasted=sum(len(turn.whole_text) for turn in turns[again : last + 1]),
    )


def _turns_in_cycles(turns: Sequence[Reply]) -> Iterator[tuple[int, list[_Repeat]]]:
    """Each turn after which the agent is stuck, with the repeats since the score was last zero."""
    memory: deque[list[_Step]] = deque(maxlen=MEMORY)
    made: Counter[object] = Counter()
    score, repeats, last_news = 0, list[_Repeat](), -1
    for index, turn in enumerate(turns):
        compared = turn.tool_calls[:MAX_PARALLEL]
        steps = [_Step(index, call.name, _arguments(call), _result(call)) for call in compared]
        if not (steps or turn.whole_text):
            continue
        steps = steps or [_Step(index, None, turn.text.strip())]
        calls = tuple((step.name, step.arguments) for step in steps)
        made[calls] += 1
        earlier = [step for before in reversed(memory) for step in before]
        change, repeated = min(_compare(step, earlier, made[calls], last_news) for step in steps)
        memory.append(steps)
        last_news = index if change < ROUTINE else last_news
        score = min(max(score + change, 0), MAX_SCORE)
        if not score:
            repeats = []
        elif change == REPEAT:
            repeats.append(_Repeat(index, repeated, calls))
        if change != NEW and _is_cycle(score, repeats[-3 * MEMORY :], made):
            yield index, repeats


def _compare(step: _Step, earlier: list[_Step], times: int, last_news: int) -> tuple[int, int]:
    """What `step` adds to the score, and the latest turn that it repeats."""
    same_tool = [other for other in earlier if other.name == step.name]
    for other in same_tool:
        if other.arguments == step.arguments and step.has_result_of(other):
            # A poll that is still unanswered is known by the answer that it got last time.
            if times <= MAX_POLLS and other.is_polling:
                return VARIANT, other.turn
            step.follows_news = last_news > other.turn
            return ROUTINE if step.follows_news and other.follows_news else REPEAT, other.turn
    for other in same_tool:
        if step.name is not None and step.is_variant_of(other):
            return REPEAT if other.has_failed else VARIANT, other.turn
    return NEW, step.turn


def _is_cycle(score: int, repeats: list[_Repeat], made: Counter[object]) -> bool:
    if score < MIN_SCORE - 1 or all(repeat.calls[0][0] is None for repeat in repeats):
        return False
    times = [made[repeat.calls] for repeat in repeats]
    # Those that were made only once are variants of one call.
    different = {repeat.calls for repeat in repeats if made[repeat.calls] > 1}
    return (score >= MIN_SCORE or min(times) >= 3) and len(repeats) >= MIN_REPEATS * len(different)


def _result(call: ToolCall) -> str | None:
    """Without the clock, the cost and the open files that Cline adds to each."""
    return call.result and call.result.partition("<environment_details>")[0]


def _arguments(call: ToolCall) -> str:
    """The same arguments give the same text, whatever their order, spacing and comments."""
    try:
        given = json.loads(call.arguments)
        if isinstance(given, dict) and len(given) > 1:
            comments = (*_COMMENTS, "description") if "command" in given else _COMMENTS
            given = {key: value for key, value in given.items() if key not in comments}
        return json.dumps(given, sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return call.arguments
