"""Loading an lm-eval model for a command, with errors that a user can act on."""

from collections.abc import Mapping
from typing import Any

from ihtox_eval._registration import register
from ihtox_eval.errors import InputError, cause_of


def parse_model_args(text: str) -> dict[str, Any]:
    from lm_eval.utils import simple_parse_args_string

    pairs = [pair.strip() for pair in text.split(",") if pair.strip()]
    if not all("=" in pair for pair in pairs):
        raise InputError("--model-args takes name=value pairs, separated by commas.")
    return dict(simple_parse_args_string(",".join(pairs)))


def model_class(backend: str) -> type:
    from lm_eval.api.registry import get_model

    register()
    try:
        found: type = get_model(backend)
    except (ValueError, KeyError, ImportError) as error:
        raise InputError(f"Cannot use the backend {backend!r}: {cause_of(error)}.") from None
    return found


def load_model(backend: str, arguments: Mapping[str, Any]) -> Any:
    try:
        return model_class(backend)(**arguments)
    except InputError:
        raise
    except Exception as error:  # each backend has its own ways to refuse a name or an argument
        name = arguments.get("pretrained") or arguments.get("model")
        raise InputError(
            f"Cannot load the model {name!r}: {cause_of(error)}. Check its name and --model-args."
        ) from error


def default_device() -> str:
    import torch

    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
