"""Runs each task under each way of breaking a cycle, on a llama.cpp server. It can be resumed."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from environment import FAMILIES, SYSTEM, Task

from ihtox_eval.io.server import Server
from ihtox_eval.text.replies import Reply, ToolCall
from ihtox_eval.text.watching import watch_conversation

MAX_TURNS = 8
PRIMED_TURNS = 4  # the watcher notices the next one
MAX_TRIES = 2
"""A way is used on so many turns of a run. After that the model's own calls go through."""
NOTE = (
    "You have made this call several times, and the result does not change. Do not repeat it. "
    "Try another tool or other arguments."
)
OWN_WORDS = "That call keeps giving the same result, so I will try something else.\n"
WAYS = ("nothing", "end", "note", "collapse", "prefill", "resample", "penalty", "ban")
Json = dict[str, Any]


@dataclass(frozen=True)
class Ask:
    """One request for the model's next call."""

    history: tuple[ToolCall, ...]
    note: str = ""
    prefill: str = ""
    banned: str = ""
    seed: int | None = None
    """It is sampled at temperature 1 with this seed. Without one it is greedy."""
    penalty: float = 1.0


def changed(ask: Ask, way: str, repeated: ToolCall, seed: int) -> Ask:
    """What a proxy could ask in place of a turn that goes on with a cycle."""
    return {
        "note": replace(ask, note=NOTE),
        "collapse": replace(ask, note=NOTE, history=_without_repeats(ask.history)),
        "prefill": replace(ask, prefill=OWN_WORDS),
        "resample": replace(ask, seed=seed),
        "penalty": replace(ask, penalty=1.5),
        "ban": replace(ask, banned=repeated.name),
    }[way]


def _without_repeats(history: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    """The last of each call with its result, so that the note follows the one that it means."""
    return tuple(reversed(dict.fromkeys(reversed(history))))


class Model:
    """One task's calls. A request is made once, so the ways share every turn that they can."""

    def __init__(self, server: Server, task: Task) -> None:
        self._server, self._task = server, task
        self._answers: dict[Ask, tuple[ToolCall, int]] = {}

    def answer(self, ask: Ask) -> tuple[ToolCall, int]:
        """A call, and the tokens generated for it."""
        if ask not in self._answers:
            got = self._server.post("/completion", self._request(ask))
            try:
                written = json.loads(got["content"])
                call = ToolCall(written["name"], json.dumps(written["arguments"]))
            except ValueError:  # it ran out of tokens
                call = ToolCall("unfinished", json.dumps({"text": got["content"]}))
            self._answers[ask] = call, got["tokens_predicted"]
        return self._answers[ask]

    def _request(self, ask: Ask) -> Json:
        """As under `tool_choice: "required"`, but with the calls written as text.

        Both models write them in this form, and SmolLM3's template would drop `tool_calls`.
        """
        tools = self._task.schemas()
        allowed = [tool["function"] for tool in tools if tool["function"]["name"] != ask.banned]
        messages = [{"role": "system", "content": SYSTEM}]
        messages.append({"role": "user", "content": self._task.prompt})
        for call in ask.history:
            written = f'{{"name": "{call.name}", "arguments": {call.arguments}}}'
            messages.append(
                {"role": "assistant", "content": f"<tool_call>\n{written}\n</tool_call>"}
            )
            messages.append({"role": "tool", "content": call.result or ""})
        if ask.note:
            messages.append({"role": "user", "content": ask.note})
        chat = {"messages": messages, "tools": tools}
        chat["chat_template_kwargs"] = {"enable_thinking": False}  # type: ignore[assignment]
        prompt = self._server.post("/apply-template", chat)["prompt"]
        return {
            "prompt": f"{prompt}{ask.prefill}<tool_call>\n",
            "json_schema": {"anyOf": list(map(_call_schema, allowed))},
            "n_predict": 80,
            "temperature": 0 if ask.seed is None else 1,
            "seed": ask.seed or 0,
            "top_k": 40,
            "top_p": 1,
            "min_p": 0,
            "repeat_penalty": ask.penalty,
            "repeat_last_n": 2048,
        }


def _call_schema(tool: Json) -> Json:
    arguments = tool["parameters"] | {"additionalProperties": False}
    fields = {"name": {"const": tool["name"]}, "arguments": arguments}
    return {"type": "object", "properties": fields, "required": list(fields)}


def continues_cycle(history: Sequence[ToolCall], call: ToolCall) -> bool:
    """The watcher's verdict, as the proxy has it: before the call is made."""
    return bool(watch_conversation([Reply(tool_calls=(c,)) for c in (*history, call)]))


def run(task: Task, model: Model, way: str, seed: int, is_primed: bool) -> Json:
    """The agent never sees a note or a withheld call, so neither stays in its history.

    A primed run starts with copies of the model's own first call.
    """
    history: list[ToolCall] = []
    noticed: list[int] = []
    tokens, claims, answer, ending = 0, False, "", "limit"
    for turn in range(MAX_TURNS):
        ask = Ask(() if is_primed and turn < PRIMED_TURNS else tuple(history))
        call, spent = model.answer(ask)
        tokens += spent
        if call.name != "finish" and continues_cycle(history, call):
            noticed.append(turn)
            if way == "end":
                ending = "ended"
                break
            if way != "nothing" and len(noticed) <= MAX_TRIES:
                call, spent = model.answer(changed(ask, way, call, seed * MAX_TURNS + turn))
                tokens += spent
        arguments = json.loads(call.arguments)
        history.append(replace(call, result=task.call(call.name, arguments)))
        if call.name == "finish":
            claims, answer, ending = arguments["success"], arguments["answer"], "finished"
            break
    return {
        "solved": task.is_solved(answer),
        "claims_success": claims,
        "ending": ending,
        "tokens": tokens,
        "noticed": noticed,
        "calls": [f"{call.name} {call.arguments} -> {call.result}" for call in history],
    }


def measure(server: Server, family: type[Task], seed: int, rivals: Sequence[str]) -> Json:
    """If the model falls into no cycle by itself, it is primed."""
    model = Model(server, task := family(seed))
    natural = untouched = run(task, model, "nothing", seed, is_primed=False)
    if is_primed := not natural["noticed"]:
        untouched = run(family(seed), model, "nothing", seed, is_primed)
    ways = {"nothing": untouched}
    if untouched["noticed"]:  # otherwise every way gives the same run
        ways |= {way: run(family(seed), model, way, seed, is_primed) for way in rivals}
    row = {"family": family.__name__, "seed": seed, "prompt": task.prompt}
    return row | {"unprimed": natural if is_primed else None, "ways": ways}


def main(url: str, path: Path, seeds: range, rivals: Sequence[str]) -> None:
    server = Server(url.removesuffix("/v1"), {}, timeout=1800, attempts=8)
    done = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    for seed in seeds:
        for family in FAMILIES:
            if any((row["family"], row["seed"]) == (family.__name__, seed) for row in done):
                continue
            row = measure(server, family, seed, rivals)
            with path.open("a") as file:
                print(json.dumps(row), file=file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://localhost:8000")
    parser.add_argument("path", type=Path, help="it gets a line for each task")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 5), metavar=("FROM", "BELOW"))
    parser.add_argument("--ways", nargs="+", choices=WAYS[1:], default=WAYS[1:])
    given = parser.parse_args()
    main(given.url, given.path, range(*given.seeds), given.ways)
