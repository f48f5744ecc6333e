"""What a task can learn about the model: lm-eval passes the model's arguments as metadata."""

import contextlib
import functools
import logging
from typing import Any, NamedTuple

from ..server import served_window

logger = logging.getLogger(__name__)

_API_WINDOW = 2047  # lm-eval's completion clients cut prompts to this unless given max_length


class Backend(NamedTuple):
    tokenizer: Any = None
    window: int | None = None
    penalizes: bool = False  # the checkpoint's generation_config has a repetition penalty
    chat_window: int | None = None  # the limit on chat messages, which lm-eval itself never cuts


@functools.cache
def _read_checkpoint(model: str | None, tokenizer_name: str, **options: Any) -> Backend:
    from lm_eval.models.utils import resolve_max_length
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    try:
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_name, **options)
    except (OSError, ValueError) as error:
        logger.warning("No tokenizer for %s, so budgets are estimates: %s", tokenizer_name, error)
        return Backend()
    window, decoding = None, GenerationConfig()
    # Not every backend's checkpoint has these files.
    with contextlib.suppress(OSError, ValueError):
        if model:
            window = resolve_max_length(AutoConfig.from_pretrained(model, **options), tokenizer)
            decoding = GenerationConfig.from_pretrained(model, **options)
    for name in ("max_new_tokens", "min_new_tokens", "no_repeat_ngram_size"):
        if value := getattr(decoding, name):
            logger.warning(
                "%s sets %s=%s in its generation_config. `--model hf` obeys it, which changes "
                "the scores; `--model ihtox-descaled` (schedule=none for the baseline) does not.",
                *(model, name, value),
            )
    return Backend(tokenizer, window, decoding.repetition_penalty not in (None, 1.0))


def describe_backend(metadata: dict[str, Any]) -> Backend:
    names = {k: v for k in ("pretrained", "tokenizer") if isinstance(v := metadata.get(k), str)}
    options: dict[str, Any] = {"trust_remote_code": bool(metadata.get("trust_remote_code"))}
    options |= {k: str(metadata[k]) for k in ("revision", "subfolder") if metadata.get(k)}
    backend = Backend()
    if names:
        model = names.get("pretrained")
        backend = _read_checkpoint(model, names.get("tokenizer", model), **options)
    window = metadata.get("max_length") or metadata.get("max_model_len")
    if "base_url" not in metadata and ("model" not in metadata or "pretrained" in metadata):
        return backend._replace(window=window or backend.window)
    if "base_url" in metadata and "pretrained" not in names:
        _warn_of_server(names.get("tokenizer"), **options)
    served = served_window(metadata)
    chat_window = _least(window, served)
    if metadata.get("tokenized_requests", True):
        window = window - 1 if window else _API_WINDOW
    return backend._replace(
        window=_least(window or backend.window, served), chat_window=chat_window
    )


def _least(*windows: int | None) -> int | None:
    return min(filter(None, windows), default=None)


@functools.cache
def _warn_of_server(tokenizer_name: str | None, **options: Any) -> None:
    if tokenizer_name is None:
        logger.warning(
            "Budgets are estimates, and a runaway that uses one up looks like a stop. "
            "Add tokenizer=NAME to --model_args."
        )
    elif _read_checkpoint(tokenizer_name, tokenizer_name, **options).penalizes:
        # Servers refuse each other's names for the setting, so it cannot be switched off here.
        logger.warning(
            "%s has a repetition penalty in its generation_config. These tasks switch it off for "
            "`--model hf`, but a server may apply it. For `transformers serve`, add "
            "--gen_kwargs frequency_penalty=0.",
            tokenizer_name,
        )
