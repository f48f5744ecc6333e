"""What a task can learn about the model: lm-eval passes the model's arguments as metadata."""

import contextlib
import functools
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from .server import Windows, api_windows

logger = logging.getLogger(__name__)


class Backend(NamedTuple):
    tokenizer: Any = None
    windows: Windows = Windows()
    penalizes: bool = False  # the checkpoint's generation_config has a repetition penalty


def checkpoint_options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The model's arguments that `from_pretrained` needs to find the same files."""
    options: dict[str, Any] = {"trust_remote_code": bool(metadata.get("trust_remote_code"))}
    return options | {k: str(metadata[k]) for k in ("revision", "subfolder") if metadata.get(k)}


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
                "%s sets %s=%s in its generation_config. These tasks leave that out on `hf` and "
                "`ihtox-descaled`; another backend may obey it.",
                *(model, name, value),
            )
    return Backend(tokenizer, Windows(window), decoding.repetition_penalty not in (None, 1.0))


def describe_backend(metadata: Mapping[str, Any], counts_tokens: bool = True) -> Backend:
    """The tokenizer, context windows and decoding defaults that these arguments lead to."""
    names = {k: v for k in ("pretrained", "tokenizer") if isinstance(v := metadata.get(k), str)}
    options = checkpoint_options(metadata)
    backend = Backend()
    if names:
        model = names.get("pretrained")
        backend = _read_checkpoint(model, names.get("tokenizer", model), **options)
    if "base_url" in metadata:  # servers refuse each other's names for the penalty
        backend = backend._replace(penalizes=False)
    if "base_url" not in metadata and ("model" not in metadata or "pretrained" in metadata):
        window = metadata.get("max_length") or metadata.get("max_model_len")
        return backend._replace(windows=Windows(window or backend.windows.text))
    tokenizer_name = names.get("tokenizer") or names.get("pretrained")
    if "base_url" in metadata and (tokenizer_name or counts_tokens):
        _warn_of_server(tokenizer_name, **options)
    return backend._replace(windows=api_windows(metadata, backend.windows.text))


@functools.cache
def _warn_of_server(tokenizer_name: str | None, **options: Any) -> None:
    if tokenizer_name is None:
        logger.warning(
            "Token counts are estimates, so a runaway that uses up its budget may look like a "
            "stop. Add tokenizer=NAME to --model_args."
        )
    elif _read_checkpoint(tokenizer_name, tokenizer_name, **options).penalizes:
        logger.warning(
            "%s has a repetition penalty in its generation_config. These tasks switch it off for "
            "`--model hf`, but a server may apply it. For `transformers serve`, add "
            "--gen_kwargs frequency_penalty=0.",
            tokenizer_name,
        )
