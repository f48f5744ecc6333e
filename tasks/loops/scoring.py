"""The loop detector's verdict on one response, as lm-eval metrics."""

from collections.abc import Mapping, Sequence

from ihtox_eval.text.loops import analyze


def process_results(doc: Mapping[str, str], results: Sequence[str]) -> dict[str, float]:
    (response,) = results
    analysis = analyze(response)
    return {
        "loop_rate": float(analysis.kind == "exact"),
        "near_repeat_rate": float(analysis.kind == "near"),
        "seq_rep_4": analysis.seq_rep_4,
        "wasted_share": analysis.wasted_share,
        "length": float(len(response)),
    }
