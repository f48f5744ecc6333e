"""lm-eval's rules for generation requests, as our decoders need them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.utils import normalize_gen_kwargs

from ihtox_eval.errors import InputError
from ihtox_eval.guard.supervisor import STOP_STUCK
from ihtox_eval.local.sampling import Sampler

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


def split_sampling(request: Instance) -> tuple[Sampler | None, dict[str, Any]]:
    """A seeded request's sampler, and the settings that are left for greedy decoding to apply.

    Without a seed, sampling is transformers' own. Budgets and stops are left out.
    """
    settings = dict(normalize_gen_kwargs(request.args[1]))
    del settings["until"], settings["max_gen_toks"]
    settings.pop(STOP_STUCK, None)
    if (seed := settings.pop("seed", None)) is None or not settings["do_sample"]:
        return None, settings
    own = {name: settings.pop(name) for name in _SEEDED if name in settings}
    if not own.get("temperature", 1) > 0 or settings.keys() & {"num_beams", "typical_p"}:
        raise InputError("A seed needs a temperature above 0, and no num_beams or typical_p.")
    return Sampler(seed, **own), settings | {"do_sample": False}


def effective_settings(request: Instance) -> dict[str, Any]:
    """What decoding will use for a request, but for a seeded sampler."""
    chosen = split_sampling(request)[1]
    if chosen["do_sample"]:
        return PLAIN_GREEDY | _SAMPLING_DEFAULTS | chosen
    return PLAIN_GREEDY | {k: v for k, v in chosen.items() if k not in _SAMPLING_ONLY}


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
