"""The loop detector's verdict on one response, as lm-eval metrics."""

from collections.abc import Mapping, Sequence

from ihtox_eval.engines.base import reply_of
from ihtox_eval.text.loops import analyze
from ihtox_eval.text.watching import watch


def process_results(doc: Mapping[str, str], results: Sequence[str]) -> dict[str, float]:
    reply = reply_of(results[0])
    # A chat server returns the reasoning apart, while other backends leave it in the text.
    analysis = analyze(reply.whole_text)
    return {
        "loop_rate": float(analysis.kind == "exact"),
        "stuck_rate": float(watch(reply) is not None),
        "near_repeat_rate": float(analysis.kind == "near"),
        "seq_rep_4": analysis.seq_rep_4,
        "wasted_share": analysis.wasted_share,
        "empty_rate": float(not reply.text.strip()),
        "length": float(len(reply.whole_text)),
    }
