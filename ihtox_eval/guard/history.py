"""The conversation that a request holds, and whether a reply's calls go on with a cycle in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ihtox_eval.guard.duplicate_calls import Duplicates, key_of
from ihtox_eval.logs.conversations import Conversations, Record
from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching.cycles import MAX_POLLS, watch_conversation
from ihtox_eval.wire.messages import read_turn
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json

WITHHELD_AT = 15
"""The repeated turns at which a call is withheld. No solved run that we know has more than 10."""
_TURNS = MAX_POLLS - 2  # so few that the watcher never takes polling for a cycle
_MESSAGES = 400


class Cycle(NamedTuple):
    repeats: int
    """The turns after the first round, the new one included."""
    is_withheld: bool


class History:
    """Nothing is read until a reply makes a call."""

    def __init__(self, chat: Json) -> None:
        self._messages = chat.get("messages") or []

    @cached_property
    def _turns(self) -> list[Turn]:
        """Since the user last said something. A message that a framework repeats does not count."""
        turns, said = list[Turn](), set[str]()
        for message in self._messages[-_MESSAGES:]:
            try:
                turn = read_turn(message, "other")
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
                continue
            if turn.role == "user" and (turn.texts or turn.other_blocks or not turn.results):
                last = next((before for before in reversed(turns) if before.by_model), None)
                text = str((turn.texts, turn.other_blocks))  # a new screenshot is news too
                if text not in said or not (last and last.calls):
                    turns = turns[:1] if turn.results else []  # an aside leaves the question
                said.add(text)
            if turns and turns[-1].by_model and turn.by_model:  # in Responses, each part is an item
                turns[-1].texts += turn.texts
                turns[-1].calls += turn.calls
            else:
                turns.append(turn)
        return turns

    @cached_property
    def duplicates(self) -> Duplicates:
        return Duplicates(self.question)

    @property
    def question(self) -> str:
        """What the user said last."""
        return "\n".join(next((turn.texts for turn in self._turns if turn.role == "user"), []))

    @cached_property
    def _replies(self) -> Sequence[Reply]:
        """The model's turns, whose calls have their results."""
        if not any(turn.calls for turn in self._turns):
            return ()
        joined, awaited = Conversations(), Turn(texts=[""])
        records = [*joined.add_request(self._turns, awaited, Record(0)), *joined.close()]
        return next((record.conversation[-_TURNS - 1 : -1] for record in records), ())

    @cached_property
    def may_withhold(self) -> bool:
        """Whether one more turn could be withheld, so that a stream must wait for whole calls."""
        stuck = watch_conversation(self._replies)
        return stuck is not None and stuck.end - stuck.first_copy_end >= WITHHELD_AT - 1

    def cycle_with(self, calls: tuple[ToolCall, ...]) -> Cycle | None:
        """A call that differs at all may be the way out, and is never withheld."""
        if not (stuck := watch_conversation([*self._replies, Reply(tool_calls=calls)])):
            return None
        repeats, before = stuck.end - stuck.first_copy_end, self._replies[stuck.start :]
        made = {key_of(call) for turn in before for call in turn.tool_calls}
        is_same = made.issuperset(map(key_of, calls))
        asked = stuck.period * max(map(self.duplicates.most_asked, calls))
        is_long = repeats >= max(WITHHELD_AT, 2 * asked)
        return Cycle(repeats, is_same and self.may_withhold and is_long)
