"""Tool calls that an agent writes into its text, as with Cline, mini-swe-agent or ReAct."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from ihtox_eval.text.replies import Reply, ToolCall

_CLOSING_TAG = re.compile(r"</([\w:.-]{1,40})>\Z")
# Not <answer> or <think>, which hold plain text.
_IS_CALL = re.compile(r"<[^>]*(?:tool|function|execute|invoke|_)|<[^>]*>\s*[<{]")
_SHELL = re.compile(r"(?:ba|z)?sh|\w*(?:shell|command|tool|action)\w*")
_MARKED = re.compile(r"^Action ?\d*:|\[TOOL_CALLS\]|<\|python_tag\|>", re.MULTILINE)
_BARE_JSON = re.compile(r'[\[\s]*\{\s*"(?:name|tool|action|function|command)\w*"\s*:')


def writes_calls(texts: Sequence[str]) -> bool:
    """Whether these are an agent's turns, and not a chat that shows code now and then."""
    return len(texts) >= 2 and sum(bool(_call_in(text)) for text in texts) >= max(2, len(texts) / 2)


def with_written_calls(
    turns: Sequence[Reply], answers: Sequence[str | None] = ()
) -> Sequence[Reply]:
    """An agent's turns, with each written call moved from the text to `tool_calls`.

    `answers` holds what the user's side said after each turn, which is the call's result.
    """
    if any(turn.tool_calls for turn in turns) or not writes_calls([turn.text for turn in turns]):
        return turns
    return [_with_call(turn, answer) for turn, answer in zip_longest(turns, answers)]


def _with_call(turn: Reply, result: str | None) -> Reply:
    if not (found := _call_in(turn.text)):
        return turn
    name, start, end = found
    call = ToolCall(name, turn.text[start:end], result)
    return replace(turn, text=turn.text[:start] + turn.text[end:], tool_calls=(call,))


def _call_in(text: str) -> tuple[str, int, int] | None:
    """A name for the call in `text`, with its start and end."""
    text = text.rstrip()
    if tag := _CLOSING_TAG.search(text[-44:]):
        start = max(text.rfind(f"<{tag[1]}{after}") for after in "> =")
        if start >= 0 and _IS_CALL.match(text, start):
            return tag[1], start, len(text)
    if marked := _MARKED.search(text):
        return "action", marked.start(), len(text)
    if _BARE_JSON.match(text):
        return "action", 0, len(text)
    start, end = text.find("```"), text.rfind("```") + 3
    if 0 <= start < end - 3:
        language = text[start + 3 : end].partition("\n")[0].strip()
        if end == len(text) or _SHELL.fullmatch(language):
            return language[:40] or "action", start, end
    return None
