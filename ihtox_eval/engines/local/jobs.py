"""From a request to a job for either decoder, and from its tokens to a reply, as `hf` does both."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ihtox_eval.engines.request import Request, cut_at_stops
from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.local.decoding import Job
from ihtox_eval.local.sampling import Sampler
from ihtox_eval.remedies.base import LogitEdit
from ihtox_eval.text.replies import Ending, Reply

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

# With these values a setting leaves greedy decoding as it is.
PLAIN_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # transformers' own
_SEEDED = (*_SAMPLING_DEFAULTS, "min_p")
_SAMPLING_ONLY = {*_SEEDED, "typical_p"}

Work = Mapping[int, tuple[Request, Job]]
"""Requests and their jobs, by index."""


class Decoded(NamedTuple):
    """The reply to one request, and its tokens."""

    reply: Reply
    prompt: list[int]
    new: list[int]


def split_sampling(request: Request) -> tuple[Sampler | None, dict[str, Any]]:
    """A seeded request's sampler, and the settings that are left for greedy decoding to apply.

    Without a seed, sampling is transformers' own.
    """
    settings = {name: value for name, value in request.options.items() if name != STOP_STUCK}
    if (seed := settings.pop("seed", None)) is None or not settings["do_sample"]:
        return None, settings
    own = {name: settings.pop(name) for name in _SEEDED if name in settings}
    if not own.get("temperature", 1) > 0 or settings.keys() & {"num_beams", "typical_p"}:
        raise InputError("A seed needs a temperature above 0, and no num_beams or typical_p.")
    return Sampler(seed, **own), settings | {"do_sample": False}


def effective_settings(request: Request) -> dict[str, Any]:
    """What decoding will use for a request, but for a seeded sampler."""
    chosen = split_sampling(request)[1]
    if chosen["do_sample"]:
        return PLAIN_GREEDY | _SAMPLING_DEFAULTS | chosen
    return PLAIN_GREEDY | {k: v for k, v in chosen.items() if k not in _SAMPLING_ONLY}


def cut_left(context: list[int], room: int) -> list[int]:
    if len(context) > room:
        logger.warning("A prompt of %d tokens is cut to its last %d.", len(context), room)
    return context[-room:]


def make_job(lm: Any, request: Request, penalties: LogitEdit | None) -> Job:
    budget = request.budget
    room = lm.max_length - budget if lm.backend == "causal" else lm.max_length
    if budget <= 0 or room <= 0:
        raise InputError(
            f"The budget of {budget} new tokens must be above 0 and below the context window "
            f"of {lm.max_length}. Change max_gen_toks, or max_length."
        )
    ids, _ = lm.tok_batch_encode([request.context], truncation=lm.truncation)
    prompt = cut_left(ids[0].tolist() or [lm.prefix_token_id], room)
    end = request.settings.get("eos_token_id", lm.model.generation_config.eos_token_id)
    rule = stop_rule(end, lm.tokenizer, stops(lm, request))
    return Job(prompt, budget, rule, penalties, split_sampling(request)[0])


def stops(lm: Any, request: Request) -> list[str]:
    """The strings that end a reply: the request's, and the text of the end token."""
    end = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
    return list(dict.fromkeys([*request.stops, end]))


def stop_rule(end: Any, tokenizer: Any, stops: Sequence[str]) -> Callable[[list[int]], bool]:
    """Whether `hf` at batch size 1 would stop after these new tokens. `end` is eos_token_id."""
    end_tokens = set(end) if isinstance(end, list) else {end}
    # Like lm-eval, look two tokens further back than a stop string is long.
    reaches = [(stop, len(tokenizer.encode(stop, add_special_tokens=False)) + 2) for stop in stops]
    decode = functools.lru_cache(1024)(lambda tokens: tokenizer.decode(list(tokens)))

    def is_finished(new: list[int]) -> bool:
        return new[-1] in end_tokens or any(
            stop in decode(tuple(new[-reach:])) for stop, reach in reaches if stop
        )

    return is_finished


def decoded(lm: Any, request: Request, job: Job, tokens: list[int]) -> Decoded:
    marker, reasoning = lm.think_end_token, ""
    if isinstance(marker, int):
        start = len(tokens) - tokens[::-1].index(marker) if marker in tokens else 0
        reasoning = lm.tok_decode(tokens[: max(start - 1, 0)])
        text, marker = lm.tok_decode(tokens[start:]).lstrip(), None
    else:
        text = lm.tok_decode(tokens)
        reasoning = text.rpartition(marker)[0] if marker else ""
    reply = Reply(
        cut_at_stops(text, stops(lm, request), marker),
        reasoning,
        ending=Ending.STOP if job.is_finished(tokens) else Ending.LENGTH,
        prompt_tokens=len(job.prompt),
        tokens=len(tokens),
    )
    return Decoded(reply, job.prompt, tokens)
