"""The verdicts on one reply, as the loop tasks' metrics."""

from collections.abc import Callable
from functools import partial

from ihtox_eval.prompts.checks import answer_text, failed_check, has_checks
from ihtox_eval.prompts.prompt import Prompt
from ihtox_eval.text.derailing import derailed
from ihtox_eval.text.items import padding
from ihtox_eval.text.loops import analyze
from ihtox_eval.text.replies import STOPPED, Ending, Reply
from ihtox_eval.text.watching import watch
from ihtox_eval.text.watching.asked import Asked


def score_reply(
    prompt: Prompt, reply: Reply, failure: Callable[[Reply], str | None] | None = None
) -> dict[str, float]:
    """A reply that is not usable is stuck, derailed, cut off, empty or wrong.

    `failure` takes the place of the prompt's checks.
    """
    failure = failure or partial(failed_check, prompt)
    asked = Asked.of(prompt.request)
    # A chat server returns the reasoning apart, while other backends leave it in the text.
    analysis = analyze(reply.whole_text)
    stuck = STOPPED in reply.repairs or watch(reply, asked) is not None
    derailment = derailed(reply)
    is_padded = padding(answer_text(reply)) is not None and not asked.invites_copies
    empty = not (answer_text(reply).strip() or reply.tool_calls)
    metrics: dict[str, float] = {
        "loop_rate": analysis.kind == "exact",
        "stuck_rate": stuck,
        "derailed": derailment is not None,
        "garbage_rate": derailment is not None and derailment.kind == "garbage",
        "degenerate_rate": stuck or is_padded or reply.is_unrepaired,
        "near_repeat_rate": analysis.kind == "near",
        "seq_rep_4": analysis.seq_rep_4,
        "wasted_share": analysis.wasted_share,
        "empty_rate": empty,
        "unchecked": not has_checks(prompt),
        "length": len(reply.whole_text),
    }
    if reply.ending is not Ending.UNKNOWN:  # or a cut-off reply would pass as a finished one
        ended = reply.ending is Ending.STOP and not (stuck or derailment or empty)
        wrong = ended and failure(reply) is not None
        metrics |= {"usable": ended and not wrong, "wrong_rate": wrong}
        metrics["cut_off_rate"] = reply.ending is not Ending.STOP and not (stuck or derailment)
    if reply.tokens is not None:
        metrics["tokens"] = reply.tokens
    return {name: float(value) for name, value in metrics.items()}
