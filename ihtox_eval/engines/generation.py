"""lm-eval's rules for generation requests, as our decoders need them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.utils import normalize_gen_kwargs

# With these values a setting leaves greedy decoding as it is.
PLAIN_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # transformers' own
_SAMPLING_ONLY = {*_SAMPLING_DEFAULTS, "min_p", "typical_p"}


def effective_settings(request: Instance) -> dict[str, Any]:
    """What decoding will use for a request. Budgets and stops aside."""
    settings = normalize_gen_kwargs(request.args[1])
    chosen = {k: v for k, v in settings.items() if k not in ("until", "max_gen_toks")}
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
