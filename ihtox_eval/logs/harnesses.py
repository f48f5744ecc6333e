"""The replies and the requests in the logs of evaluation harnesses and of Langfuse."""

from typing import Any

from ihtox_eval.logs.fields import UnknownShapeError
from ihtox_eval.logs.lm_eval_samples import NOTHING_TO_REPLAY, NOTHING_TO_SCAN
from ihtox_eval.text.replies import ToolCall
from ihtox_eval.wire.apis import read_response
from ihtox_eval.wire.messages import add_content, add_reasoning, are_blocks, read_turn, role_of
from ihtox_eval.wire.turns import Turn
from ihtox_eval.wire.values import Json, ShapeError, as_text, decoded, error_of, first_of

_ATTACHMENT = "attachment://"


def inspect_turns(sample: Json) -> list[Turn]:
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
            turn.read_metadata(output).read_metadata(output["choices"][0])
    written = [turn for turn in turns if turn.by_model and not turn.given]
    if final.get("choices"):
        if written:
            written[-1].read_metadata(final).read_metadata(final["choices"][0])
        elif found := read_response(final):
            turns += (written := found[1])
    # An error after the model's last word is the scorer's.
    cause = error_of(sample) or error_of(final)
    if not written or (cause and not turns[-1].by_model):
        turns.append(Turn(error=cause))
    return turns


def inspect_request(sample: Json) -> Json:
    """The model's last request has the tools. Later ones are a scorer's."""
    events = [event for event in sample.get("events") or () if event.get("event") == "model"]
    said = {message.get("id") for message in sample["messages"]} - {None}
    own = [
        event
        for event in events
        if any(message.get("id") in said for message in event.get("input") or ())
    ]
    last = (own or events[:1] or [{}])[-1]
    config = last.get("config") or {}
    request = {key: config.get(key) for key in ("temperature", "max_tokens", "top_p", "seed")}
    request["stop"] = config.get("stop_seqs")
    if schema := first_of(config, ("response_schema.json_schema",)):
        request["response_format"] = {"type": "json_schema", "schema": _resolved(schema, {})}
    if last.get("tools"):
        request |= {"tools": last["tools"], "tool_choice": last.get("tool_choice")}
    messages = sample["messages"] or sample.get("input")
    request["messages" if isinstance(messages, list) else "prompt"] = messages
    return dict(_resolved(request, sample.get("attachments") or {}))


def _resolved(value: Any, attachments: Json) -> Any:
    """With Inspect's long texts put back, and without its nulls, which no schema allows."""
    if isinstance(value, dict):
        return {k: _resolved(inner, attachments) for k, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_resolved(inner, attachments) for inner in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments[value.removeprefix(_ATTACHMENT)]
    return value


def helm_turns(state: Json) -> list[Turn]:
    """One of the `request_states` of a scenario_state.json."""
    if _only_scores(state["request"]):
        raise UnknownShapeError(NOTHING_TO_SCAN)
    result = state["result"] or {}
    if result.get("success") is False:
        return [Turn(error=error_of(result) or "the request failed")]
    turns = []
    for completion in result.get("completions") or ():
        turns.append(turn := Turn(texts=[completion["text"]]).read_metadata(completion))
        add_reasoning(turn, completion)
        # Clients without a tokenizer give no tokens, or the whole text as one.
        if len(tokens := completion.get("tokens") or ()) > 1:
            turn.tokens = len(tokens)
    return turns or [Turn()]


def helm_request(state: Json) -> Json:
    if _only_scores(state["request"]):
        raise ValueError(NOTHING_TO_REPLAY)
    return {"request": state["request"]}


def _only_scores(request: Json) -> bool:
    return bool(request.get("echo_prompt") and not request.get("max_tokens"))


def langfuse_turns(row: Json) -> list[Turn]:
    """Only generations are the model's: a span around one holds its output a second time."""
    if row["type"].upper() != "GENERATION":
        return []
    output = decoded(row.get("output"))
    messages = output if isinstance(output, list) and output else [output]
    turns = [Turn()]
    if isinstance(output, dict) and (found := read_response(output)):
        turns = found[1]
    elif are_blocks(output):
        add_content(turns[0], output)
    elif all(isinstance(message, dict) and role_of(message) for message in messages):
        turns = [turn for turn in map(read_turn, messages) if turn.by_model] or turns
    elif output not in (None, ""):  # exports write "" for a value that was never set
        turns[0].texts.append(as_text(output))
    if len(turns) == 1:
        usage = decoded(first_of(row, ("usageDetails", "usage_details", "usage")))
        turns[0].read_metadata(
            {**row, "usage": dict(usage) if isinstance(usage, list | dict) else None}
        )
    if row.get("level") == "ERROR":
        turns[-1].error = str(first_of(row, ("statusMessage", "status_message")) or "ERROR")[:300]
    return turns


def langfuse_request(row: Json) -> Json | None:
    if row["type"].upper() != "GENERATION":
        return None
    given = decoded(row.get("input"))
    settings = decoded(first_of(row, ("modelParameters", "model_parameters"))) or {}
    request = given if isinstance(given, dict) else {"input": given}
    return {"request": {**settings, **request}, "output": row.get("output")}


def swe_agent_turns(step: Json) -> list[Turn]:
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


def mt_bench_turns(choice: Json) -> list[Turn]:
    """Arena-Hard has messages where MT-Bench has texts. FastChat writes $ERROR$ for a failure."""
    turns = []
    for answer in choice["turns"]:
        if isinstance(answer, str):
            turns.append(Turn(error=answer) if answer == "$ERROR$" else Turn(texts=[answer]))
        else:
            turns.append(read_turn(answer, "assistant"))
    return turns
