"""The checks of one exchange's tool calls: for duplicates, and for a cycle over several turns."""

from dataclasses import replace

from ihtox_eval.guard.calls import Event
from ihtox_eval.guard.duplicate_calls import RUNAWAY, ArrivingCalls
from ihtox_eval.guard.history import History
from ihtox_eval.text.replies import ENDED, Ending, Reply
from ihtox_eval.wire.values import Json

DROPPED, WITHHELD = "dropped duplicate calls", "withheld a repeated call"
_IN_CALLS = ("tool_arguments", 0)
_QUOTED = 200  # characters of a call's arguments
_NOTICE = (
    "[Stopped by ihtox guard. The task is not finished: the last {repeats} turns repeated the same "
    "calls with the same results, so this one was not made: {calls}]"
)


class CallChecks:
    def __init__(self, chat: Json) -> None:
        self._history = History(chat)
        self.record: Json = {}
        """What the `ihtox` field says of them."""
        self.begin()

    def begin(self) -> None:
        """Another attempt starts."""
        self._arriving, self.is_runaway = ArrivingCalls(), False

    def feed(self, event: Event) -> bool:
        """True if the attempt makes so many duplicates that it should stop."""
        arriving, checks = self._arriving, self._arriving.copies // RUNAWAY
        for piece in event.calls:
            arriving.add(piece)
        if arriving.copies // RUNAWAY > checks:
            self.is_runaway = self._history.duplicates.is_runaway(arriving.whole)
        return self.is_runaway

    @property
    def cleared(self) -> int:
        """So many of the attempt's calls will stay, whatever follows them."""
        return 0 if self._history.may_withhold else self._arriving.cleared

    def without_duplicates(self, reply: Reply, sent: int) -> Reply:
        """The first `sent` calls have reached the client."""
        calls = reply.tool_calls
        if len(calls) < 2:
            return reply
        kept = self._history.duplicates.kept(calls, sent, reply.ending is not Ending.STOP)
        if dropped := len(calls) - len(kept):
            self.record["duplicates"] = self.record.get("duplicates", 0) + dropped
        return replace(reply, tool_calls=tuple(calls[at] for at in kept))

    def finish(self, reply: Reply, sent: int) -> Reply:
        """The reply as the client is to get it, with what was done among its `repairs`."""
        reply = self.without_duplicates(reply, sent)
        if "duplicates" in self.record:
            reply = with_repair(reply, DROPPED, _IN_CALLS)
            if reply.ending is not Ending.STOP:
                reply = self._ended(reply, "it did not stop making the same calls")
        if reply.tool_calls and (cycle := self._history.cycle_with(reply.tool_calls)):
            calls = [{"name": c.name, "arguments": c.arguments} for c in reply.tool_calls]
            self.record["cycle"] = {"repeats": cycle.repeats, "calls": calls}
            if cycle.is_withheld and not sent:
                reply = with_repair(_withheld(reply, cycle.repeats), WITHHELD, _IN_CALLS)
                reply = self._ended(reply, f"its last {cycle.repeats} turns repeat the same calls")
        return reply

    def _ended(self, reply: Reply, why: str) -> Reply:
        self.record["why"] = why
        marked = reply if reply.is_unrepaired else with_repair(reply, ENDED, _IN_CALLS)
        return replace(marked, ending=Ending.LENGTH)


def with_repair(reply: Reply, repair: str, place: tuple[str, int]) -> Reply:
    """A mark that the reply is unrepaired stays the last."""
    at, repairs, places = len(reply.repairs) - reply.is_unrepaired, reply.repairs, reply.repaired_at
    return replace(
        reply,
        repairs=(*repairs[:at], repair, *repairs[at:]),
        repaired_at=(*places[:at], place, *places[at:]),
    )


def _withheld(reply: Reply, repeats: int) -> Reply:
    """Most agents take a turn without calls for the final answer, whatever its finish reason."""
    calls = ", ".join(f"{call.name}({call.arguments[:_QUOTED]})" for call in reply.tool_calls)
    notice = _NOTICE.format(repeats=repeats, calls=calls)
    return replace(reply, text=reply.text + "\n\n" * bool(reply.text) + notice, tool_calls=())
