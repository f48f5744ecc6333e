"""One stored reply as the page shows it: how it ended, why, and its parts with their marks."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ihtox_eval.messages import printable
from ihtox_eval.render.display import counted
from ihtox_eval.render.quoting import Loop, Note, quoted
from ihtox_eval.results.runs.samples import Document
from ihtox_eval.results.runs.transcripts import Transcript
from ihtox_eval.text.derailing import derailed
from ihtox_eval.text.loops import find_loop
from ihtox_eval.text.periods import shared_length
from ihtox_eval.text.replies import ENDED, FAILED, STOPPED, Ending, Reply
from ihtox_eval.text.watching import Stuck, watch

# The first of these metrics that a reply has gives its outcome.
OUTCOMES = {
    "failed": "request failed",
    "usable": "usable",
    "stuck_rate": "stuck",
    "runaway": "stuck",
    "derailed": "derailed",
    "cut_off_rate": "cut off",
    "empty_rate": "empty",
    "wrong_rate": "fails a check",
}
_REPAIRS = {ENDED: "gave up", FAILED: "failed the request", STOPPED: "stopped it, to save time"}
_PLACES = {"reasoning": "Stuck in its reasoning. ", "tool_arguments": "Stuck in a tool call. "}
_LAST_WORD = re.compile(r"(?<=\s)\S{1,30}\Z")
_LEAST_SHARED = 20  # characters; replies that share fewer differ from the start


class Part(NamedTuple):
    kind: str
    """As in `Stuck.part`."""
    call: int | None
    title: str
    text: str


class ShownReply(NamedTuple):
    remarks: list[str]
    parts: list[tuple[str, Markup]]
    """Each after its title. None of them, if it is the same as the one beside it."""
    size: str


def outcome_of(document: Document) -> str | None:
    """From the stored scores, so that the list agrees with the tables."""
    return next((word for name, word in OUTCOMES.items() if _value(document, name) == 1), None)


def show_reply(document: Document, said: Transcript, beside: Reply | None, who: str) -> ShownReply:
    """`beside` is the reply that it is compared with, and `who` the remedy that may repair it."""
    reply, outcome = said.reply, outcome_of(document)
    stuck = watch(reply) if outcome == "stuck" else None
    remarks = [*_why(document, said, stuck), *_what_was_done(said, who)]
    size = counted(reply.tokens, "token") if reply.tokens is not None else ""
    parts, others = _parts(reply), _parts(beside) if beside else []
    if reply.failed and not reply.whole_text:
        return ShownReply(remarks, [], size)
    if parts == others:
        return ShownReply([*remarks, "The text is the same."], [], size)
    notes = _repair_notes(said, parts) or _parting(parts, others, bool(said.repairs))
    # Healthy text has near-repeats too, so those are marked only in a reply that scored badly.
    kinds = ["exact"] * (said.generated and _value(document, "loop_rate") != 0)
    kinds += ["exact", "near"] * (outcome == "stuck" or _value(document, "degenerate_rate") == 1)
    shown = [
        (
            part.title,
            quoted(part.text, _loop(part, stuck, kinds), notes.get(part, ())),
        )
        for part in parts
    ]
    return ShownReply(remarks, shown, size)


def _value(document: Document, metric: str) -> object:
    return document.values.get(f"{metric},none")


def _parts(reply: Reply) -> list[Part]:
    parts = [Part("reasoning", None, "Reasoning", reply.reasoning)] if reply.reasoning else []
    if reply.text or not (reply.reasoning or reply.tool_calls):
        parts.append(Part("text", None, "Answer" if parts else "", reply.text))
    for index, call in enumerate(reply.tool_calls):
        parts.append(Part("tool_arguments", index, f"Calls {call.name}", call.arguments))
    return parts


def _loop(part: Part, stuck: Stuck | None, kinds: Sequence[str]) -> Loop | None:
    """The loop that it is stuck in, or else any of these kinds."""
    is_here = stuck and (stuck.part, stuck.call) == (part.kind, part.call)
    if stuck and is_here and stuck.period and stuck.kind != "cycle of calls":
        return Loop(stuck.start, stuck.first_copy_end, stuck.end)
    if not kinds or (found := find_loop(part.text)).kind not in kinds:
        return None
    if found.onset is None or not (found.period and found.end):
        return None
    return Loop(found.onset, found.onset + found.period, found.end)


def _why(document: Document, said: Transcript, stuck: Stuck | None) -> Iterator[str]:
    reply, outcome = said.reply, outcome_of(document)
    if outcome == "request failed":
        yield f"The request failed: {said.error or 'no cause was stored'}"
    elif stuck:
        yield _PLACES.get(stuck.part, "") + stuck.reason
    elif outcome == "derailed" and (found := derailed(reply)):
        yield found.reason
    elif outcome == "fails a check" and (check := said.failed_check):
        yield f"Failed check: {check}"
    elif outcome == "cut off" and reply.ending is Ending.LENGTH and ENDED not in said.repairs:
        yield "It was cut short, outside any loop."
    if _value(document, "empty_rate") == 1 and reply.whole_text.strip():
        yield "No answer follows its reasoning."
    if _value(document, "degenerate_rate") == 1 and outcome in ("usable", "fails a check"):
        yield "It pads a list with copies."


def _what_was_done(said: Transcript, who: str) -> Iterator[str]:
    steps = []
    for repair, same in itertools.groupby(said.repairs):
        times = len(list(same))
        steps.append(_REPAIRS.get(repair, repair) + f" ({times} times)" * (times > 1))
    if steps:
        subject = "--stop-stuck" if said.repairs == [STOPPED] else who
        why = f": {said.why_ended}" if said.why_ended else ""
        yield f"{subject} {', then '.join(steps)}{why}."


def _repair_notes(said: Transcript, parts: Sequence[Part]) -> dict[Part, list[Note]]:
    """A later repair may have taken back the place of an earlier one."""
    notes: dict[Part, list[Note]] = {}
    for repair, (kind, kept) in zip(said.repairs, said.repaired_at, strict=False):
        # Calls that were taken back are made anew, and a retry starts the whole reply again.
        part = next((part for part in reversed(parts) if part.kind == kind), parts[0])
        at = kept if part.kind == kind else 0
        earlier = [note._replace(at=min(note.at, at)) for note in notes.get(part, ())]
        notes[part] = [*earlier, Note(at, printable(_REPAIRS.get(repair, repair)))]
    return {part: list(dict.fromkeys(own)) for part, own in notes.items()}


def _parting(
    parts: Sequence[Part], others: Sequence[Part], is_event: bool
) -> dict[Part, list[Note]]:
    """Where a reply first differs from the one beside it."""
    for part, other in zip(parts, others, strict=False):
        if part != other:
            shared = shared_length(part.text, other.text) if part.kind == other.kind else 0
            words = "differs from here" if shared < len(part.text) else "ends sooner"
            if shared < len(part.text) and (word := _LAST_WORD.search(part.text, 0, shared)):
                shared = word.start()  # a note inside a word would unjoin Arabic letters
            return {part: [Note(shared, words, is_event)]} if shared >= _LEAST_SHARED else {}
    return {}
