"""Ways from stuck reasoning to an answer, on a llama.cpp server. Run it again to resume."""

import argparse
import json
import math
import queue
import random
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from problems import problem

from ihtox_eval import Variant, Watcher
from ihtox_eval.engines.guarded_requests import supervised_reply
from ihtox_eval.guard.policy import BRIDGE
from ihtox_eval.io.server import Server
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.servers import Dialect, PrefillSupport

BUDGET = 2560
GUARDS_EXTRA = 500  # the thinking budget ends so long after the guard would act
MAX_THINKING = 1920  # a thinking budget has to leave room for the answer
OWN_TOKENS = (100, 900)  # the loop starts after so many, or where the reasoning would have ended
COPY_CHARACTERS = 80
# In this order each finds the most of its prompt in the server's cache.
VARIANTS = {
    "bridge": Variant(guard=True, guard_bridge=True, guard_rethinks=0),
    "bare": Variant(guard=True, guard_bridge=False, guard_rethinks=0),
    "think on, sampled": Variant(
        guard=True, guard_rethinks=1, guard_penalty=1, guard_temperature=0.7
    ),
    "think on, penalized": Variant(guard=True, guard_rethinks=1),
    "retry": Variant(retries=1),
}
Row = dict[str, Any]


class Trial:
    """One problem. All its requests go to one slot of the server, which keeps their cache."""

    def __init__(self, url: str, number: int, slot: int) -> None:
        self._server, self._root = (Server(at, {}, 3600) for at in (url, url[: -len("/v1")]))
        self._dialect = Dialect.of(self._server.get("/models"), probe=False)
        self._number, messages = number, [{"role": "user", "content": problem(number)[0]}]
        self._request = {"messages": messages, "temperature": 0, "max_tokens": BUDGET}
        self._request["id_slot"] = slot

    def _ask(self, request: Row) -> Row:
        response = self._server.post("/chat/completions", request)
        message, tokens = response["choices"][0]["message"], response["usage"]["completion_tokens"]
        reasoning = message.get("reasoning_content", "")
        return {"reasoning": reasoning, "text": message["content"], "extra": tokens}

    def start(self) -> Row:
        """The model's own reasoning, to the end of a sentence, and the last sentences of it."""
        length = random.Random(-self._number).randint(*OWN_TOKENS)
        written = self._ask(self._request | {"max_tokens": length})["reasoning"]
        ends = [0, *(found.end() for found in re.finditer(r"[.?]\s+(?=[A-Z])", written))]
        begin = max(end for end in ends if end <= ends[-1] - COPY_CHARACTERS)
        return {"reasoning": written[: ends[-1]], "copy": written[begin : ends[-1]]}

    def looping(self, start: Row) -> tuple[list[int], int]:
        """The tokens of that reasoning in a loop, and how many pass before the guard acts."""
        endless = start["reasoning"] + start["copy"] * math.ceil(20_000 / len(start["copy"]))
        verdict = Watcher(self._request).feed(endless, "reasoning")
        assert verdict, "the guard did not notice the loop"
        noticed = self._tokens(endless[: endless.index(" ", verdict.end)])
        return self._tokens(endless), min(len(noticed), BUDGET)

    def _tokens(self, text: str) -> list[int]:
        return list(self._root.post("/tokenize", {"content": text})["tokens"])

    def _thinking_on(self, stuck: Reply) -> Row:
        how = PrefillSupport(is_thinking=True)
        return self._dialect.prefilled(self._request, stuck.reasoning, "", how)

    def follow(self, way: str, start: Row) -> Row:
        tokens, spent = self.looping(start)
        length = min(spent + GUARDS_EXTRA, MAX_THINKING) if way == "budget" else spent
        reasoning = self._root.post("/detokenize", {"tokens": tokens[:length]})["content"]
        stuck = Reply(reasoning=reasoning, ending=Ending.LENGTH, tokens=length)
        if way == "no guard":  # a few tokens show whether the model stays in the loop
            row = self._ask(self._thinking_on(stuck) | {"max_tokens": 24})
            more = row["reasoning"].removeprefix(stuck.reasoning)
            row["stays"] = bool(more) and more in start["copy"] * 4
        elif way == "budget":  # the loop goes on until it runs out
            budget: Row = {"reasoning_budget_message": f"\n\n{BRIDGE}\n"}
            budget["reasoning_budget_tokens"] = length + 4  # the server counts the prefill
            row = self._ask(self._thinking_on(stuck) | budget | {"max_tokens": BUDGET - length})
            row["extra"] += length - spent
        else:
            variant = VARIANTS[way]
            reply = supervised_reply(self._server, self._request, variant, self._dialect, stuck)
            assert reply and reply.tokens
            row = {"reasoning": reply.reasoning, "text": reply.text, "extra": reply.tokens - spent}
            row |= {"repairs": reply.repairs, "ending": reply.ending}
        for known in (stuck.reasoning, start["reasoning"]):
            row["reasoning"] = row["reasoning"].removeprefix(known)
        return row | {"spent": spent}


def main(url: str, path: Path, problems: range, ways: Sequence[str], slots: int) -> None:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    done = {(row["problem"], row["way"]): row for row in map(json.loads, lines)}
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(slots):
        free.put(slot)

    def run(number: int) -> None:
        trial = Trial(url, number, slot := free.get())
        try:
            for way in ("start", *ways):
                if (number, way) not in done:
                    start = done.get((number, "start"))
                    row = trial.follow(way, start) if start else trial.start()
                    done[number, way] = row = {"problem": number, "way": way} | row
                    with path.open("a", encoding="utf-8") as file:
                        file.write(json.dumps(row) + "\n")
        finally:
            free.put(slot)

    with ThreadPoolExecutor(slots) as threads:
        list(threads.map(run, problems))


if __name__ == "__main__":
    every_way = ["no guard", "budget", *VARIANTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://localhost:8080/v1")
    parser.add_argument("path", type=Path, help="it gets a line for each problem and way")
    parser.add_argument("--problems", type=int, nargs=2, required=True, metavar=("FROM", "BELOW"))
    parser.add_argument("--ways", nargs="+", choices=every_way, default=every_way)
    parser.add_argument("--slots", type=int, default=16, help="at most the server's")
    given = parser.parse_args()
    main(given.url, given.path, range(*given.problems), given.ways, given.slots)
