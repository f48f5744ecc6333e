"""The items of the lists in a text: which are new, and which are only copies."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ihtox_eval.text.code_blocks import json_in
from ihtox_eval.text.skeleton import WIDE

MIN_PADDING = 3
"""So many items in a row that a list already had make it a padded one."""

LIST_MARKER = re.compile(
    r"^([ \t]*+)(?:[#* ]{0,9}(?:Step )?(\d+)[.):、](?!\d)\**|([-*+•]) |(\|))", re.M
)
_WORD = re.compile(rf"[{WIDE}]|[^\W_{WIDE}]+|[\U0001f000-\U0001faff✅❌]")
# A line or a sentence, and the shorter clause. Each ends with its punctuation.
_SENTENCE = re.compile(r"[^\n]*?(?:\n+|(?:\\n)+|(?<!\d)[.!?]\s+|[。！？]|[}\]],\s*)")
_CLAUSE = re.compile(r"[^\n]*?(?:\n+|(?:\\n)+|(?<!\d)[.!?]\s+|[。！？，、]|[,;]\s*)")
_INLINE_NUMBER = re.compile(r"(?:^|\s)\d+[.)](?=\s|$)")


def words_of(text: str) -> list[str]:
    """In lower case. In a script without spaces, each character is one."""
    return _WORD.findall(text.casefold())


def key_of(item: str) -> str:
    """Equal for items that differ only in their list number, letter case or punctuation."""
    return " ".join(words_of(_INLINE_NUMBER.sub(" ", LIST_MARKER.sub("", item))))


def last_new_end(text: str, start: int) -> int:
    """The end of the last whole line, sentence or clause that `text[start:]` has only once so far.

    Cutting there drops nothing but copies, and the unfinished item at the end.
    """
    end = start
    for pattern in (_SENTENCE, _CLAUSE):
        seen, at = {""}, start
        while item := pattern.match(text, at):
            at = item.end()
            if (key := key_of(item[0])) not in seen:
                seen.add(key)
                end = max(end, at)
    return end


def padding(text: str, may_hold_data: bool = True) -> str | None:
    """An item with which a list in `text` is padded, if there is such a list.

    Numbers and single letters recur in any table of data, so there they are no copies.
    """
    least = rf"[^\W\d]{{3}}|[{WIDE}]" if may_hold_data else "."
    for items in _lists(text):
        seen: set[str] = set()
        run = 0
        for item in items:
            key = key_of(item)
            run = run + 1 if key in seen and re.search(least, key) else 0
            if run == MIN_PADDING:
                return item
            seen.add(key)
    return None


def _lists(text: str) -> Iterator[list[str]]:
    with suppress(ValueError):
        for array in json_arrays(json_in(text)):
            yield [json.dumps(v, ensure_ascii=False) for v in array if isinstance(v, str | dict)]
    open_lists: dict[tuple[int, int | None], list[str]] = {}  # by indentation and kind of marker
    for line in filter(str.strip, text.splitlines()):
        if marker := LIST_MARKER.match(line):
            place = len(marker[1]), marker.lastindex
            # A numbered item ends the bullets under the one before it.
            ended = [p for p in open_lists if p > place] + [place] * (marker[2] == "1")
            yield from (open_lists.pop(p) for p in ended if p in open_lists)
            open_lists.setdefault(place, []).append(line)
        elif not line[0].isspace():
            yield from (open_lists.pop(p) for p in list(open_lists) if p[1] != 2)
            if len(parts := re.split("[,;，、] ?", line)) > 2 * MIN_PADDING and '"' not in line:
                yield parts
    yield from open_lists.values()


def json_arrays(values: Iterable[Any]) -> Iterator[list[Any]]:
    """Every array in these parsed values, at any depth."""
    waiting = list(values)
    while waiting:
        if isinstance(value := waiting.pop(), list):
            yield value
        if isinstance(value, list | dict):
            waiting += value.values() if isinstance(value, dict) else value
