"""From lm-eval's generation requests to jobs for either decoder, and from their tokens to text."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from lm_eval.api.instance import Instance
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)

from ihtox_eval.engines.generation import split_sampling, stop_rule
from ihtox_eval.errors import InputError
from ihtox_eval.local.decoding import Job
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.text.replies import Ending, Reply

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

Work = Mapping[int, tuple[Instance, Job]]
"""Requests and their jobs, by index."""


class Decoded(NamedTuple):
    """The reply to one request, and its tokens."""

    reply: Reply
    prompt: list[int]
    new: list[int]


def cut_left(context: list[int], room: int) -> list[int]:
    if len(context) > room:
        logger.warning("A prompt of %d tokens is cut to its last %d.", len(context), room)
    return context[-room:]


def make_job(lm: Any, request: Instance, penalties: LogitEdit | None) -> Job:
    context, settings = request.args
    budget = normalize_gen_kwargs(settings, lm.max_gen_toks)["max_gen_toks"]
    room = lm.max_length - budget if lm.backend == "causal" else lm.max_length
    if budget <= 0 or room <= 0:
        raise InputError(
            f"The budget of {budget} new tokens must be above 0 and below the context window "
            f"of {lm.max_length}. Change max_gen_toks, or max_length."
        )
    ids, _ = lm.tok_batch_encode([context], truncation=lm.truncation)
    prompt = cut_left(ids[0].tolist() or [lm.prefix_token_id], room)
    end = settings.get("eos_token_id", lm.model.generation_config.eos_token_id)
    rule = stop_rule(end, lm.tokenizer, stops(lm, settings))
    return Job(prompt, budget, rule, penalties, split_sampling(request)[0])


def decoded(lm: Any, job: Job, tokens: list[int], settings: dict[str, Any]) -> Decoded:
    """The answer that `tokens` give, its text trimmed as `hf` trims it."""
    marker, reasoning = lm.think_end_token, ""
    if isinstance(marker, int):
        start = len(tokens) - tokens[::-1].index(marker) if marker in tokens else 0
        reasoning = lm.tok_decode(tokens[: max(start - 1, 0)])
        text, marker = lm.tok_decode(tokens[start:]).lstrip(), None
    else:
        text = lm.tok_decode(tokens)
        reasoning = text.rpartition(marker)[0] if marker else ""
    reply = Reply(
        postprocess_generated_text(text, stops(lm, settings), marker),
        reasoning,
        ending=Ending.STOP if job.is_finished(tokens) else Ending.LENGTH,
        prompt_tokens=len(job.prompt),
        tokens=len(tokens),
    )
    return Decoded(reply, job.prompt, tokens)


def stops(lm: Any, settings: dict[str, Any]) -> list[str]:
    """The strings that end an answer."""
    until = normalize_gen_kwargs(settings)["until"]
    end = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    return list(handle_stop_sequences(until, eos=end))
