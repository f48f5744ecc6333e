"""What `ihtox heads` does: load a model, score its heads, write the head file and heat map."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ihtox_eval.errors import InputError
from ihtox_eval.harness.loading import load_model, parse_model_args
from ihtox_eval.harness.registration import MODEL_NAME
from ihtox_eval.heads.headfile import DetectionOptions, HeadFile
from ihtox_eval.heads.plots import heat_map
from ihtox_eval.heads.selection import detect_once
from ihtox_eval.heads.trials import describe_tokenization
from ihtox_eval.io.files import Output, check_output, write_output
from ihtox_eval.local.anatomy import Anatomy


def find_heads(model: str, output: str | Path, model_args: str = "", **settings: Any) -> HeadFile:
    """Write `model`'s head file to `output`, and its heat map beside it with the suffix .png.

    `model_args` are as for lm-eval's `hf`; `settings` are the fields of `DetectionOptions`.
    """
    try:
        checked = DetectionOptions(**settings)
    except ValidationError as error:
        raise InputError.from_validation("Bad detection setting", error) from None
    output = Path(output)
    if output.is_dir() or output.suffix.lower() == ".png":
        raise InputError(f"{output} can't be the head file. Name a file such as heads.json.")
    check_output(output, Output.HEADS)
    check_output(output.with_suffix(".png"), Output.PICTURE)
    arguments = parse_model_args(model_args) | {"pretrained": model, "schedule": "none"}
    lm = load_model(MODEL_NAME, arguments)
    found = detect_once(Anatomy(lm.model), lm.tokenizer, checked)
    found = found.model_copy(update={"tokenizer": describe_tokenization(lm.tokenizer)})
    found.write(output)
    write_output(output.with_suffix(".png"), heat_map(found), Output.PICTURE)
    return found
