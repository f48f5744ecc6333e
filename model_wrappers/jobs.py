"""From lm-eval's generation requests to the fast path's jobs, and from their tokens to text."""

import logging
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)

from ihtox_eval.descaling.decoding import Job
from ihtox_eval.errors import InputError
from ihtox_eval.remedies.penalties import Penalties

from .generation import stop_rule

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers


def cut_left(context: list[int], room: int) -> list[int]:
    if len(context) > room:
        logger.warning("A prompt of %d tokens is cut to its last %d.", len(context), room)
    return context[-room:]


def make_job(lm: Any, request: Instance, penalties: Penalties | None) -> Job:
    context, settings = request.args
    budget = normalize_gen_kwargs(settings, lm.max_gen_toks)["max_gen_toks"]
    if not 0 < budget < lm.max_length:
        raise InputError(
            f"The budget of {budget} new tokens must be above 0 and below the context window "
            f"of {lm.max_length}. Change max_gen_toks, or max_length."
        )
    ids, _ = lm.tok_batch_encode([context], truncation=lm.truncation)
    prompt = cut_left(ids[0].tolist() or [lm.prefix_token_id], lm.max_length - budget)
    rule = stop_rule(lm._anatomy.model, lm.tokenizer, _stops(lm, settings))
    return Job(prompt, budget, rule, penalties)


def response_text(lm: Any, tokens: list[int], settings: dict[str, Any]) -> str:
    """The response, trimmed as `hf` trims it."""
    marker = lm.think_end_token
    if isinstance(marker, int):
        start = len(tokens) - tokens[::-1].index(marker) if marker in tokens else 0
        text, marker = lm.tok_decode(tokens[start:]).lstrip(), None
    else:
        text = lm.tok_decode(tokens)
    return str(postprocess_generated_text(text, _stops(lm, settings), marker))


def _stops(lm: Any, settings: dict[str, Any]) -> list[str]:
    until = normalize_gen_kwargs(settings)["until"]
    end = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    return list(handle_stop_sequences(until, eos=end))
