"""Where the model's turns are in one record: the table of known shapes, then fields by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ihtox_eval.logs import harnesses, lm_eval_samples
from ihtox_eval.logs.fields import (
    OUTPUT_NAMES,
    VAGUE_NAMES,
    AmbiguousError,
    Holders,
    UnknownShapeError,
    field_list,
    follow,
    named,
    not_text,
    output_name,
    steps_of,
)
from ihtox_eval.text.replies import Ending
from ihtox_eval.text.watching import watch
from ihtox_eval.wire.apis import Found, read_response
from ihtox_eval.wire.messages import (
    add_content,
    add_reasoning,
    are_blocks,
    is_message,
    read_turn,
    role_of,
)
from ihtox_eval.wire.turns import MODEL_ROLES, Turn, share_usage
from ihtox_eval.wire.values import Json, ShapeError, decoded, error_of, failure_of

Kind = Literal["replies", "conversation", "turn"]
"""Answers to one request, a whole conversation, or one turn of a conversation that goes on."""

CONVERSATIONS = ("messages", "conversations", "conversation", "contents")
_PROMPT_NAME = re.compile("(prompt|question|input|query|request|messages?|content|text)$", re.I)
_INPUT_NAME = re.compile(
    "prompt|question|input|query|request|instruction|context|passage|system|user|reason|think", re.I
)
_LONG_ANSWER = 100


class Shape(NamedTuple):
    """A record is of this shape if it has all of `keys`."""

    field: str
    keys: set[str]
    read: Callable[[Json], list[Turn]]
    kind: Kind = "replies"


INSPECT_KEYS = {"epoch", "target", "messages"}
LANGFUSE_KEYS = ({"type", "traceId", "startTime"}, {"type", "trace_id", "start_time"})
_SHAPES = (
    Shape("resps", {"resps"}, lm_eval_samples.sample_turns),
    Shape("messages", INSPECT_KEYS, harnesses.inspect_turns, "conversation"),
    Shape("result.completions", {"instance", "request", "result"}, harnesses.helm_turns),
    *(Shape("output", keys, harnesses.langfuse_turns) for keys in LANGFUSE_KEYS),
    Shape("trajectory", {"action", "observation", "thought"}, harnesses.swe_agent_turns, "turn"),
    Shape("trajectory", {"action", "observation", "response"}, harnesses.swe_agent_turns, "turn"),
)
# Batch files and proxies keep the server's response under one of these.
_WRAPPERS = ("response", "body", "result", "response_body", "completion", "output")
# Output fields whose name means that only beside another: EvalPlus, HELM's display_predictions.
_NAMED_BESIDE = {"solution": "task_id", "predicted_text": "instance_id"}


@dataclass(slots=True)
class Outputs:
    """The turns in one record, and the field that held them."""

    field: str
    turns: list[Turn]
    kind: Kind = "replies"
    holders: Sequence[Holders] = ()
    """For each turn, the objects around it, if a path led to it."""


def find_outputs(record: object, field: str | None) -> Outputs:
    """The turns at `field`, or where the record's shape keeps them."""
    try:
        if field is not None:
            return _at_field(record, field)
        if isinstance(record, str):
            return Outputs("strings", [Turn(texts=[record])])
        if not isinstance(record, dict):
            raise UnknownShapeError("not a JSON object")
        return _known_shape(record) or _by_name(record)
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ShapeError(
            "an unknown layout of a chat log or samples file; name the output with --field"
        ) from error


def _read_body(body: Json) -> Found | None:
    """The turns in a server's response, bare or wrapped. None if `body` is something else."""
    choices = body.get("choices")
    if isinstance(choices, list) and any(isinstance(c, dict) and "turns" in c for c in choices):
        turns = [turn for choice in choices for turn in harnesses.mt_bench_turns(choice)]
        return "choices", share_usage(turns, body)
    if found := read_response(body):
        return found
    wrapped = [inner for inner in map(body.get, _WRAPPERS) if isinstance(inner, dict)]
    if found := next(filter(None, map(_read_body, wrapped)), None):
        return found
    # Beside a text, a `result` with an error is a grader's.
    cause = next(filter(None, map(failure_of, wrapped)), None)
    if cause and not any(map(_has_output_text, (body, *wrapped))):
        return "error", [Turn(error=cause)]
    return None


def _has_output_text(record: Json) -> bool:
    names = named(record, OUTPUT_NAMES[0])
    return any(isinstance(record[name], str) and record[name].strip() for name in names)


def _known_shape(record: Json) -> Outputs | None:
    keys = record.keys()
    for shape in _SHAPES:
        if keys >= shape.keys:
            return Outputs(shape.field, shape.read(record), shape.kind)
    if isinstance(message := record.get("message"), dict) and "done" not in record:
        has_output = named(record, OUTPUT_NAMES[0])
        # Without a role, a message beside a field such as `response` is the prompt.
        turn = read_turn(message, role_of(record) or ("user" if has_output else "assistant"))
        if turn.by_model or not (has_output or named(record, OUTPUT_NAMES[1])):
            return Outputs("message", [_ended(turn, record)], "turn")
    if found := _read_body(record):
        return Outputs(*found)
    if named(record, OUTPUT_NAMES[0]):
        return Outputs("messages", []) if _is_not_the_models(record) else None
    if isinstance(record.get("role"), str) or (role_of(record) and is_message(record)):
        return Outputs("messages", [_ended(read_turn(record), record)], "turn")
    return _conversation(record)


def _ended(turn: Turn, record: Json) -> Turn:
    """Take the ending from the record around a turn, and the error if the model wrote nothing."""
    if turn.by_model and not turn.read_metadata(record).size():
        turn.error = turn.error or failure_of(record)
    return turn


def _is_not_the_models(record: Json) -> bool:
    """A row of turns whose one text has a name such as `response`, and is not the model's."""
    is_other = str(record.get("role")).casefold() in ("user", "system", "tool")
    return is_other and not any(map(_PROMPT_NAME.search, record))


def _conversation(record: Json) -> Outputs | None:
    """A field such as `answer` beside the model's turns is a reference."""
    for key in CONVERSATIONS:
        if isinstance(messages := decoded(record.get(key)), list):
            turns, rivals = [read_turn(m) for m in messages], named(record, OUTPUT_NAMES[1])
            if not any(turn.by_model for turn in turns):
                return None if rivals else Outputs(key, [Turn(error=failure_of(record))])
            # Unless the conversation ends on a question, to which that field may be the reply.
            if turns[-1].role == "user" and rivals:
                raise ShapeError(f"{key!r} and {rivals[0]!r} could both be the output; use --field")
            last, own_tokens = turns[-1], turns[-1].tokens
            if last.by_model:
                _ended(last, record)
                if sum(turn.by_model for turn in turns) > 1:  # the count may be that of all
                    last.tokens = own_tokens
            elif cause := error_of(record):
                turns.append(Turn(error=cause))
            return Outputs(key, turns, "conversation")
    return None


def _by_name(record: Json) -> Outputs:
    # A count or a flag, such as "attempt": 1, is no rival to a text.
    texts = [key for key, value in record.items() if not isinstance(value, int | float)]
    name = (output_name(texts) or output_name(record)) or next(
        (key for key, beside in _NAMED_BESIDE.items() if key in record and beside in record), None
    )
    if name is None:
        if cause := error_of(record):
            return Outputs("error", [Turn(error=cause)])
        raise UnknownShapeError(
            f"no field is known to hold an output (fields: {field_list(record) or 'none'}); "
            "use --field"
        )
    # Coding questions have an `output` of their own. A long `answer` beside it is no mere label.
    value = record[name]
    for rival in named(record, ("answer",)) if name.casefold() == "output" else ():
        if isinstance(record[rival], str) and len(record[rival]) > max(
            _LONG_ANSWER, len(str(value))
        ):
            raise AmbiguousError(name, rival)
    if named([name], VAGUE_NAMES) and (stuck := _stuck_field(record, name)):
        raise AmbiguousError(name, stuck)
    turns = _turns_in(value, name, record)
    if len(turns) == 1 and not turns[0].thoughts:
        add_reasoning(turns[0], record)
    if len(turns) == 1 and not turns[0].calls and isinstance(record.get("tool_calls"), list):
        turns[0].calls = read_turn({"tool_calls": record["tool_calls"]}, "assistant").calls
    return Outputs(name, turns)


def _stuck_field(record: Json, output: str) -> str | None:
    """A loop in a field of an unknown name shows that the model wrote that one."""
    others = (key for key in record if key != output and not _INPUT_NAME.search(key))
    for key in others:
        value = record[key]
        for text in value.values() if isinstance(value, dict) else [value]:
            if isinstance(text, str) and len(text) > 100 and watch(text):
                return key
    return None


def _at_field(record: object, field: str) -> Outputs:
    try:
        found = follow(record, field)
    except UnknownShapeError:
        if not isinstance(record, dict):
            raise
        failure = _read_body(record)
        if not (cause := error_of(record) or (failure and failure[1] and failure[1][0].error)):
            raise
        return Outputs(field, [Turn(error=cause)])
    turns, places = [], []
    is_said = steps_of(field)[-1].casefold() in ("content", "text", "value", "message")
    for holders, value in found:
        holder = holders[0] if holders else {}
        is_other = (role_of(holder) or "assistant") not in MODEL_ROLES
        if is_other and (is_said or value is None):
            continue
        for turn in (inner := _turns_in(value, field, holder)):
            for outer in holders[1:]:
                _inherit(turn, outer, is_only=len(found) == len(inner) == 1 and "*" not in field)
            turns.append(turn)
            places.append(holders)
    return Outputs(field, turns, holders=places)


def _inherit(turn: Turn, outer: Json, is_only: bool) -> None:
    """Fill in what an object further out says, as a choice does of its message."""
    about = Turn().read_metadata(outer)
    if turn.ending is Ending.UNKNOWN:
        turn.ending, turn.error = about.ending, turn.error or about.error
    if is_only and turn.tokens is None:
        turn.tokens = about.tokens
    if not turn.size():
        turn.error = turn.error or failure_of(outer)


def _turns_in(value: Any, name: str, holder: Json, depth: int = 2) -> list[Turn]:
    """A field holds a text, a message, a server's answer, or lists of these."""
    if isinstance(value, str) and value.startswith("{") and _is_saved_body(value):
        value = decoded(value)
    if isinstance(value, str):
        # Beside a text, `error` is as often a grader's as the request's.
        cause = None if value.strip() else failure_of(holder)
        return [Turn(texts=[value], error=cause).read_metadata(holder)]
    if value in (None, [], {}) or value != value:  # pandas writes NaN for what is missing
        return [Turn(error=failure_of(holder)).read_metadata(holder)]
    if are_blocks(value):
        add_content(turn := Turn(), value)
        return [turn.read_metadata(holder)]
    if isinstance(value, list) and depth:
        turns = [turn for item in value for turn in _turns_in(item, name, holder, depth - 1)]
        if len(turns) > 1:  # the holder's count is that of all
            for turn in turns:
                turn.tokens = None
        return turns
    if isinstance(value, dict):
        if found := _read_body(value):
            return found[1]
        if role_of(value) or value.get("type") == "reasoning":
            return [turn.read_metadata(holder)] if (turn := read_turn(value)).by_model else []
        if output_name(value) or error_of(value):
            return [turn.read_metadata(holder) for turn in _by_name(value).turns]
    raise not_text(name)


def _is_saved_body(text: str) -> bool:
    marks = ('"finish_reason"', '"finishReason"', '"stop_reason"')
    body = decoded(text) if any(mark in text for mark in marks) else None
    return isinstance(body, dict) and _read_body(body) is not None
