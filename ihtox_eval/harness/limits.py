"""What a model's arguments tell about its tokenizer and its context window.

lm-eval builds a task before it shows it any model, and passes only these arguments, as metadata.
"""

import contextlib
import functools
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from ihtox_eval.engines.base import Limits
from ihtox_eval.io.server import Server, api_root, key_header
from ihtox_eval.wire.servers import context_window

logger = logging.getLogger("lm_eval.models.ihtox")  # lm-eval shows only its own loggers

_CLIENT_WINDOW = 2047  # lm-eval's completion clients cut prompts to this unless given max_length

Arguments = Mapping[str, Any]


class _Checkpoint(NamedTuple):
    tokenizer: Any = None
    window: int | None = None
    penalizes: bool = False  # its generation_config has a repetition penalty


def limits_of(arguments: Arguments, counts_tokens: bool = True) -> Limits:
    """`counts_tokens`: the task sizes its budgets in tokens, so warn if it has to estimate them."""
    checkpoint = _checkpoint(arguments)
    given = arguments.get("max_length") or arguments.get("max_model_len")
    if "base_url" not in arguments and ("model" not in arguments or "pretrained" in arguments):
        return Limits(checkpoint.tokenizer, given or checkpoint.window)
    name = _name(arguments, "tokenizer") or _name(arguments, "pretrained")
    if "base_url" in arguments and (name or counts_tokens):
        _warn_of_server(name, **_loading_options(arguments))
    client, served = given or checkpoint.window, _served_window(arguments)
    has_tokenizer = arguments.get("tokenizer_backend", "auto") not in (None, "None", "none")
    is_ours = is_served(arguments) and not _address(arguments).endswith("/completions")
    if arguments.get("tokenized_requests", True) and has_tokenizer and not is_ours:
        client = given - 1 if given else _CLIENT_WINDOW
    # lm-eval itself never cuts chat messages.
    return Limits(checkpoint.tokenizer, _least(client, served), _least(given, served))


def has_own_penalty(arguments: Arguments) -> bool:
    """Whether a loaded checkpoint would apply a repetition penalty unasked."""
    return "base_url" not in arguments and _checkpoint(arguments).penalizes


def is_served(arguments: Arguments) -> bool:
    """Whether `base_url` names an OpenAI-compatible server, and not Anthropic's."""
    url = _address(arguments)
    return url.startswith(("http://", "https://")) and not url.endswith("/messages")


def _address(arguments: Arguments) -> str:
    return str(arguments.get("base_url", "")).rstrip("/")


def _name(arguments: Arguments, key: str) -> str | None:
    return name if isinstance(name := arguments.get(key), str) else None


def _least(*windows: int | None) -> int | None:
    return min(filter(None, windows), default=None)


def _served_window(arguments: Arguments) -> int | None:
    if not is_served(arguments):
        return None
    root = api_root(_address(arguments))
    server = Server(root, arguments.get("header") or key_header(root))
    return context_window(server, arguments.get("model"))


def _loading_options(arguments: Arguments) -> dict[str, Any]:
    """What `from_pretrained` needs to find the same files as the model."""
    options: dict[str, Any] = {"trust_remote_code": bool(arguments.get("trust_remote_code"))}
    return options | {k: str(arguments[k]) for k in ("revision", "subfolder") if arguments.get(k)}


def _checkpoint(arguments: Arguments) -> _Checkpoint:
    model = _name(arguments, "pretrained")
    if not (tokenizer := _name(arguments, "tokenizer") or model):
        return _Checkpoint()
    return _read_checkpoint(model, tokenizer, **_loading_options(arguments))


@functools.cache
def _read_checkpoint(model: str | None, tokenizer_name: str, **options: Any) -> _Checkpoint:
    from lm_eval.models.utils import resolve_max_length
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    try:
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_name, **options)
    except (OSError, ValueError) as error:
        logger.warning("No tokenizer for %s, so budgets are estimates: %s", tokenizer_name, error)
        return _Checkpoint()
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
    return _Checkpoint(tokenizer, window, decoding.repetition_penalty not in (None, 1.0))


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
