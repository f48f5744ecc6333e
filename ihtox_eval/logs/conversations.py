"""Following conversations through a log, so that each turn counts once and calls get results."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from ihtox_eval.text.replies import Ending, Reply, ToolCall
from ihtox_eval.text.watching.asked import Asked
from ihtox_eval.text.watching.written_calls import with_written_calls, writes_calls
from ihtox_eval.wire.turns import Turn

# Bounds on memory. Past them the least recent conversation is taken to be over.
MAX_OPEN = 500
MAX_HELD_CHARACTERS = 20_000_000
MAX_TURNS = 1000


@dataclass(slots=True)  # a frozen one takes five times as long to make
class Record:
    """The outputs that start on one line of a log, or what is wrong with that line."""

    line: int
    replies: Sequence[Reply | None] = ()
    """None stands for an output that is missing."""
    field: str | None = None
    labels: tuple[str | None, ...] = ()
    """The values of the fields that the reader was asked to keep."""
    problem: str | None = None
    is_foreign: bool = False
    """The problem is that the record is of no known shape."""
    conversation: Sequence[Reply] = ()
    """The model's turns of a conversation with tool calls, which ended on this line."""
    counted: int = 0
    """How many of those, from the end, were among earlier `replies`, and not mere history."""
    asked: Asked | None = None
    """The request behind `replies`, where the log holds it."""
    lacks_history: bool = False
    """The log does not hold the turns before `replies`, so a cycle of calls would not be seen."""
    id: str | int | None = None
    """The log's own name for it."""
    number: int | None = None
    """Its place among the file's records, from 1. A JSON array may have them all on one line."""


@dataclass
class _Conversation:
    last: Record
    turns: deque[Turn] = field(default_factory=lambda: deque(maxlen=MAX_TURNS))
    answers: deque[str | None] = field(default_factory=lambda: deque(maxlen=MAX_TURNS))
    """What the user's side said after each turn: the result of a call that is written as text."""
    counted: int = 0
    size: int = 0
    pending: bool = False
    """Its last turn may go on in the next line, and has not been given out."""
    prompt: str = ""
    """What the user said last."""

    def add(self, turn: Turn) -> None:
        if by_model := turn.by_model:
            self.turns.append(turn)
            self.answers.append(None)
        elif turn.texts:
            self.prompt = "\n".join(turn.texts)
        if not by_model and self.answers and not self.turns[-1].calls:
            said = [self.answers[-1] or "", *turn.texts, *(result.text for result in turn.results)]
            self.answers[-1] = "".join(said)
        for result in turn.results:
            self._answer(result.call_id or result.id, result.text)
        self.size += _size(turn)

    def replies(self) -> Sequence[Reply]:
        """The turns that did not fail."""
        pairs = zip((turn.reply() for turn in self.turns), self.answers, strict=True)
        kept = [(reply, answer) for reply, answer in pairs if reply and not reply.failed]
        return with_written_calls([reply for reply, _ in kept], [answer for _, answer in kept])

    def _answer(self, name: object, result: str) -> None:
        """A result belongs to the call of its id, or else to the first without one."""
        recent = islice(reversed(self.turns), 8)
        waiting = [
            (turn, index, called)
            for turn in recent
            for index, (called, call) in enumerate(turn.calls)
            if call.result is None
        ]
        if waiting:
            turn, index, called = next((w for w in waiting if name and w[2] == name), waiting[0])
            call = turn.calls[index][1]
            turn.calls[index] = called, ToolCall(call.name, call.arguments, result)


class Conversations:
    """The open conversations of one file. `at` is a record without replies, for its place."""

    def __init__(self) -> None:
        self._open: dict[object, _Conversation] = {}
        self._held = 0

    def add_turn(self, key: object, turn: Turn, at: Record) -> Iterator[Record]:
        """One line of a transcript."""
        conversation = self._pop(key) or _Conversation(at)
        if (
            conversation.pending
            and turn.id is not None
            and turn.by_model
            and turn.id == conversation.turns[-1].id
        ):
            _merge(conversation.turns[-1], turn)
            conversation.size += _size(turn)
        else:
            if turn.by_model:
                yield from self._give_pending(conversation)
                conversation.last = replace(
                    at, asked=Asked(conversation.prompt) if conversation.prompt else None
                )
                conversation.pending = True
            conversation.add(turn)
        yield from self._keep(key, conversation)

    def add_whole(self, turns: list[Turn], at: Record) -> Iterator[Record]:
        """A whole conversation. Some logs write it again after each turn, one turn longer."""
        keys = _prefix_keys("whole", turns)
        seen = next((n for n in range(len(keys) - 1, 0, -1) if keys[n - 1] in self._open), 0)
        before = self._pop(keys[seen - 1]) if seen else None
        replies = [turn.reply() for turn in turns[seen:] if turn.by_model and not turn.given]
        given = [turn for turn in turns if turn.given or not turn.by_model]
        yield replace(at, replies=replies, asked=asked_in(given))
        yield from self._follow(keys[-1], turns, at, before, replies)

    def add_request(self, history: list[Turn], turn: Turn, at: Record) -> Iterator[Record]:
        """An agent's request, whose history holds the calls and results before `turn`."""
        keys = _prefix_keys("request", history)
        before = self._pop(next((key for key in reversed(keys) if key in self._open), None))
        yield from self._follow(keys[-1], [*history, turn], at, before, [turn.reply()])

    def close(self) -> Iterator[Record]:
        """End all that are open."""
        for key in list(self._open):
            yield from self.end(key)

    def end(self, key: object) -> Iterator[Record]:
        """End one, if it is open."""
        if conversation := self._pop(key):
            yield from self._give_pending(conversation)
            if conversation.counted and has_calls(conversation.turns):
                whole = conversation.replies()
                yield replace(
                    conversation.last,
                    conversation=whole,
                    asked=Asked(conversation.prompt) if conversation.prompt else None,
                    counted=min(conversation.counted, len(whole)),
                )

    def _follow(
        self,
        key: object,
        turns: list[Turn],
        at: Record,
        before: _Conversation | None,
        new: list[Reply | None],
    ) -> Iterator[Record]:
        conversation = _Conversation(at, counted=before.counted if before else 0)
        conversation.counted += sum(reply is not None and not reply.failed for reply in new)
        if has_calls(turns):
            for turn in turns:
                conversation.add(turn)
        yield from self.end(key)  # an equal conversation is another one
        yield from self._keep(key, conversation)

    def _give_pending(self, conversation: _Conversation) -> Iterator[Record]:
        if conversation.pending:
            conversation.pending, reply = False, conversation.turns[-1].reply()
            conversation.counted += reply is not None and not reply.failed
            yield replace(conversation.last, replies=[reply])

    def _pop(self, key: object) -> _Conversation | None:
        if conversation := self._open.pop(key, None):
            self._held -= conversation.size
        return conversation

    def _keep(self, key: object, conversation: _Conversation) -> Iterator[Record]:
        if conversation.size > MAX_HELD_CHARACTERS / 2:
            conversation.size = sum(map(_size, conversation.turns))
            conversation.size += sum(len(answer or "") for answer in conversation.answers)
            while conversation.size > MAX_HELD_CHARACTERS / 4 and len(conversation.turns) > 1:
                conversation.size -= _size(conversation.turns.popleft())
                conversation.size -= len(conversation.answers.popleft() or "")
        self._open[key] = conversation
        self._held += conversation.size
        while len(self._open) > MAX_OPEN or (self._held > MAX_HELD_CHARACTERS and self._open):
            yield from self.end(next(iter(self._open)))


def asked_in(turns: Sequence[Turn]) -> Asked | None:
    """The request that these turns make up."""
    said = [[turn.texts, [result.text for result in turn.results]] for turn in turns]
    return Asked(said) if said else None


def has_calls(turns: Sequence[Turn]) -> bool:
    """Whether the model calls tools, through the API or in its text."""
    if any(turn.calls for turn in turns):
        return True
    return writes_calls(["\n".join(turn.texts) for turn in turns if turn.by_model])


def _merge(turn: Turn, more: Turn) -> None:
    turn.texts += more.texts
    turn.thoughts += more.thoughts
    turn.calls += more.calls
    turn.tokens = more.tokens or turn.tokens
    turn.ending = turn.ending if more.ending is Ending.UNKNOWN else more.ending


def _size(turn: Turn) -> int:
    size = sum(map(len, turn.texts + turn.thoughts))
    for _, call in turn.calls:
        size += len(call.arguments) + len(call.result or "")
    for result in turn.results:
        size += len(result.text)
    return size


def _prefix_keys(kind: str, turns: list[Turn]) -> list[int]:
    """For each turn, a hash of the conversation up to it."""
    keys, key = [], hash(kind)
    for turn in turns:
        said = (*turn.texts, *(call for _, call in turn.calls), *(r.text for r in turn.results))
        keys.append(key := hash((key, turn.role, said)))
    return keys
