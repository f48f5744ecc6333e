"""Decoding ordinary text, stuck replies and long replies."""

import json
import subprocess
import time
from collections import Counter
from itertools import pairwise
from statistics import median
from typing import Any
from unittest import mock

import torch
from lm_eval.api.instance import Instance

from benchmarks.measure import Measurement, Race, measure, same_items, timed
from benchmarks.workloads import Bench, with_settings
from ihtox_eval import Variant, watch
from ihtox_eval.engines.local import jobs
from ihtox_eval.guard.supervisor import STOPPED
from ihtox_eval.local import decoding, kv_cache, prepacked_weights
from ihtox_eval.patching import replaced
from ihtox_eval.remedies.clocks import Clock

_TOKENS = 128
_OPENINGS = [
    f"Chapter {n}. The {subject} had"
    for n, subject in enumerate(
        2 * ["king", "ship", "war", "town", "storm", "doctor", "letter", "farm"], 1
    )
]


def _ordinary(bench: Bench, batch: int, **settings: Any) -> list[Instance]:
    settings |= {"max_gen_toks": bench.budget or _TOKENS, "until": []}
    return [Instance("generate_until", {}, (text, settings), 0) for text in _OPENINGS[:batch]]


def _without_drafts(bench: Bench, requests: list[Instance], **variant: Any) -> Any:
    """Ours without drafts, so that a text which repeats itself earns nothing."""

    lm = bench.lm  # loading is not timed

    def work() -> list[str]:
        lm.set_variant(Variant(schedule="none", **variant))
        lm.batch_size_per_gpu = len(requests)
        with replaced(lm, "speculate", False):
            return lm.generate_until(requests, disable_tqdm=True)

    return work


def _whole(work: Any, requests: list[Instance]) -> Measurement:
    """The time as if every reply had used its whole budget."""
    run = measure(work)
    budget = sum(request.args[1]["max_gen_toks"] for request in requests)
    return run._replace(seconds=run.seconds * budget / sum(a.reply.tokens for a in run.result))


def ordinary(bench: Bench) -> Race:
    requests = _ordinary(bench, 16)
    peer = {"hf, batch 16": timed(bench.stock(requests, 16))}
    return Race(lambda: _whole(_without_drafts(bench, requests), requests), peer, 2, same_items)


def _against_llama(bench: Bench, batch: int, target: float) -> Race:
    requests = _ordinary(bench, batch)
    if not bench.gguf:
        raise SystemExit("--llama-bench needs --gguf.")
    sizes = {"-npp": len(bench.lm.tok_encode(_OPENINGS[0])), "-ntg": bench.budget or _TOKENS}
    sizes |= {"-npl": batch, "-t": torch.get_num_threads(), "-c": 4096}
    command = [bench.llama_bench, "-m", bench.gguf.format(dtype=bench.dtype)]
    command += [*(str(part) for pair in sizes.items() for part in pair), "--output-format", "jsonl"]

    def llama(attention: str) -> Measurement:
        done = subprocess.run(
            [*command, "-fa", attention], capture_output=True, text=True, check=True
        )
        (line,) = (line for line in done.stdout.splitlines() if line.startswith("{"))
        return Measurement(None, json.loads(line)["t"], float("nan"))

    peers = {f"llama.cpp, flash attention {fa}": lambda fa=fa: llama(fa) for fa in ("off", "on")}
    ours = _without_drafts(bench, requests)
    return Race(lambda: _whole(ours, requests), peers, target, None)


def llama_16(bench: Bench) -> Race:
    return _against_llama(bench, 16, 1)


def llama_1(bench: Bench) -> Race:
    return _against_llama(bench, 1, 0.5)


def samplers(bench: Bench) -> dict[str, Any]:
    """Tokens a second as a share of greedy decoding's, which runs before and after each."""
    sampled = {"temperature": 0.7, "do_sample": True, "seed": 1}
    kinds: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "temperature": (sampled, {}),
        "top_p": (sampled | {"top_p": 0.9}, {}),
        "repetition_penalty": ({}, {"repetition_penalty": 1.1}),
        "frequency_penalty": ({}, {"frequency_penalty": 0.2}),
        "presence_penalty": ({}, {"presence_penalty": 0.5}),
        "dry": ({}, {"dry_multiplier": 0.8}),
        "no_repeat_ngram": ({}, {"no_repeat_ngram_size": 8}),
        "guard": ({}, {"guard": True}),
    }

    def seconds(settings: dict[str, Any], variant: dict[str, Any]) -> float:
        requests = _ordinary(bench, 16, **settings)
        # Some sampled replies would end early, and an emptier batch costs more for each token.
        with replaced(jobs, "stop_rule", lambda *_: lambda _: False):
            return measure(_without_drafts(bench, requests, **variant)).seconds

    greedy, own = [seconds({}, {})], []
    for kind in kinds.values():
        own.append(seconds(*kind))
        greedy.append(seconds({}, {}))
    around = (sum(pair) / 2 for pair in pairwise(greedy))
    return {name: round(g / s, 2) for name, g, s in zip(kinds, around, own, strict=True)}


def profile(bench: Bench) -> dict[str, Any]:
    """The median step on ordinary text once the weights are packed, and the time before that."""
    spent: Counter[str] = Counter()
    steps: list[Counter[str]] = []

    def timing(owner: Any, name: str, part: str) -> Any:
        function = getattr(owner, name)

        def timed_call(*arguments: Any) -> Any:
            begun = time.perf_counter()
            result = function(*arguments)
            spent[part] += time.perf_counter() - begun
            if part == "step":
                steps.append(spent.copy())
                spent.clear()
            return result

        return mock.patch.object(owner, name, timed_call)

    found = {}
    for batch in (1, 16):
        work = _without_drafts(bench, _ordinary(bench, batch))
        steps.clear()
        with (
            timing(decoding, "_advance", "step"),
            timing(prepacked_weights, "_product", "products"),
            timing(kv_cache.CacheLayout, "attend", "attention"),
        ):
            seconds = measure(work).seconds
        packed = [step for step in steps if step["products"]]
        found[f"batch {batch}"] = {
            f"{part}_ms": round(1000 * median(step[part] for step in packed), 1)
            for part in ("step", "products", "attention")
        } | {"seconds_before": round(seconds - sum(step["step"] for step in packed), 1)}
    return found


def _is_stuck(answer: Any) -> bool:
    return STOPPED in answer.reply.repairs or watch(answer.reply) is not None


def stuck(bench: Bench) -> Race:
    """The first prompts of the tuning split whose reply is stuck after 512 tokens."""
    asked = bench.generations("loops_open_tune", 32, 512, chat=True)
    answers = bench.ours(with_settings(asked, stop_stuck=True), 16)()
    requests = [r for r, a in zip(asked, answers, strict=True) if _is_stuck(a)][:8]
    requests = with_settings(requests, max_gen_toks=4096)

    def agreement(ours: list[Any], whole: list[Any]) -> tuple[bool, str]:
        return same_items([*map(_is_stuck, ours)], [*map(_is_stuck, whole)])

    ours = timed(bench.ours(with_settings(requests, stop_stuck=True), 16))
    return Race(ours, {"ours, to the budget": timed(bench.ours(requests, 16))}, 5, agreement)


@torch.inference_mode()
def long(bench: Bench) -> dict[str, Any]:
    """One row that is far into a reply, beside 15 short ones, under the loop clock.

    The long row's cache is filled with ones, and its text is one phrase over and over.
    """
    bench.lm.set_variant(Variant(clock="loop"))
    found, attending, attention = {}, [0.0], kv_cache.attention

    def timed_attention(*arguments: Any) -> Any:
        begun = time.perf_counter()
        output = attention(*arguments)
        attending[0] += time.perf_counter() - begun
        return output

    def steps(length: int) -> float:
        job = decoding.Job([1, 2, 3], 1 << 20, lambda _: False)
        cache = kv_cache.KVCache(16)
        rows = {slot: decoding._Row(slot, job, 0, model.variant) for slot in range(16)}
        decoding._advance(model, rows, cache, False)
        row = rows[0]
        row.new, row.cached = [100 + n % 50 for n in range(length)], length + 2
        row.history.extend(row.new)
        row.clock = Clock(model.variant, job.prompt)
        for layer, store in list(cache._layers.items()):
            cache.reserve(layer, store[0, 0].transpose(0, 1), length + 64)[:, 0, :, :length] = 1
        decoding._advance(model, rows, cache, False)
        begun, attending[0] = time.perf_counter(), 0.0
        for _ in range(32):
            decoding._advance(model, rows, cache, False)
        return (time.perf_counter() - begun - attending[0]) / 32

    with bench.lm.engine.descaled() as model, replaced(kv_cache, "attention", timed_attention):
        for length in (1000, 8000, 32000):
            run = measure(lambda length=length: steps(length))
            found[f"{length} tokens"] = {
                "ms_outside_attention": round(1000 * run.result, 1),
                "peak_mb": round(run.peak_mb),
            }
    return found
