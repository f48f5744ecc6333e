"""The guard's harm and catch on real replies, and what a token costs it in a long one.

The corpus is gzipped JSON lines with `prompt`, `text`, `label` (healthy or stuck) and `recovers`.
Each reply is streamed to the guard as a server would. A stuck one ends at its token limit.
"""

import argparse
import gzip
import json
import random
import string
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import AutoTokenizer

from ihtox_eval.guard.exchange import Exchange
from ihtox_eval.remedies.variant import Variant
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.text.watching import watch
from ihtox_eval.wire.servers import Dialect

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIECE = 16  # characters. No verdict depends on it.


class Run(NamedTuple):
    is_changed: bool
    read: int
    """The characters that the server wrote before it was stopped."""


def event(text: str, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return b"data: %s\n\n" % json.dumps({"choices": [choice]}).encode()


def exchange_for(prompt: str, **settings: Any) -> Exchange:
    request = {"messages": [{"role": "user", "content": prompt}], "stream": True}
    return Exchange(request, Variant(guard=True, guard_rewinds=0, **settings).supervise, Dialect())


def run(row: dict[str, Any], settings: dict[str, float]) -> Run:
    exchange, text = exchange_for(row["prompt"] or "", **settings), row["text"]
    for call in exchange.calls():
        ends = range(PIECE, len(text) + PIECE, PIECE)
        read = next((end for end in ends if call.read(event(text[end - PIECE : end]))), None)
        if read is None:
            call.read(event("", "length" if row["label"] == "stuck" else "stop"))
    return Run(exchange.record is not None, read or len(text))


def print_harm_and_catch(rows: list[dict[str, Any]], settings: dict[str, float]) -> None:
    for recovers, name in ((False, "healthy"), (True, "healthy after a loop")):
        chosen = [row for row in rows if row["label"] == "healthy" and row["recovers"] == recovers]
        print(
            f"{name}: {sum(run(r, settings).is_changed for r in chosen)} of {len(chosen)} changed"
        )
    stuck = [(row["text"], run(row, settings)) for row in rows if row["label"] == "stuck"]
    ended = [(text, one.read) for text, one in stuck if one.is_changed]
    early = sum(read < len(text) for text, read in ended)
    print(f"stuck: {len(ended)} of {len(stuck)} ended, {early} of them before their limit")
    tokenize = AutoTokenizer.from_pretrained(TOKENIZER, model_max_length=10**9).tokenize
    waits = []
    for text, read in ended:
        verdict = watch(Reply(text[:read], ending=Ending.LENGTH))
        waits.append(len(tokenize(text[verdict.first_copy_end : read])) if verdict else 0)
    median, most = np.percentile(waits, [50, 90])
    print(f"tokens from the first copy's end to the stop: median {median:.0f}, 90% {most:.0f}")
    saved = sum(len(tokenize(text[read:])) for text, read in ended)
    whole = sum(len(tokenize(text)) for text, _ in stuck)
    print(f"it saves {saved / whole:.1%} of the stuck replies' {whole:,} tokens")


def words() -> Iterator[str]:
    rng = random.Random(0)
    while True:
        yield " " + "".join(rng.choices(string.ascii_lowercase, k=3))


def print_cost_of_a_token() -> None:
    for count in (30_000, 130_000):
        events = [event(word) for word, _ in zip(words(), range(count), strict=False)]
        exchange, start = exchange_for("Go on."), time.process_time()
        assert exchange.to_client
        for call in exchange.calls():
            for data in [*events, event("", "stop")]:
                call.read(data)
                exchange.to_client.take()
        cost = (time.process_time() - start) / count
        print(f"a healthy stream of {count:,} tokens: {cost * 1e6:.0f} microseconds of CPU each")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="?")
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    if options.corpus:
        settings = {k: float(v) for k, _, v in (one.partition("=") for one in options.set)}
        with gzip.open(options.corpus, "rt", encoding="utf-8") as lines:
            print_harm_and_catch(list(map(json.loads, lines)), settings)
    print_cost_of_a_token()


if __name__ == "__main__":
    main()
