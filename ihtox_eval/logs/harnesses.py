"""The records that evaluation harnesses and tracing tools write."""

import hashlib
import sqlite3

from ihtox_eval.logs.fields import Json, ShapeError, UnknownShapeError, first_of, texts_at
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.apis import read_body
from ihtox_eval.wire.messages import (
    Turn,
    add_content,
    add_reasoning,
    are_blocks,
    as_text,
    decoded,
    error_of,
    read_turn,
    role_of,
)

_SCORES_ONLY = "this task scores given text and generates none; scan a generative task"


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


def lm_eval_sample(row: Json) -> list[Turn]:
    """Not `filtered_resps`: a filter keeps the final answer and drops the loop."""
    # A perplexity task logs its number as a string, so only the request tells it from an answer.
    requests = row.get("arguments")
    if isinstance(requests, dict) and not any(
        isinstance(request.get("arg_1"), dict) for request in requests.values()
    ):
        raise UnknownShapeError(_SCORES_ONLY)
    turns = [Turn(texts=[text]).describe(row) for text in texts_at(row, "resps")] or [Turn()]
    if isinstance(thought := row.get("reasoning"), str):
        turns[0].thoughts.append(thought)
    if isinstance(calls := row.get("tool_calls"), list):
        turns[0].calls = read_turn({"tool_calls": calls}, "assistant").calls
    if cause := error_of(row) or (row.get("failed") == 1 and "the request failed"):
        return [Turn(error=cause) for _ in turns]
    return turns


def inspect_sample(sample: Json) -> list[Turn]:
    """The whole conversation. Endings and token counts are in the outputs of its model events."""
    final = sample.get("output") or {}
    outputs = [event.get("output") or {} for event in sample.get("events") or ()]
    by_id = {
        output["choices"][0]["message"].get("id"): output
        for output in outputs
        if isinstance(output, dict) and output.get("choices")
    }
    turns = []
    for message in sample.get("messages") or ():
        turns.append(turn := read_turn(message))
        if message.get("id") and (output := by_id.get(message["id"])):
            turn.describe(output).describe(output["choices"][0])
    written = [turn for turn in turns if turn.by_model and not turn.given]
    if final.get("choices"):
        if written:
            written[-1].describe(final).describe(final["choices"][0])
        elif found := read_body(final):
            turns += (written := found[1])
    # An error after the model's last word is the scorer's.
    cause = error_of(sample) or error_of(final)
    if not written or (cause and not turns[-1].by_model):
        turns.append(Turn(error=cause))
    return turns


def helm_request(state: Json) -> list[Turn]:
    """One of the `request_states` of a scenario_state.json."""
    if state["request"].get("echo_prompt") and not state["request"].get("max_tokens"):
        raise UnknownShapeError(_SCORES_ONLY)
    result = state["result"] or {}
    if result.get("success") is False:
        return [Turn(error=error_of(result) or "the request failed")]
    turns = []
    for completion in result.get("completions") or ():
        turns.append(turn := Turn(texts=[completion["text"]]).describe(completion))
        add_reasoning(turn, completion)
        # Clients without a tokenizer give no tokens, or the whole text as one.
        if len(tokens := completion.get("tokens") or ()) > 1:
            turn.tokens = len(tokens)
    return turns or [Turn()]


def langfuse_observation(row: Json) -> list[Turn]:
    """Only generations are the model's: a span around one holds its output a second time."""
    if row["type"].upper() != "GENERATION":
        return []
    output = decoded(row.get("output"))
    messages = output if isinstance(output, list) and output else [output]
    turns = [Turn()]
    if isinstance(output, dict) and (found := read_body(output)):
        turns = found[1]
    elif are_blocks(output):
        add_content(turns[0], output)
    elif all(isinstance(message, dict) and role_of(message) for message in messages):
        turns = [turn for turn in map(read_turn, messages) if turn.by_model] or turns
    elif output not in (None, ""):  # exports write "" for a value that was never set
        turns[0].texts.append(as_text(output))
    if len(turns) == 1:
        usage = decoded(first_of(row, ("usageDetails", "usage_details", "usage")))
        turns[0].describe({**row, "usage": dict(usage) if isinstance(usage, list | dict) else None})
    if row.get("level") == "ERROR":
        turns[-1].error = str(first_of(row, ("statusMessage", "status_message")) or "ERROR")[:300]
    return turns


def swe_agent_step(step: Json) -> list[Turn]:
    """A step of a trajectory. Its `thought` is the `response` without the `action`."""
    action = as_text(step["action"])
    text = step.get("thought") if action and "thought" in step else step.get("response")
    if not isinstance(text, str | None):
        raise ShapeError("a step of a trajectory whose response is not text")
    # The program's own last step, as at its cost limit, would hide the cycle that led there.
    if (text or "").casefold().startswith("exit due to "):
        return []
    turn = Turn(texts=[text or ""])
    if action:
        turn.calls.append((None, ToolCall("action", action, as_text(step["observation"]))))
    return [turn]
