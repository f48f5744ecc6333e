"""Cutting out the stretch of an output that shows its loop."""

from collections.abc import Sequence

from ihtox_eval.logs.conversations import Record
from ihtox_eval.scanner.findings import Origin, Passage
from ihtox_eval.text.replies import Reply
from ihtox_eval.text.watching import Stuck

_AROUND = 300
_LOOP = 700
_RESULT = 200
_PROMPT = 800


def passage(text: str, start: int, first_copy_end: int, end: int) -> Passage:
    """The loop text[start:end], with a little of what is around it."""
    return Passage(
        before=("…" if start > _AROUND else "") + text[max(start - _AROUND, 0) : start],
        first=shortened(text[start:first_copy_end], _LOOP),
        again=shortened(text[first_copy_end:end], _LOOP),
        after=shortened(text[end:], _AROUND),
    )


def reply_passage(reply: Reply, stuck: Stuck) -> Passage:
    """The loop in the part of `reply` that is stuck."""
    if stuck.part == "tool_arguments":
        text = reply.tool_calls[-1 if stuck.call is None else stuck.call].arguments
    else:
        text = reply.reasoning if stuck.part == "reasoning" else reply.text
    return passage(text, stuck.start, stuck.first_copy_end, stuck.end)


def cycle_passage(turns: Sequence[Reply], stuck: Stuck) -> Passage:
    """The calls of a conversation that cycles, one a line with its result."""
    lines = [
        "".join(
            f"{call.name}({shortened(call.arguments, _RESULT)}) → "
            f"{shortened(call.result or '', _RESULT)}\n"
            for call in turn.tool_calls
        )
        for turn in turns
    ]
    edges = (sum(map(len, lines[:n])) for n in (stuck.start, stuck.first_copy_end, stuck.end))
    return passage("".join(lines), *edges)


def origin(record: Record) -> Origin:
    """A request keeps more of its end, since the question follows any system prompt."""
    prompt = shortened(record.asked.text, _PROMPT, end_share=0.7) if record.asked else ""
    return Origin(record.id, record.number, prompt)


def shortened(text: str, most: int, end_share: float = 0.2) -> str:
    """Its start and its end, about `most` characters in all."""
    if len(text) <= most + 50:
        return text
    kept = round(most * end_share)
    return f"{text[: most - kept]} [… {len(text) - most:,} characters …] {text[-kept:]}"
