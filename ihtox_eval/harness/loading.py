"""Loading an lm-eval model for a command, with errors that a user can act on."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ihtox_eval.errors import InputError, cause_of
from ihtox_eval.harness.registration import register
from ihtox_eval.io.credentials import redacted
from ihtox_eval.io.reading import check_not_lfs_pointer


def parse_model_args(text: str) -> dict[str, Any]:
    """As lm-eval reads --model_args. It is ours because the slim install has no lm-eval."""
    pairs = [pair.strip().partition("=") for pair in text.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise InputError("--model-args takes name=value pairs, separated by commas.")
    return {name: _value_of(value.strip()) for name, _, value in pairs}


def _value_of(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def model_class(backend: str) -> type:
    from lm_eval.api.registry import get_model

    register()
    try:
        found: type = get_model(backend)
    except (ValueError, KeyError, ImportError) as error:
        raise InputError(f"Cannot use the backend {backend!r}: {cause_of(error)}.") from None
    return found


def check_checkpoint(arguments: Mapping[str, Any]) -> None:
    """Name the mistakes about which transformers says something else, such as a bad header."""
    name = arguments.get("pretrained")
    if not isinstance(name, str):
        return
    folder = Path(name, str(arguments.get("subfolder") or "")).expanduser()
    for place in (folder, *(arguments.get(key) for key in ("peft", "delta", "tokenizer"))):
        if isinstance(place, str | Path) and Path(place).is_dir():
            _check_downloaded(Path(place), arguments.get("gguf_file"))
    only_gguf = any(folder.glob("*.gguf")) and not (folder / "config.json").exists()
    if (name.lower().endswith(".gguf") or only_gguf) and not arguments.get("gguf_file"):
        check_not_lfs_pointer(folder)
        raise InputError(
            f"{name} is a GGUF model, and this backend takes a transformers checkpoint. To measure "
            "it as it ships, serve it with llama.cpp (docs/servers.md). To load it unpacked, name "
            "its folder as the model and add the argument gguf_file=FILE."
        )


def _check_downloaded(folder: Path, gguf_file: str | None) -> None:
    # A clone often holds its weights in several formats, of which only one is read.
    weights = [*folder.glob("*.safetensors")] or [*folder.glob("*model*.bin")]
    for file in [folder / gguf_file] if gguf_file else [*weights, *folder.glob("tokenizer.json")]:
        check_not_lfs_pointer(file)


def load_model(backend: str, arguments: Mapping[str, Any]) -> Any:
    check_checkpoint(arguments)
    try:
        return model_class(backend)(**arguments)
    except InputError:
        raise
    except Exception as error:  # each backend has its own ways to refuse a name or an argument
        name = arguments.get("pretrained") or arguments.get("model")
        message = f"Cannot load the model {name!r}: {cause_of(error)}"
        raise InputError(
            f"{redacted(message, arguments)}. Check its name and --model-args."
        ) from None


def default_device() -> str:
    import torch

    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
