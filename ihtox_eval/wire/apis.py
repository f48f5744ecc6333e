"""The bodies that model servers answer with: OpenAI's, Anthropic's, Gemini's and Ollama's."""

from ihtox_eval.logs.fields import OUTPUT_NAMES, Json, ShapeError, first_of, named
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.messages import (
    Turn,
    add_block,
    add_content,
    add_reasoning,
    error_of,
    failure_of,
    read_turn,
    role_of,
)

Found = tuple[str, list[Turn]]
"""The field that held the model's turns, and those turns."""

# Batch files and proxies keep the server's body under one of these.
_WRAPPERS = ("response", "body", "result", "response_body", "completion", "output")
GEMINI_FINISH = ("finishReason", "finish_reason")
_GEMINI_EMPTY = {"usageMetadata", "modelVersion", "responseId", "createTime", "promptFeedback"}
# Google's older Python client saves the reason as its number.
_GEMINI_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}


def read_replies(body: object) -> list[Reply]:
    """The replies in one parsed answer of a server, one for each choice and at least one.

    An error, a missing output and a body of no known shape each give a failed reply.
    """
    try:
        found = read_body(body) if isinstance(body, dict) else None
    except (AttributeError, LookupError, TypeError, ShapeError):
        found = None
    if found is None:
        cause = error_of(body) if isinstance(body, dict) else None
        return [Turn(error=cause or "the answer is of no known shape").reply() or Reply()]
    missing = Reply(ending=Ending.ERROR, error="the answer holds no output")
    return [turn.reply() or missing for turn in found[1]] or [missing]


def read_body(body: Json) -> Found | None:
    """The turns in a server's answer, bare or wrapped. None if `body` is something else."""
    # Multiple-choice data has `choices` too, but of plain strings.
    choices = body.get("choices")
    if isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        return "choices", _share([turn for choice in choices for turn in _choice(choice)], body)
    if blocked := first_of(body, ("promptFeedback.blockReason", "prompt_feedback.block_reason")):
        return "candidates", [Turn(error=f"the prompt was blocked: {blocked}")]
    candidates = body.get("candidates")
    if isinstance(candidates, list) and all(map(_is_candidate, candidates)):
        return "candidates", _share(list(map(_candidate, candidates)), body)
    if "usageMetadata" in body and body.keys() <= _GEMINI_EMPTY:
        return "candidates", [Turn()]
    if body.get("object") == "response":
        return "output", [_response(body)]
    if body.get("type") == "message" and role_of(body) == "assistant":
        return "content", [read_turn(body)]
    if isinstance(message := body.get("message"), dict) and role_of(message) == "assistant":
        return "message", _share([read_turn(message).describe(body)], body)
    wrapped = [inner for inner in map(body.get, _WRAPPERS) if isinstance(inner, dict)]
    if found := next(filter(None, map(read_body, wrapped)), None):
        return found
    # Beside a text, a `result` with an error is a grader's.
    cause = next(filter(None, map(failure_of, wrapped)), None)
    if cause and not any(map(_has_text, (body, *wrapped))):
        return "error", [Turn(error=cause)]
    if body.get("object") == "error" or body.get("type") == "error":
        return "error", [Turn(error=error_of(body) or str(body.get("message"))[:300])]
    return None


def _has_text(record: Json) -> bool:
    names = named(record, OUTPUT_NAMES[0])
    return any(isinstance(record[name], str) and record[name].strip() for name in names)


def _is_candidate(candidate: object) -> bool:
    if not isinstance(candidate, dict):
        return False
    return isinstance(candidate.get("content"), dict) or bool(first_of(candidate, GEMINI_FINISH))


def _candidate(candidate: Json) -> Turn:
    reason = first_of(candidate, GEMINI_FINISH)
    turn = read_turn(candidate.get("content") or {}, "model")
    return turn.describe({"finishReason": _GEMINI_REASONS.get(reason, reason)})


def _choice(choice: Json) -> list[Turn]:
    if choice.get("message") is not None:
        turns = [read_turn(choice["message"], "assistant").describe(choice)]
    elif choice.get("turns") is not None:  # MT-Bench, and Arena-Hard with objects for turns
        turns = [_answer(turn) for turn in choice["turns"]]
    elif "delta" in choice:
        raise ShapeError("a piece of a streamed reply, wrapped in a way that is not known")
    elif choice.keys().isdisjoint(("text", "message", "finish_reason", "error")):
        raise KeyError("message")
    else:
        turns = [Turn().describe(choice)]
        add_content(turns[0], choice.get("text"))
        add_reasoning(turns[0], choice)
    for turn in turns:
        turn.error = turn.error or error_of(choice)
        if choice.get("finish_reason", "absent") in (None, ""):
            turn.end_unfinished()
    return turns


def _answer(answer: str | Json) -> Turn:
    if answer == "$ERROR$":  # what FastChat writes for a failed request
        return Turn(error="$ERROR$")
    return Turn(texts=[answer]) if isinstance(answer, str) else read_turn(answer, "assistant")


def _response(body: Json) -> Turn:
    turn = Turn(ending=Ending.STOP if body.get("status") == "completed" else Ending.UNKNOWN)
    for item in body.get("output") or ():
        add_block(turn, item)
    turn.error = error_of(body)
    if body.get("status") in ("failed", "cancelled"):
        turn.error = turn.error or body["status"]
    return turn.describe(body)


def _share(turns: list[Turn], body: Json) -> list[Turn]:
    """Give the turns the body's error and tokens. Several choices share the tokens by length."""
    whole, cause = Turn().describe(body), error_of(body)
    if not turns:
        return [Turn(error=cause)]
    sizes = [turn.size() for turn in turns]
    for turn, size in zip(turns, sizes, strict=True):
        turn.prompt_tokens = whole.prompt_tokens or turn.prompt_tokens
        if whole.tokens is not None:
            turn.tokens = round(
                whole.tokens * (size / sum(sizes) if any(sizes) else 1 / len(turns))
            )
        if not size:
            turn.error = turn.error or cause
    return turns
