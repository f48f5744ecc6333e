"""What `ihtox heads` does: load a model, score its heads, write the head file and heat map."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ihtox_eval._registration import MODEL_NAME, register
from ihtox_eval.errors import InputError
from ihtox_eval.files import write_atomic
from ihtox_eval.heads.anatomy import Anatomy
from ihtox_eval.heads.headfile import HeadFile, Settings
from ihtox_eval.heads.heatmap import heat_map
from ihtox_eval.heads.selection import detect_once


def _load(model: str, model_args: str) -> Any:
    register()
    from lm_eval.api.registry import get_model
    from lm_eval.utils import simple_parse_args_string

    arguments = simple_parse_args_string(model_args) | {"pretrained": model, "schedule": "none"}
    try:
        return get_model(MODEL_NAME)(**arguments)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, AttributeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {model!r}. Check its name and --model-args. {cause}"
        ) from error


def find_heads(model: str, output: Path, model_args: str = "", **settings: Any) -> HeadFile:
    """Write `model`'s head file to `output`, and its heat map beside it with the suffix .png.

    `model_args` are as for lm-eval's `hf`; `settings` are the fields of `Settings`.
    """
    try:
        checked = Settings(**settings)
    except ValidationError as error:
        raise InputError.from_validation("Bad detection setting", error) from None
    if output.is_dir() or output.suffix.lower() == ".png":
        raise InputError(f"{output} can't be the head file. Name a file such as heads.json.")
    lm = _load(model, model_args)
    found = detect_once(Anatomy(lm.model), lm.tokenizer, checked)
    found.write(output)
    write_atomic(output.with_suffix(".png"), heat_map(found))
    return found
