"""Runs the Python baselines' own code, in the environment that README.md describes.

Reads the cases that compare_detectors.py wrote, and writes each detector's alarms as JSON.
"""

import importlib.util
import json
import logging
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or its import fetches a price list
os.environ["OPENHANDS_SUPPRESS_BANNER"] = "1"

import litellm
from openhands.sdk.conversation.stuck_detector import StuckDetector
from openhands.sdk.event import ActionEvent, MessageEvent, ObservationEvent
from openhands.sdk.llm import Message, MessageToolCall, TextContent
from openhands.sdk.tool import Action, Observation

VLLM_SETTINGS = [(4, 128, 4), (16, 1024, 4)]  # shortest and longest pattern, and copies
WHISPER_TOKENS, WHISPER_RATIO = 224, 2.4  # the most that it decodes at once, and its default


def one_file(package, path):
    """A module without its package's `__init__`, which would need torch."""
    folder = importlib.util.find_spec(package).submodule_search_locations[0]
    spec = importlib.util.spec_from_file_location("baseline", Path(folder, path))
    module = importlib.util.module_from_spec(spec)
    for name in ("vllm.sampling_params", "vllm.v1.request"):
        sys.modules[name] = MagicMock()
    spec.loader.exec_module(module)
    return module


has_repetition = one_file("vllm", "v1/core/sched/utils.py").check_sequence_repetition
compression_ratio = one_file("whisper", "utils.py").compression_ratio


def vllm_alarms(ids, shortest, longest, copies):
    """Its function is slow to call at every token, so it confirms the first that numpy finds."""
    settings = SimpleNamespace(
        min_pattern_size=shortest, max_pattern_size=longest, min_count=copies
    )
    array, first = np.array(ids), None
    for size in range(shortest, min(longest, len(ids) // copies) + 1):
        searched, needed = array[:first], size * (copies - 1)
        equal = np.cumsum(np.append(0, searched[size:] == searched[:-size]))
        hits = np.flatnonzero(equal[needed:] - equal[:-needed] == needed)
        first = int(hits[0]) + size * copies if len(hits) else first
    if first is None:
        assert not has_repetition(ids, settings)
    else:
        assert has_repetition(ids[:first], settings)
        assert not has_repetition(ids[: first - 1], settings)
    return {"first": first}


def whisper_alarms(pieces):
    def is_repetitive(end):
        text = "".join(pieces[max(end - WHISPER_TOKENS, 0) : end])
        return compression_ratio(text) > WHISPER_RATIO

    ends = [*range(WHISPER_TOKENS, len(pieces), WHISPER_TOKENS), len(pieces)]
    return {"first": next(filter(is_repetitive, ends), None), "at_end": is_repetitive(len(pieces))}


def litellm_alarms(pieces):
    stream = SimpleNamespace(chunks=[], _repeated_messages_count=1)
    for count, piece in enumerate(pieces, start=1):
        choice = SimpleNamespace(delta=SimpleNamespace(content=piece))
        stream.chunks = [*stream.chunks[-1:], SimpleNamespace(choices=[choice])]
        try:
            litellm.CustomStreamWrapper.raise_on_model_repetition(stream)
        except litellm.InternalServerError:
            return {"first": count}
    return {"first": None}


class AnyAction(Action):
    arguments: str


class AnyObservation(Observation):
    pass


def openhands_events(message, results):
    said = [TextContent(text=message["content"])] if message.get("content") else []
    if not message.get("tool_calls"):
        source = "agent" if message["role"] == "assistant" else "user"
        yield MessageEvent(source=source, llm_message=Message(role=message["role"], content=said))
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        names = {"tool_name": name, "tool_call_id": call["id"]}
        written = MessageToolCall(
            id=call["id"], name=name, arguments=arguments, origin="completion"
        )
        action = AnyAction(arguments=json.dumps(json.loads(arguments), sort_keys=True))
        yield ActionEvent(
            thought=said, action=action, tool_call=written, llm_response_id="", **names
        )
        if call["id"] in results:
            observation = AnyObservation.from_text(results[call["id"]])
            yield ObservationEvent(observation=observation, action_id="", **names)


def openhands_alarms(messages):
    results = {m["tool_call_id"]: m["content"] or "" for m in messages if m["role"] == "tool"}
    events, turns = [], 0
    detector = StuckDetector(SimpleNamespace(active_branch=lambda limit: events[-limit:]))
    for message in messages:
        if message["role"] in ("user", "assistant"):
            events += openhands_events(message, results)
            turns += message["role"] == "assistant"
            if detector.is_stuck():
                return {"first": turns}
    return {"first": None}


def main():
    logging.disable(logging.WARNING)
    cases = json.loads(Path(sys.argv[1]).read_text())
    replies = {
        f"vLLM, {copies} copies of {shortest} to {longest:,} tokens": [
            vllm_alarms(reply["ids"], shortest, longest, copies) for reply in cases["replies"]
        ]
        for shortest, longest, copies in VLLM_SETTINGS
    }
    replies["Whisper"] = [whisper_alarms(reply["pieces"]) for reply in cases["replies"]]
    replies["LiteLLM"] = [litellm_alarms(reply["pieces"]) for reply in cases["replies"]]
    conversations = {"OpenHands": list(map(openhands_alarms, cases["conversations"]))}
    Path(sys.argv[2]).write_text(json.dumps({"replies": replies, "conversations": conversations}))


if __name__ == "__main__":
    main()
