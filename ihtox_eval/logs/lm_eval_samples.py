"""The one reader of lm-eval's samples, in the layout of any 0.4 release: rows, replies, prompts."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError
from ihtox_eval.logs.fields import UnknownShapeError, texts_at
from ihtox_eval.logs.sources import json_values, read_pieces
from ihtox_eval.text.replies import Reply
from ihtox_eval.wire.messages import add_call
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import ShapeError, as_count, as_list, decoded, error_of

Row = dict[str, Any]

MAX_LINE_CHARACTERS = 200_000_000
NOTHING_TO_SCAN = "this task scores given text and generates none; scan a generative task"
NOTHING_TO_REPLAY = "this task scores given text and generates none, so there is nothing to replay"
_TEMPLATED = re.compile(r"<[|｜][\w▁]+[|｜]>|<start_of_turn>|\[INST\]")
# ChatML, Llama 3 and Gemma.
_TEMPLATED_TURN = re.compile(
    r"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>)(\w+)(?:<\|end_header_id\|>\n)?\n"
    r"(.*?)(?:<\|im_end\|>|<end_of_turn>|<\|eot_id\|>|\Z)",
    re.S,
)


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row, after the number of its line. Up to 0.4.2 a ".jsonl" file holds one JSON array."""
    for line, row, *_ in json_values(read_pieces(path), None, MAX_LINE_CHARACTERS):
        if isinstance(row, ShapeError):
            raise InputError(
                f"{path}, line {line}: cut-off or damaged: {row}. "
                "Copy the file again, or repeat the run."
            )
        if not isinstance(row, dict) or "doc_id" not in row:
            raise InputError(
                f"{path}, line {line}: not an lm-eval sample, which is an object with a doc_id. "
                "Restore the file that lm-eval wrote."
            )
        yield line, row


def arguments(row: Row) -> list[list[Any]]:
    """The arguments of each request: a prompt, then a continuation or decoding settings."""
    return [_values(request) for request in _values(row.get("arguments", []))]


def _values(container: object) -> list[Any]:
    if isinstance(container, dict):
        return list(container.values())
    return container if isinstance(container, list) else [container]


def reply_of(row: Row) -> Reply:
    """The first reply before any filter, with what our own tasks log beside its text."""
    text = row.get("resps")
    while isinstance(text, list) and text:
        text = text[0]
    turn = Turn(texts=[text if isinstance(text, str) else ""]).read_metadata(row)
    return _with_extras(turn, row).reply() or Reply()


def response(row: Row) -> str:
    """All that the model wrote in that reply, with its reasoning and tool arguments."""
    return reply_of(row).whole_text


def _with_extras(turn: Turn, row: Row) -> Turn:
    turn.tokens = as_count(row.get("tokens")) or turn.tokens
    if isinstance(thought := row.get("reasoning"), str):
        turn.thoughts.append(thought)
    if isinstance(calls := row.get("tool_calls"), list):
        for call in (call for call in calls if isinstance(call, dict)):
            add_call(turn, call)
    return turn


def sample_turns(row: Row) -> list[Turn]:
    """All replies. Not `filtered_resps`: a filter keeps the final answer and drops the loop."""
    # A perplexity task logs its number as a string, so only the request tells it from an answer.
    settings = (value for request in arguments(row) for value in request[1:])
    if isinstance(row.get("arguments"), dict) and not any(isinstance(v, dict) for v in settings):
        raise UnknownShapeError(NOTHING_TO_SCAN)
    turns = [Turn(texts=[text]).read_metadata(row) for text in texts_at(row, "resps")] or [Turn()]
    _with_extras(turns[0], row)
    if cause := error_of(row) or (row.get("failed") == 1 and "the request failed"):
        return [Turn(error=cause) for _ in turns]
    return turns


def sample_request(row: Row) -> Row:
    """What was asked, as a row of a prompts file."""
    (text, settings, *_), doc = [*arguments(row)[0], None], row["doc"]
    if not isinstance(settings, dict):
        raise ValueError(NOTHING_TO_REPLAY)
    request = {key: value for key, value in settings.items() if key != "until"}
    request["stop"] = [stop for stop in as_list(settings.get("until")) if stop]
    if "row" in doc and "prompt" in doc:  # our own tasks keep the whole prompt, with its checks
        return {**request, "stop": [], **json.loads(doc["row"])}
    text = text[0] if isinstance(text, list) and len(text) == 1 else text
    if isinstance(messages := decoded(text), list):
        return request | {"messages": messages}
    turns = _TEMPLATED_TURN.findall(text)
    asked = [said.strip() for role, said in turns if role == "user"]
    # Any other field, such as `question`, is only a part of what the task asks.
    if isinstance(own := doc.get("prompt"), str) and asked in ([], [own.strip()]):
        return request | {"prompt": own}
    if not _TEMPLATED.search(text):
        return request | {"prompt": text}
    if not turns:
        raise ValueError("the prompt is logged only inside a chat template that is not known")
    return request | {"messages": [{"role": role, "content": said} for role, said in turns]}


class Filters:
    """lm-eval writes each document once for each filter. This tells the first from the others."""

    def __init__(self) -> None:
        # An empty name gives a temporary database that spills to disk, so memory stays flat.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (id BLOB PRIMARY KEY, filter TEXT) WITHOUT ROWID")

    def close(self) -> None:
        """Remove the database."""
        self._seen.close()

    def is_repeat(self, row: object, texts: object) -> bool:
        """Whether `row` has been seen with these `texts` under another filter."""
        if not isinstance(row, dict) or "doc_id" not in row or "filter" not in row:
            return False
        identity, name = ascii((row["doc_id"], row.get("doc_hash"), texts)), ascii(row["filter"])
        key = hashlib.sha256(identity.encode()).digest()
        self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, name))
        first = self._seen.execute("SELECT filter FROM seen WHERE id = ?", (key,)).fetchone()
        return bool(first[0] != name)
