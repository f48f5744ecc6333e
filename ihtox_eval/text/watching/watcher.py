"""Following one reply through its reasoning, text and tool calls."""

from ihtox_eval.text.loops import analyze
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching.verdict import Inside, Kind, Part, Stuck


class Watcher:
    """Takes one reply piece by piece."""

    def __init__(self) -> None:
        self._texts: dict[tuple[Part, int], str] = {}
        self.inside: Inside = "prose"

    def feed(self, piece: str, part: Part = "text", call: int = 0) -> Stuck | None:
        """Add a piece of `part` (of tool call number `call`); the verdict if it is sure."""
        before = self._texts.get((part, call), "")
        text = self._texts[part, call] = before + piece
        self.inside = "reasoning" if part == "reasoning" else "prose"
        return _judge(text, part, call) if len(text) // 256 > len(before) // 256 else None

    def finish(self, ending: Ending = Ending.UNKNOWN) -> Stuck | None:
        """The verdict on the whole reply."""
        verdicts = (_judge(text, *key) for key, text in self._texts.items())
        return next(filter(None, verdicts), None)


def watch(reply: Reply | str) -> Stuck | None:
    """The verdict on a finished reply. A string is a reply whose ending is unknown."""
    if isinstance(reply, str):
        reply = Reply(reply)
    verdicts = [_judge(reply.reasoning, "reasoning", 0), _judge(reply.text, "text", 0)]
    verdicts += [_judge(c.arguments, "tool_arguments", i) for i, c in enumerate(reply.tool_calls)]
    return next(filter(None, verdicts), None)


def _judge(text: str, part: Part, call: int) -> Stuck | None:
    found = analyze(text)
    if found.onset is None or found.end is None or not found.period or len(text) - found.end > 40:
        return None
    kind: Kind = "exact loop" if found.kind == "exact" else "near-repeat"
    inside: Inside = part if part in ("reasoning", "tool_arguments") else "prose"
    again = found.onset + found.period
    span = found.onset, again, len(text), found.period
    index = call if part == "tool_arguments" else None
    return Stuck(kind, part, inside, *span, "It ends inside a loop.", len(text) - again, index)
