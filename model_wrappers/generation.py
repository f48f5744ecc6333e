"""lm-eval's rules for generation requests, as the fast path needs them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from transformers import GenerationConfig

# With these values a setting leaves greedy decoding as it is.
PLAIN_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # transformers' own
_SAMPLING_ONLY = {*_SAMPLING_DEFAULTS, "min_p", "typical_p"}


def effective_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What decoding will use, given a request's normalized settings. Budgets and stops aside."""
    chosen = {k: v for k, v in settings.items() if k not in ("until", "max_gen_toks")}
    if chosen["do_sample"]:
        return PLAIN_GREEDY | _SAMPLING_DEFAULTS | chosen
    return PLAIN_GREEDY | {k: v for k, v in chosen.items() if k not in _SAMPLING_ONLY}


@contextlib.contextmanager
def without_checkpoint_settings(model: Any) -> Iterator[None]:
    """Hide the checkpoint's penalties, budget and sampling settings; keep its special tokens."""
    original = model.generation_config
    kept = [f"{kind}_token_id" for kind in ("bos", "eos", "pad", "decoder_start", "forced_bos")]
    model.generation_config = GenerationConfig(**{name: getattr(original, name) for name in kept})
    try:
        yield
    finally:
        model.generation_config = original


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
