"""Generation and scoring against lm-eval's `hf` model."""

from typing import Any

import torch

from benchmarks.measure import Race, measure, same_items, timed
from benchmarks.workloads import Bench, with_settings
from ihtox_eval.harness.evaluate import request_of
from ihtox_eval.local.matmul import quick_matmul
from ihtox_eval.text.counting import OUTCOMES, score_repetition


def _repetition(bench: Bench, documents: int = 16) -> list[Any]:
    return bench.generations("repetition_512", documents, budget=1024, chat=True)


def _against_hf(
    bench: Bench,
    requests: list[Any],
    batches: list[int],
    target: float,
    agreement: Any = same_items,
) -> Race:
    peers = {f"hf, batch {size}": timed(bench.stock(requests, size)) for size in batches}
    return Race(timed(bench.ours(requests, max(batches))), peers, target, agreement)


def default_batch(bench: Bench) -> Race:
    return _against_hf(bench, _repetition(bench, 4), [1], 30)


def best_batch(bench: Bench) -> Race:
    return _against_hf(bench, _repetition(bench), [16, 8, 4], 3)


def lookup(bench: Bench) -> Race:
    requests = _repetition(bench)
    peers = {
        f"prompt lookup of {length}": timed(
            bench.stock(with_settings(requests, prompt_lookup_num_tokens=length), 1)
        )
        for length in (256, 64, 1024)
    }
    return Race(timed(bench.ours(requests, 16)), peers, 1.5, same_items)


def limit(bench: Bench) -> Race:
    """Reading each finished text once, unpadded, with the same matrix kernel as ours."""
    requests, lm = _repetition(bench), bench.lm
    finished: list[tuple[list[int], list[int]]] = []  # each prompt, and its new tokens
    bench.ours(requests[:1], 16)()  # sets the variant and the batch size

    def ours() -> None:
        # Decoded text need not encode to the same tokens again, so note the tokens themselves.
        answers = lm.engine.decode_once(dict(enumerate(map(request_of, requests))))
        finished[:] = [(a.prompt, a.new) for _, a in sorted(answers)]

    @torch.inference_mode()
    def read() -> list[list[int]]:
        predictions = []
        for prompt, new in finished:
            ids = torch.tensor([prompt + new[:-1]], device=lm.device)
            with quick_matmul(lm.model, ids.numel()):
                logits = lm.model(ids, use_cache=False, logits_to_keep=len(new)).logits
            predictions.append(logits[0].argmax(-1).tolist())
        return predictions

    def agreement(_: None, predictions: list[list[int]]) -> tuple[bool, str]:
        return same_items([new for _, new in finished], predictions)

    return Race(timed(ours), {"one forward pass": timed(read)}, 1 / 1.2, agreement)


def descaled(bench: Bench) -> dict[str, Any]:
    """Our time alone: under descaling the texts, and so the work, differ from the peers'."""
    run = measure(bench.ours(_repetition(bench), 16, "log"))
    tokens = sum(len(bench.lm.tok_encode(text)) for text in run.result)
    return {"our_seconds": round(run.seconds, 1), "tokens": tokens}


def arc(bench: Bench) -> Race:
    def agreement(ours: list[Any], theirs: list[Any]) -> tuple[bool, str]:
        gap = max(abs(a[0] - b[0]) for a, b in zip(ours, theirs, strict=True))
        return gap <= 1e-4, f"log-likelihoods within {gap:.1g}"

    requests = bench.requests("arc_challenge", bench.documents or 32)
    return _against_hf(bench, requests, [16, 8, 32], 1.5, agreement=agreement)


def mmlu_pro(bench: Bench) -> Race:
    requests = bench.generations("mmlu_pro_computer_science", 8, budget=128, chat=False)
    return _against_hf(bench, requests, [8, 4], 1.5)


def flips(bench: Bench) -> dict[str, Any]:
    """How often the text and the outcome differ from those of `hf` at batch size 1."""
    requests = bench.generations("repetition_16", 16, budget=2 * 72 + 201, chat=True)

    def outcomes(texts: list[str]) -> list[str]:
        items = [request.doc["item"] for request in requests]
        scores = [score_repetition(*pair, 16, 8) for pair in zip(texts, items, strict=True)]
        return [max(OUTCOMES, key=score.__getitem__) for score in scores]

    reference, found = bench.stock(requests, 1)(), {}
    for name, work in [("hf, batch 16", bench.stock), ("ours, batch 16", bench.ours)]:
        texts = work(requests, 16)()
        found[name] = {
            "texts": same_items(texts, reference)[1],
            "outcomes": same_items(outcomes(texts), outcomes(reference))[1],
        }
    return found


def scaling(bench: Bench) -> dict[str, Any]:
    """Time and memory at ten times the documents, beside the work: tokens read or written."""
    found = {}
    for name, documents in [("arc_challenge", 16), ("repetition_16", 4)]:
        for count in (documents, 10 * documents):
            requests = bench.requests(name, count, chat=name != "arc_challenge")
            run = measure(bench.ours(requests, 4))
            texts = ["".join(r.args) for r in requests] if name == "arc_challenge" else run.result
            found[f"{name}, {count} documents"] = {
                "tokens": sum(len(bench.lm.tok_encode(text)) for text in texts),
                "seconds": round(run.seconds, 1),
                "peak_mb": round(run.peak_mb, 0),
            }
    return found
