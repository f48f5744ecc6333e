"""Options that several subcommands parse alike."""

from typing import Any

from ihtox_eval.errors import InputError


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def parse_model_args(text: str) -> dict[str, Any]:
    from lm_eval.utils import simple_parse_args_string

    if not all("=" in pair for pair in split_names(text)):
        raise InputError("--model-args takes name=value pairs, separated by commas.")
    return dict(simple_parse_args_string(",".join(split_names(text))))
