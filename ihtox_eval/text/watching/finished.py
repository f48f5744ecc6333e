"""The verdict on a reply that has ended."""

import json
import re
from collections.abc import Iterator

from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import evidence
from ihtox_eval.text.watching.asked import Asked, Request
from ihtox_eval.text.watching.evidence import Evidence, Finding
from ihtox_eval.text.watching.patience import Loop, Patience
from ihtox_eval.text.watching.repeated_calls import repeated_calls
from ihtox_eval.text.watching.rules import find
from ihtox_eval.text.watching.structure import Structure
from ihtox_eval.text.watching.verdict import Part, Stuck

_CLOSERS = '"}] \n'
# What a log adds after a reply: an end token, or a sign that it has shortened the text.
_END_MARKS = re.compile(
    r"(?:(?:<[|｜][\w▁ -]{1,30}[|｜]>|</s>|<(?:eos|end_of_turn|pad)>|…|\.\.\.(?= *[\[(<]|\s*$)"
    r"|[\[(<][^\n\[(<]{0,30}(?:truncat|omitted|more char|end of text)[^\n\])>]{0,40}[\])>])"
    r"\s{0,4}){1,12}\Z",
    re.IGNORECASE,
)
_MARK_ENDS = (">", "]", ")", "…", "...")
_LONGEST_MARKS = 200
_CLOSED_BLOCK = re.compile(r"(?:</\w+>|\n```)\s*\Z")
_SERVERS_REASON = "The server's own detector ended it for repeating itself."
_DEFAULT_PATIENCE = Patience()


def watch(
    reply: Reply | str, request: Request | Asked | None = None, patience: Patience | None = None
) -> Stuck | None:
    """The verdict on a finished reply. A string is a reply whose ending is unknown.

    Given the `request`, repetition that it may have asked for is not stuck.
    """
    if isinstance(reply, str):
        reply = Reply(reply)
    asked = None if request is None else Asked.of(request)
    patience = patience or _DEFAULT_PATIENCE
    if reply.tool_calls and (cycle := repeated_calls(reply, asked)):
        return cycle
    for part, call, written in _from_the_last(reply):
        text, needed = _as_ended(written, part, reply)
        was_cut_off = needed is not evidence.STOPPED
        if found := find(text, needed if was_cut_off or not asked else patience.evidence):
            stuck = found.verdict(part, Structure(written).inside_of(part), call, text)
            if not (asked and patience.excuses(Loop(stuck, text), asked, was_cut_off)):
                return stuck
        # An earlier part came to an end if anything was written after it.
        if not written.isspace():
            break
    if reply.ending is Ending.REPETITION:  # the server may have kept the copies back
        part, call, text = next(_from_the_last(reply), ("text", None, ""))
        found = Finding("exact loop", len(text), 0, _SERVERS_REASON)
        return found.verdict(part, Structure(text).inside_of(part), call, text)
    return None


def _from_the_last(reply: Reply) -> Iterator[tuple[Part, int | None, str]]:
    """The parts that are not empty, each with its call's index."""
    for index in reversed(range(len(reply.tool_calls))):
        if arguments := reply.tool_calls[index].arguments:
            yield "tool_arguments", index, arguments
    if reply.text:
        yield "text", None, reply.text
    if reply.reasoning:
        yield "reasoning", None, reply.reasoning


def _as_ended(text: str, part: Part, reply: Reply) -> tuple[str, Evidence]:
    """The text to judge, and the evidence that its ending calls for."""
    ending = reply.ending
    if text[-8:].rstrip().endswith(_MARK_ENDS):
        mark = _END_MARKS.search(text, max(len(text) - _LONGEST_MARKS, 1))
        text = text[: mark.start()] if mark else text
    is_json = _is_whole_json(text)
    if is_json and part == "tool_arguments":
        # Servers that parse arguments close them, even if the model never did.
        text = text.rstrip(_CLOSERS)
    if ending is Ending.REPETITION:
        return text, evidence.CUT_BY_SERVER
    if ending is Ending.LENGTH and (part == "tool_arguments" or not is_json):
        return text, evidence.CUT_OFF
    # Some providers report a stop for a reply that they cut off in its reasoning.
    if is_json or (ending is Ending.STOP and not _is_unanswered(reply)):
        return text, evidence.STOPPED
    is_closed = _CLOSED_BLOCK.search(text[-40:])
    return text, evidence.CLOSED_BLOCK if is_closed else evidence.UNKNOWN_ENDING


def _is_unanswered(reply: Reply) -> bool:
    """Whether it ends inside its reasoning."""
    text = reply.text.lstrip()
    is_open = text.startswith("<think>") and "</think>" not in text
    return not reply.tool_calls and (is_open or bool(reply.reasoning and not text))


def _is_whole_json(text: str) -> bool:
    if text.rstrip()[-1:] not in ("}", "]"):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
